"""The files of the two pages: the tools of `sayso serve`, and `sayso teach`."""

from pathlib import Path
from string import Template

from starlette.responses import HTMLResponse, Response

from sayso.server.errors import RequestError

_FOLDER = Path(__file__).with_name("page")
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_FILES = {path.name: path for path in _FOLDER.iterdir() if path.suffix in _TYPES}


def page(name: str, *, title: str, tabs: str) -> Response:
    """`name` is that of its script and its style sheet. `tabs` is what a screen reader calls its tabs."""
    shell = Template((_FOLDER / "shell.html").read_text("utf-8"))
    return HTMLResponse(shell.substitute(name=name, title=title, tabs=tabs))


def page_file(name: str) -> Response:
    if name not in _FILES:
        raise RequestError("The page has no such file.", "Reload it.", 404)
    return Response(_FILES[name].read_bytes(), media_type=_TYPES[_FILES[name].suffix])
