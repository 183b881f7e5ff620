"""The command in a missing extra's error. `make installs` runs such commands for real."""

import json
import shlex
import sys
from importlib import metadata
from pathlib import Path

import pytest

from sayso.errors import missing_extra

METADATA = """Name: sayso
Requires-Dist: numpy>=2.0
Requires-Dist: onnx>=1.17; extra == 'onnx'
Requires-Dist: torch>=2.6; extra == 'torch'
Requires-Dist: transformers<6,>=5.27; extra == 'torch'
"""
PACKAGES = ["torch>=2.6", "transformers<6,>=5.27"]
PIP = [sys.executable, "-m", "pip", "install"]


def command():
    return str(missing_extra("torch", "Training")).removeprefix("Training needs the 'torch' extra. Run: ")


@pytest.fixture
def installed_from(tmp_path, monkeypatch):
    def install(origin):
        record = tmp_path / "sayso-0.1.0.dist-info"
        record.mkdir()
        (record / "METADATA").write_text(METADATA)
        if origin:
            (record / "direct_url.json").write_text(json.dumps(origin))
        monkeypatch.syspath_prepend(tmp_path)

    return install


@pytest.mark.parametrize(
    ("details", "flags"),
    [({"dir_info": {}}, []), ({"archive_info": {}}, []), ({"dir_info": {"editable": True}}, ["--editable"])],
)
def test_a_path_is_named_while_it_exists(installed_from, tmp_path, details, flags):
    source = tmp_path / "Ana's café"
    installed_from({"url": source.as_uri(), **details})
    assert shlex.split(command()) == PIP + PACKAGES
    source.touch()
    assert shlex.split(command()) == [*PIP, *flags, f"{source}[torch]"]


def test_a_git_url_keeps_its_commit(installed_from):
    url = "https://example.com/all.git"
    installed_from({"url": url, "subdirectory": "a", "vcs_info": {"vcs": "git", "commit_id": "f00d"}})
    assert shlex.split(command()) == [*PIP, f"sayso[torch] @ git+{url}@f00d#subdirectory=a"]


def test_with_no_known_source_it_names_the_packages(installed_from):
    installed_from(None)
    assert shlex.split(command()) == PIP + PACKAGES


def test_a_clone_that_is_not_installed_names_itself(monkeypatch):
    monkeypatch.setattr(metadata.Distribution, "discover", lambda **_: iter(()))
    assert shlex.split(command()) == [*PIP, f"{Path(__file__).parents[1]}[torch]"]


def test_without_pip_it_uses_uv(installed_from, monkeypatch):
    installed_from(None)
    monkeypatch.setitem(sys.modules, "pip", None)
    assert shlex.split(command()) == ["uv", "pip", "install", "--python", sys.executable, *PACKAGES]


def test_windows_gets_double_quotes(installed_from, monkeypatch):
    installed_from(None)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        line = command()
    assert line.endswith(' -m pip install "torch>=2.6" "transformers<6,>=5.27"')
