"""What a document's reader gives, and which files are documents."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import PurePath
from typing import Literal

from sayso.tables.table import TableError

Kind = Literal["pdf", "docx", "eml", "html", "text"]

KINDS: dict[str, Kind] = {
    ".pdf": "pdf",
    ".docx": "docx",
    ".eml": "eml",
    ".html": "html",
    ".htm": "html",
    ".xhtml": "html",
    ".txt": "text",
    ".md": "text",
}
MAX_BYTES = 256 << 20
MAX_CHARACTERS = 4_000_000  # of its text, which is more than a model is asked to read
CELL_GAP = "  "  # between the cells of a table's row

OCR_FIX = "Run OCR on it first, and give the PDF or text that results."
_UNREAD = {
    **dict.fromkeys((".jpg", ".jpeg", ".png", ".tif", ".tiff", ".heic"), ("a scan or a picture", OCR_FIX)),
    **dict.fromkeys(
        (".doc", ".rtf", ".odt", ".pages"), ("in a format that is not read", "Save it as .docx or PDF.")
    ),
    ".msg": ("an Outlook message", "Save it as .eml."),
}
_LIGATURES = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}
_RAISED = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_SPELLINGS = _LIGATURES | dict.fromkeys(map(ord, "\xad\u034f\u200b\ufeff"), "") | {0xA0: " ", 0x2011: "-"}


@dataclass(frozen=True)
class Document:
    text: str
    notes: tuple[str, ...] = ()
    """What was skipped or assumed; show these to the user."""


def is_document(name: str) -> bool:
    """Whether a person would expect a row for it, if only to say why it has no text."""
    suffix = PurePath(name).suffix.lower()
    return suffix in KINDS or suffix in _UNREAD


def kind_of(name: str, data: bytes) -> Kind:
    """A binary format goes by its content, since downloads and attachments are often misnamed."""
    suffix = PurePath(name).suffix.lower()
    if data.startswith(b"%PDF-"):
        return "pdf"
    if suffix in _UNREAD:
        what, fix = _UNREAD[suffix]
        raise TableError(f"{name} is {what}.", fix)
    return "docx" if data.startswith(b"PK\x03\x04") else KINDS.get(suffix, "text")


def locked_error(name: str) -> TableError:
    return TableError(f"{name} is locked with a password or a key.", "Save a copy that is not encrypted.")


def raised(text: str) -> str:
    """A superscript. The digits of a footnote's mark must not join the number before it."""
    return text.translate(_RAISED)


def tidy(text: str) -> str:
    """Without what only typesetting put there."""
    text = unicodedata.normalize("NFC", re.sub("[\ud800-\udfff]", "\ufffd", text).translate(_SPELLINGS))
    lines = (line.rstrip() for line in text.replace("\0", "").splitlines())
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()
