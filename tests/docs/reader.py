"""Does what a page says, as someone following it from the top in one folder would."""

import io
import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from pathlib import Path
from types import ModuleType
from unittest.mock import patch

import pytest

from sayso.cli.main import main
from sayso.extract.form import read_either
from sayso.label.ray_start import ray_session
from tests.commands import serving
from tests.docs.outputs import agrees
from tests.docs.pages import ROOT, commands, examples

SERVER = "http://127.0.0.1:8000"
SHELL = 'set -o pipefail; curl() { command curl --silent --show-error --fail-with-body "$@"; }; '


def furnish(folder, places):
    """Links the clone, the installed examples and each of `places` into an empty folder."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    installed = project["tool"]["hatch"]["build"]["targets"]["wheel"]["shared-data"]
    links = {"path/to/sayso": ROOT} | {f".venv/{place}": ROOT / source for source, place in installed.items()}
    for name, target in (links | places).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(target)
    (folder / ".venv/share/sayso/examples/__pycache__").mkdir()  # as pip leaves it


def follow(page):
    with Reader() as reader:
        for block in examples(page):
            reader.follow(block, page)


def follow_on_ray(page):
    """In a process of its own, with a Ray that keeps to loopback. Left alone, an example would start another."""
    paths = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
    environment = os.environ | {"PYTHONPATH": paths, "RAY_ENABLE_AUTO_CONNECT": "0"}
    environment["RAY_DATA_PARQUET_FOOTER_NUM_ACTORS"] = "1"  # or eight processes start, to read one file
    subprocess.run(
        [sys.executable, "-m", "tests.docs.reader", page], env=environment, check=True, timeout=600
    )


class Reader(ExitStack):
    def __init__(self):
        super().__init__()
        sys.modules["page"] = ModuleType("page")  # dataclasses and pydantic look a class's module up
        self.callback(sys.modules.pop, "page")
        self.names = vars(sys.modules["page"])
        self.url = None
        path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
        self.enter_context(patch.dict(os.environ, PATH=path, COLUMNS="120", ORT_DISABLE_TELEMETRY="1"))

    def follow(self, block, page):
        if block.language == "python":
            # The blank lines make a traceback point at the page's own line.
            exec(compile("\n" * block.line + self.here(block.code), str(page), "exec"), self.names)
        elif block.language in ("sh", "console"):
            for command, shown in commands(block):
                print(f"{page.name}:{block.line}$ {command}")
                printed = self.type(command)
                assert agrees(shown, printed, figures=not command.startswith("sayso fit")), (
                    f"{page.name}:{block.line} shows\n{shown}\nbut the command printed\n{printed}"
                )
        elif block.language == "yaml":
            Path("block.yaml").write_text(block.code, encoding="utf-8")
            read_either("block.yaml")
        elif block.language == "json":
            json.loads(block.code)
        else:
            assert block.language in ("", "text"), f"No test runs {block.language} blocks."
            assert not re.search(r"^(\$ )?sayso [a-z]", block.code, re.MULTILINE), "Mark the block as sh."

    def here(self, code):
        """The page's server is on a free port. Whatever else may be on its own port is left alone."""
        assert self.url or SERVER not in code, "The page has not started a server."
        return code.replace(SERVER, self.url or "")

    def type(self, command):
        """Runs a command, and returns what it printed."""
        words, printed = shlex.split(command.replace("\\\n", ""), comments=True), io.StringIO()
        if words[:2] == ["pip", "install"]:  # `make installs` does these for real
            extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
            source = re.fullmatch(r"path/to/sayso(?:\[(\w+)\])?", words[2])
            assert source and source[1] in (None, *extras)
        elif words[:2] == ["sayso", "serve"]:
            self.url = self.enter_context(serving(words))
        elif words[0] == "sayso" and not {"|", "<", ">", "&&"} & set(words):
            with (
                patch.object(sys, "argv", words),
                redirect_stdout(printed),
                redirect_stderr(printed),
                pytest.raises(SystemExit) as ended,
            ):
                main()  # in this process, which saves a second of imports
            assert not ended.value.code, printed.getvalue()
        else:
            shell = ["bash", "-c", f"{SHELL}exec 2>&1; {self.here(command)}"]
            ended = subprocess.run(
                shell, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300
            )
            assert not ended.returncode, ended.stdout
            printed.write(ended.stdout)
        return printed.getvalue()


if __name__ == "__main__":
    with ray_session("local"):
        follow(Path(sys.argv[1]))
