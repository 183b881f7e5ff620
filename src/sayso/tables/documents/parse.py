"""From a document's bytes to its text. Run it in `worker.py`, unless the file is plain text."""

import io
from functools import partial

from sayso.charsets import decode_text, detect_encoding
from sayso.errors import SaysoError
from sayso.messages import describe_error
from sayso.tables.documents.document import MAX_CHARACTERS, Document, Kind, kind_of, tidy
from sayso.tables.table import TableError

_NAMES = {"pdf": "PDF", "docx": "Word file", "eml": "email", "html": "web page", "text": "text file"}


def parse(data: bytes, name: str, encoding: str | None = None) -> Document:
    if not data:
        raise TableError(f"{name} is empty.", "Check the file.")
    kind = kind_of(name, data)
    try:
        document = _read(kind, data, name, encoding)
    except SaysoError:
        raise
    except MemoryError:
        raise too_costly_error(name) from None
    except Exception as error:  # each parser has errors of its own for a damaged file
        cause = f"{name} is not a sound {_NAMES[kind]} ({describe_error(error)})."
        raise TableError(cause, "Save or download it again.") from None
    if len(document.text) > MAX_CHARACTERS:
        raise TableError(f"{name} has over {MAX_CHARACTERS:,} characters of text.", "Split it.")
    if not (text := document.text.strip() if kind == "text" else tidy(document.text)):
        raise TableError(f"{name} has no text.", "Check the file.")
    return Document(text, document.notes)


def too_costly_error(name: str) -> TableError:
    return TableError(
        f"{name} takes too much time or memory to read, or is damaged.", "Split it, or save it again."
    )


def _read(kind: Kind, data: bytes, name: str, encoding: str | None) -> Document:
    if kind == "pdf":
        from sayso.tables.documents.pdf import read_pdf

        return read_pdf(data, name)
    if kind == "docx":
        from sayso.tables.documents.docx import read_docx

        return read_docx(data, name)
    if kind == "eml":
        from sayso.tables.documents.eml import read_eml

        return read_eml(data, name, encoding, partial(parse, encoding=encoding))
    if kind == "html":
        from sayso.tables.documents.html import read_html

        return read_html(data, name, encoding)
    return read_plain_text(data, name, encoding)


def read_plain_text(data: bytes, name: str, encoding: str | None) -> Document:
    """The same text however it was saved: any Unicode form or Windows-1252, and any line ends."""
    found = encoding or detect_encoding(io.BytesIO(data))
    guessed = found == "cp1252" and not encoding
    text = decode_text(data, name, found).replace("\r\n", "\n").replace("\r", "\n")
    return Document(text, (f"{name} is not UTF-8, so it was read as Windows-1252.",) if guessed else ())
