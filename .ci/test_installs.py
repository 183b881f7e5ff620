"""Installs sayso outside the checkout in each way that a user might, and uses it there.

One environment serves every test, so that each package is compiled once. An install first strips it of
all but sayso's plain dependencies. A tiny model does every job but `extract` and `ask`, which need one that can read.
"""

import csv
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import httpx2
import pytest
from postgres_server import server

from sayso.backends.native import build
from sayso.checkpoint.source import DEFAULT_MODEL
from tests.commands import serving
from tests.tiny import tiny_checkpoint

ROOT = Path(__file__).parents[1]
ENCODER = ROOT / "tests/learn/samples/marker-1"
TEXT = "You charged me twice for order 5512."
TEAMS = {"billing", "shipping", "technical"}


class User:
    """Someone with an environment and a folder, and nothing of the checkout's on their path."""

    def __init__(self, root):
        self.folder, self.environment, tools = root / "work", root / "environment", root / "tools"
        tools.mkdir()
        (tools / "uv").symlink_to(Path(sys.executable).with_name("uv"))
        for compiler in ("cc", "gcc", "clang", "ld"):  # this user has none
            (tools / compiler).symlink_to(shutil.which("false"))
        others = [part for part in os.get_exec_path() if not Path(part).is_relative_to(ROOT)]
        self.variables = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "SAYSO", "RAY"))}
        self.variables |= {
            "PATH": os.pathsep.join([str(self.environment / "bin"), str(tools), *others]),
            "VIRTUAL_ENV": str(self.environment),
            "UV_CONSTRAINT": shutil.copy(ROOT / "constraints.txt", root),
            "SAYSO_MODEL": str(tiny_checkpoint(root / "model")),
        }
        self.start_afresh()
        self.run("uv venv --python", sys.executable, self.environment)

    def start_afresh(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()

    def run(self, command, *more, status=0):
        words = [*shlex.split(command), *map(str, more)]
        done = subprocess.run(
            words, cwd=self.folder, env=self.variables, capture_output=True, text=True, timeout=900
        )
        assert done.returncode == status, f"{shlex.join(words)}\n{done.stdout}\n{done.stderr}"
        return done.stderr if status else done.stdout

    def json(self, command, *more):
        return json.loads(self.run(command, *more, "--json"))

    def rows(self, name):
        return list(csv.DictReader((self.folder / name).read_text(encoding="utf-8").splitlines()))

    def packages(self):
        return {package["name"] for package in json.loads(self.run("uv pip list --format json"))}

    def install(self, *source):
        self.run("uv pip install --exact --reinstall-package sayso", *source)
        assert not self.packages() & {
            "torch",
            "transformers",
            "ray",
            "pandas",
            "onnx",
            "coremltools",
            "duckdb",
            "pg8000",
        }


@pytest.fixture(scope="module")
def someone(tmp_path_factory):
    return User(tmp_path_factory.mktemp("user"))


@pytest.fixture(scope="module")
def wheel(someone, tmp_path_factory):
    """Built from the source archive, so that it shows what either lacks."""
    folder = tmp_path_factory.mktemp("dist")
    someone.run("uv build --out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.fixture
def user(someone, wheel, request):
    """`someone`, with a plain install of the kind that the test names."""
    someone.start_afresh()
    if request.param == "wheel":
        someone.install(wheel)
    elif request.param == "editable":
        someone.install("--editable", ROOT)
    else:
        someone.install(wheel, "pip")  # pip would take minutes over the dependencies
        someone.run("uv pip uninstall sayso")
        someone.run("python -m pip install", f"git+{ROOT.as_uri()}")
    shutil.copytree(someone.environment / "share/sayso/examples", someone.folder, dirs_exist_ok=True)
    return someone


def test_the_wheel_holds_the_source_and_the_library_and_nothing_else(someone, wheel):
    source = someone.run("git -C", ROOT / "src", "ls-files", "--cached", "--others", "--exclude-standard")
    expected = {*source.splitlines(), f"sayso/backends/native/{build.LIBRARY.name}"}
    with zipfile.ZipFile(wheel) as archive:
        beside = {name for name in archive.namelist() if ".dist-info/" in name or "/share/sayso/" in name}
        assert set(archive.namelist()) - beside == expected
    assert "-py3-none-" in wheel.name and not wheel.name.endswith("-any.whl")


@pytest.mark.parametrize("target", ["aarch64-macos.11.0", "x86_64-macos.11.0"])
def test_the_kernels_build_for_macos(target, tmp_path):
    build.build(library := tmp_path / "libsayso.dylib", target)
    assert library.read_bytes().startswith(b"\xcf\xfa\xed\xfe") and build.is_current(library)


@pytest.mark.parametrize(
    ("target", "machine"), [("x86_64-windows-gnu", 0x8664), ("aarch64-windows-gnu", 0xAA64)]
)
def test_the_kernels_compile_for_windows(target, machine, tmp_path):
    """They are not linked: for that, zig first spends minutes building a C runtime."""
    objects = build.compile_objects(tmp_path, target)
    assert {int.from_bytes(file.read_bytes()[:2], "little") for file in objects} == {machine}


@pytest.mark.parametrize("user", ["wheel", "git"], indirect=True)
def test_a_plain_install_does_every_job(user):
    assert user.run("python -c", "import sayso; print(sayso.__file__)").startswith(str(user.environment))

    decided = user.json("sayso decide --schema triage.yaml", TEXT)["answers"]["team"]
    assert decided["probabilities"].keys() == TEAMS and not decided["calibrated"]

    assert re.fullmatch("[0-9]{4}", user.run("sayso generate --regex [0-9]{4}", "Name a year.").strip())

    form = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
    found = user.json(f"sayso extract --model {DEFAULT_MODEL} --schema", json.dumps(form), TEXT)
    assert found["values"] == {"order": 5512}

    question = "How many tickets are there?"
    assert user.json(f"sayso ask tickets.csv --beams 1 --model {DEFAULT_MODEL}", question)["rows"] == [[200]]

    user.run("sayso fit answered.csv --schema triage.yaml --limit 20 -o triage")
    user.run("sayso label tickets.csv --model triage --limit 5 -o labelled.csv")
    assert [row["team"] in TEAMS for row in user.rows("labelled.csv")] == [True] * 5

    with serving(["sayso", "serve", "--model", "triage"], cwd=user.folder, env=user.variables) as url:
        served = httpx2.post(f"{url}/decide", json={"state": TEXT}, timeout=120).json()
        assert served["answers"]["team"]["calibrated"]
        assert "<html" in httpx2.get(url).text


def torch_job(user, status):
    said = user.run("sayso generate Hello --runtime torch --regex [0-9]{2}", status=status)
    assert status or re.fullmatch("[0-9]{2}", said.strip())
    return said


def ray_job(user, status):
    command = "sayso label tickets.csv --schema triage.yaml --limit 3 --ray --workers 1 -o out.csv"
    said = user.run(command, status=status)
    assert status or [row["team"] in TEAMS for row in user.rows("out.csv")] == [True] * 3
    return said


def export_job(format):
    def job(user, status):  # an export checks its bundle against the source, and writes none that differs
        said = user.run(f"sayso export --format {format} --length 96 -o bundle", ENCODER, status=status)
        assert status or json.loads((user.folder / "bundle/bundle.json").read_text())["format"] == format
        return said

    return job


def duckdb_job(user, status):
    if status:
        (user.folder / "shop.duckdb").touch()
    else:
        (user.folder / "shop.duckdb").unlink()
        user.run(
            "python -c",
            "import duckdb; duckdb.connect('shop.duckdb').execute('CREATE TABLE t AS SELECT now() a')",
        )
    said = user.run("sayso ask shop.duckdb --json --sql", "SELECT count(a), max(a) FROM t", status=status)
    assert status or json.loads(said)["rows"][0][0] == 1
    return said


def postgres_job(user, status):
    with server() as url:
        said = user.run("sayso ask --json --sql", "SELECT 6 * 7", url, status=status)
    assert status or json.loads(said)["rows"] == [[42]]
    return said


EXTRAS = {
    "duckdb": ("wheel", duckdb_job),
    "postgres": ("wheel", postgres_job),
    "onnx": ("wheel", export_job("onnx")),
    "torch": ("wheel", torch_job),
    "ray": ("editable", ray_job),
    "coreml": ("wheel", export_job("coreml")),
}


def test_every_extra_is_tried():
    """On x86, a plain install has OpenVINO already."""
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert extras.keys() - {"dev", "openvino"} == EXTRAS.keys()


@pytest.mark.parametrize(("extra", "user"), [(e, kind) for e, (kind, _) in EXTRAS.items()], indirect=["user"])
def test_a_missing_extras_command_installs_it_alone(user, wheel, extra):
    job = EXTRAS[extra][1]
    error = job(user, status=2).splitlines()[-1]
    command = re.search(rf"""needs the '{extra}' extra.*: (pip install "path/to/sayso\[{extra}]")$""", error)
    assert command, error
    user.run("uv " + command[1].replace("path/to/sayso", str(wheel)))
    assert ("torch" in user.packages()) == (extra == "torch")
    job(user, status=0)
