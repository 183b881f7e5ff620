"""An email as its reader sees it: the main headers, the body, and the attachments that are documents."""

import base64
import codecs
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from email import message_from_bytes, policy
from email.message import MIMEPart
from typing import cast

from sayso.charsets import decode_text
from sayso.errors import SaysoError
from sayso.messages import show
from sayso.tables.documents.document import Document, is_document, locked_error
from sayso.tables.documents.html import html_text
from sayso.tables.table import TableError

_HEADERS = ("From", "To", "Cc", "Date", "Subject")


def read_eml(
    data: bytes, name: str, encoding: str | None, attached: Callable[[bytes, str], Document]
) -> Document:
    notes: list[str] = []

    def whole(message: MIMEPart) -> Iterator[str]:
        yield "\n".join(f"{header}: {value}" for header in _HEADERS if (value := message[header]))
        yield from shown(message)

    def shown(part: MIMEPart) -> Iterator[str]:
        kind, file = part.get_content_type(), part.get_filename()
        children = cast(list[MIMEPart], part.get_payload()) if part.is_multipart() else []
        if kind == "multipart/encrypted" or (kind.endswith("pkcs7-mime") and not _is_signed(part)):
            raise locked_error(name)
        if kind == "multipart/alternative":  # the last is the richest. A plain one may only say "view online"
            for child in reversed(children):
                if child.get_content_type() != "text/calendar" and any(
                    map(str.strip, texts := [*shown(child)])
                ):
                    yield from texts
                    break
        elif kind == "message/rfc822" and children:
            yield from whole(_forwarded(part, children[0]))
        elif children:
            for child in children:
                yield from shown(child)
        elif not file and (kind in ("text/plain", "text/html") or kind.startswith("multipart/")):
            yield (
                html_text(_body(part, name, encoding)) if kind == "text/html" else _body(part, name, encoding)
            )
        elif (file or part.is_attachment()) and not (kind.startswith("image/") and part["Content-ID"]):
            yield f"Attachment: {file or kind}"
            if is_document(file or "") or kind == "application/pdf":
                try:
                    document = attached(cast(bytes, part.get_payload(decode=True)), file or "attachment.pdf")
                except SaysoError as error:
                    notes.append(f"Left out an attachment of {name}: {error.cause}")
                else:
                    notes.extend(document.notes)
                    yield document.text
            else:
                notes.append(f"Left out the attachment {show(file or kind)} of {name}.")

    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # saved again by an editor
        data = decode_text(data, name).encode()
    message = message_from_bytes(data.removeprefix(codecs.BOM_UTF8).lstrip(), policy=policy.default)
    if not any(header in message for header in (*_HEADERS, "Content-Type")):
        raise TableError(
            f"{name} is not an email: it has no headers.", "Save it again, or rename it to .txt."
        )
    return Document("\n\n".join(whole(message)), tuple(notes))


def _forwarded(part: MIMEPart, message: MIMEPart) -> MIMEPart:
    """Some programs encode an attached email, though the standard forbids it. It then parses as a bare body."""
    if str(part["Content-Transfer-Encoding"]).strip().lower() != "base64" or message.keys():
        return message
    return message_from_bytes(base64.b64decode(str(message.get_payload())), policy=policy.default)


def _is_signed(part: MIMEPart) -> bool:
    return part.get_param("smime-type") == "signed-data"


def _body(part: MIMEPart, name: str, encoding: str | None) -> str:
    data, text = cast(bytes, part.get_payload(decode=True)), None
    declared = part.get_content_charset("utf-8")
    # Mail programs take Latin-1 for Windows-1252, and try UTF-8 first since senders declare it wrongly.
    for charset in ("utf-8", "cp1252") if declared == "iso-8859-1" else (declared,):
        with suppress(LookupError, ValueError):
            text = text or data.decode(charset)
    text = (text or decode_text(data, name, encoding)).replace("\r\n", "\n")
    if str(part.get_param("format")).lower() != "flowed":
        return text
    return re.sub(
        r"(?<!^--) \n(?![>\n])", "" if part.get_param("delsp") == "yes" else " ", text, flags=re.MULTILINE
    )
