"""The text that a browser would show of a page, with no script run and nothing loaded."""

import codecs
import re
from collections.abc import Iterator

from selectolax.lexbor import LexborHTMLParser, LexborNode

from sayso.charsets import decode_text
from sayso.tables.documents.document import CELL_GAP, Document, raised

_UNSHOWN = {"head", "script", "style", "template", "svg", "iframe", "datalist", "noembed", "noframes"}
_HIDING = re.compile(r"(^|;)\s*(display\s*:\s*none|visibility\s*:\s*hidden)", re.IGNORECASE)
_BLOCKS = {
    *("address", "article", "aside", "blockquote", "caption", "center", "dd", "details", "div", "dl", "dt"),
    *("fieldset", "figcaption", "figure", "footer", "form", "h1", "h2", "h3", "h4", "h5", "h6", "header"),
    *("hr", "legend", "li", "main", "nav", "ol", "p", "pre", "section", "summary", "table", "textarea"),
    *("tr", "ul"),
}
_UNTYPED = {"hidden", "password", "submit", "button", "reset", "image", "file"}
# They stand for a block's edge, a cell's edge and a kept space, until neighbouring ones have merged.
_EDGE, _CELL, _SPACE = "\x1d", "\x1e", "\x1f"


def read_html(data: bytes, name: str, encoding: str | None = None) -> Document:
    declared = not (
        encoding or data.startswith((codecs.BOM_UTF8, b"\xff\xfe", b"\xfe\xff")) or _is_utf8(data)
    )
    if declared and re.search(rb"<meta[^>]*charset", data[:1024], re.IGNORECASE):
        return Document(_shown(LexborHTMLParser(data, encoding=True)))
    return Document(html_text(decode_text(data, name, encoding)))


def html_text(source: str) -> str:
    return _shown(LexborHTMLParser(source))


def _is_utf8(data: bytes) -> bool:
    """A page that was saved again is UTF-8, whatever it still declares."""
    return data.decode(errors="ignore").encode() == data


def _shown(page: LexborHTMLParser) -> str:
    def gap(match: re.Match[str]) -> str:
        run = match[0]
        breaks = run.count("\n") + (_EDGE in run and not run.strip(" " + _CELL).startswith("\n"))
        return "\n" * breaks or (CELL_GAP if _CELL in run else " ")

    text = "".join(_pieces(page.root)) if page.root else ""
    return re.sub(f"[ \n{_EDGE}{_CELL}]+", gap, text).replace(_SPACE, " ")


def _pieces(root: LexborNode) -> Iterator[str]:
    """It keeps its own stack, since unclosed tags nest without limit."""
    stack: list[tuple[LexborNode | str, bool]] = [(root, False)]
    while stack:
        node, verbatim = stack.pop()
        if isinstance(node, str):
            yield node
        elif node.is_text_node:
            text = node.text_content or ""
            yield text.replace(" ", _SPACE) if verbatim else re.sub(r"[ \t\r\n\f\x1c-\x1f]+", " ", text)
        elif node.tag == "sup" and not _is_hidden(node) and (mark := node.text(strip=True)).isdigit():
            yield raised(mark)
        elif node.is_element_node and not _is_hidden(node):
            tag, cell = node.tag, node.tag in ("td", "th")
            edge = _CELL if cell else _EDGE if tag in _BLOCKS else "\n" if tag == "br" else ""
            yield _typed(node) if tag == "input" else edge
            stack.append(("" if tag == "br" else edge, False))
            children = list(node.iter(include_text=True))
            filled = [child for child in children if not child.is_empty_text_node]
            if cell and len(filled) == 1 and filled[0].tag in ("p", "div") and not _is_hidden(filled[0]):
                children = list(filled[0].iter(include_text=True))  # Word wraps each cell's text so
            stack += [(child, verbatim or tag in ("pre", "textarea")) for child in reversed(children)]


def _is_hidden(node: LexborNode) -> bool:
    attributes = node.attributes
    unchosen = node.tag == "option" and "selected" not in attributes
    styled = _HIDING.search(attributes.get("style") or "")
    return bool(node.tag in _UNSHOWN or "hidden" in attributes or styled or unchosen)


def _typed(node: LexborNode) -> str:
    attributes = node.attributes
    kind = (attributes.get("type") or "").lower()
    if kind in ("checkbox", "radio"):
        return " [x] " if "checked" in attributes else " [ ] "
    return "" if kind in _UNTYPED else f" {attributes.get('value') or ''} "
