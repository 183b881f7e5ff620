"""The errors that a user can cause."""

import importlib.util
import json
import re
import shlex
import sys
from pathlib import Path


class SaysoError(Exception):
    """Something the caller can fix. The message is one line that names the cause and the fix."""


class SchemaError(SaysoError):
    """A schema, question or constraint is malformed, unsupported or past a limit."""


class ContextError(SaysoError):
    """An input has more tokens than the model can read."""


def missing_extra(extra: str, purpose: str) -> SaysoError:
    """The error for a feature whose optional dependencies are not installed, with the command that adds them."""
    if importlib.util.find_spec("pip"):
        command = [sys.executable, "-m", "pip", "install"]
    else:  # uv makes environments without it
        command = ["uv", "pip", "install", "--python", sys.executable]
    words = [*command, *_what_to_install(extra)]
    line = " ".join(map(_quoted_for_windows if sys.platform == "win32" else shlex.quote, words))
    return SaysoError(f"{purpose} needs the '{extra}' extra. Run: {line}")


def _what_to_install(extra: str) -> list[str]:
    """sayso from where it came, or if that is gone, the extra's own packages. Never a bare `sayso[extra]`."""
    from importlib import metadata
    from urllib.parse import urlsplit
    from urllib.request import url2pathname

    try:
        installed = metadata.distribution("sayso")
    except metadata.PackageNotFoundError:  # run from a clone's src
        return [f"{Path(__file__).parents[2]}[{extra}]"]
    origin = json.loads(installed.read_text("direct_url.json") or "{}")  # PEP 610
    url = origin.get("url", "")
    if vcs := origin.get("vcs_info"):
        folder = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
        return [f"sayso[{extra}] @ {vcs['vcs']}+{url}@{vcs['commit_id']}{folder}"]
    if url.startswith("file:") and (path := Path(url2pathname(urlsplit(url).path))).exists():
        editable = ["--editable"] if origin.get("dir_info", {}).get("editable") else []
        return [*editable, f"{path}[{extra}]"]
    wanted = (re.fullmatch(rf"(.+?) *; *extra == .{extra}.", line) for line in installed.requires or ())
    return [match[1] for match in wanted if match]


def _quoted_for_windows(word: str) -> str:
    return f'"{word}"' if re.search(r"[ <>,&]", word) else word
