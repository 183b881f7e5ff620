"""A Word file's text as Word shows it with its changes accepted: headers, body, text boxes, notes and footers."""

import io
import posixpath
from collections.abc import Iterator
from xml.etree.ElementTree import Element, fromstring
from zipfile import ZipFile

from sayso.tables.documents.document import CELL_GAP, OCR_FIX, Document, locked_error, raised
from sayso.tables.documents.docx_numbering import Numbering, setting
from sayso.tables.documents.html import read_html
from sayso.tables.table import TableError

_MAX_PART_BYTES = 64 << 20  # unpacked. Ten thousand pages take about this much
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
_MARKS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_UNSHOWN = {"pPr", "rPr", "sdtPr", "del", "moveFrom"}  # settings, and text that was deleted or moved away


def read_docx(data: bytes, name: str) -> Document:
    if data.startswith(_COMPOUND_FILE):
        if "EncryptedPackage".encode("utf-16-le") in data:
            raise locked_error(name)
        raise TableError(f"{name} is an old .doc file.", "Save it as .docx.")
    with ZipFile(io.BytesIO(data)) as archive:
        main = _related(archive, "", "officeDocument")
        if not main or _tag(body := fromstring(_part(archive, main[0]))) != "document":
            raise TableError(
                f"{name} is a zip file, and no Word document.", "Give a .docx, PDF or text file."
            )

        def roots(*kinds: str) -> Iterator[Element]:
            return (fromstring(_part(archive, part)) for part in _related(archive, main[0], *kinds))

        definitions = [each for root in roots("numbering", "styles") for each in root]
        shown = [*roots("header"), body, *roots("diagramData", "footnotes", "endnotes"), *roots("footer")]
        parts = [_text(root, Numbering(definitions)) for root in shown]
        notes = []
        for part in _related(archive, main[0], "aFChunk"):  # another file, which Word merges in as it opens
            if part.endswith((".html", ".htm", ".xhtml")):
                parts.append(read_html(_part(archive, part), name).text)
            else:
                notes.append(
                    f"Left out a file that is embedded in {name}. Save it again in Word to include it."
                )
        text = "\n".join(dict.fromkeys(parts))  # each section may repeat a header
        if not text.strip() and _related(archive, main[0], "image"):
            raise TableError(f"{name} holds only pictures: it is a scan.", OCR_FIX)
    return Document(text, tuple(notes))


def _part(archive: ZipFile, part: str) -> bytes:
    with archive.open(part) as stream:
        data = stream.read(_MAX_PART_BYTES + 1)
    if len(data) > _MAX_PART_BYTES:
        raise MemoryError
    if b"<!ENTITY" in data.replace(b"\0", b""):
        raise ValueError("its XML declares entities")
    return data


def _related(archive: ZipFile, part: str, *kinds: str) -> list[str]:
    """The parts of these kinds that `part` names. Those outside the file are never opened."""
    folder, file = posixpath.split(part)
    if (listing := posixpath.join(folder, "_rels", f"{file}.rels")) not in archive.namelist():
        return []
    return sorted(
        posixpath.normpath(posixpath.join(folder, link.attrib["Target"])).lstrip("/")
        for link in fromstring(_part(archive, listing))
        if link.get("Type", "").rpartition("/")[2] in kinds and link.get("TargetMode") != "External"
    )


def _tag(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _text(element: Element, numbering: Numbering) -> str:
    tag = _tag(element)
    if tag == "t" and not len(element):
        return element.text or ""
    if tag == "AlternateContent":  # a text box is in each child, and an emoji only in the last
        return next(filter(None, (_text(child, numbering) for child in element)), "")
    if tag in ("checkBox", "ddList"):
        return _chosen(element)
    if tag in _UNSHOWN or (tag == "r" and _is_on(element.find("{*}rPr/{*}vanish"))):
        return ""
    if tag == "sdt" and _is_on(element.find("{*}sdtPr/{*}showingPlcHdr")):  # "Click here to enter text."
        return "" if element.find(".//{*}p") is None else "\n"
    inner = [numbering.label(element)] if tag == "p" else []
    inner += [text for child in element if (text := _text(child, numbering))]
    if tag == "r" and setting(element, "rPr/vertAlign") == "superscript":
        return raised("".join(inner))
    if tag == "tr":
        return CELL_GAP.join(cell.strip() for cell in inner if cell.strip()) + "\n"
    text = _MARKS.get(tag, "".join(inner))
    return f"{text}\n" if tag == "p" else f"\n{text}" if tag == "txbxContent" else text


def _chosen(field: Element) -> str:
    """What a form's check box or drop-down list shows."""
    if _tag(field) == "checkBox":
        switches = field.findall("{*}checked") or field.findall("{*}default")
        return "[x]" if any(map(_is_on, switches)) else "[ ]"
    index = int(setting(field, "result") or setting(field, "default") or 0)
    return "".join(setting(entry) or "" for entry in field.findall("{*}listEntry")[index : index + 1])


def _is_on(switch: Element | None) -> bool:
    return switch is not None and {"0", "false", "off"}.isdisjoint(switch.attrib.values())
