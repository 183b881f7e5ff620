"""A PDF's text layer and filled-in fields, through PDFium."""

import ctypes
import re
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

import pypdfium2 as pdfium
from pypdfium2 import raw

from sayso.messages import quantity, show_all
from sayso.tables.documents.document import MAX_CHARACTERS, OCR_FIX, Document, locked_error
from sayso.tables.table import TableError

_STAMP_CHARACTERS = 80  # a scanner may add its name, a date or a page number as text
_GARBLED = re.compile("[\x00-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]")  # from a font with no map to Unicode
_LABEL_REACH = 200  # points to the left of a field
_AFTER_A_LABEL = " :_\r\n"


class _Line(NamedTuple):
    text: str
    left: float
    baseline: float


def read_pdf(data: bytes, name: str) -> Document:
    try:
        pdf = pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise locked_error(name) from None
        raise
    pages, scans, length = [], [], 0
    with closing(pdf):
        if pdf.get_formtype() == raw.FORMTYPE_XFA_FULL:  # its only page asks for another viewer
            raise TableError(f"{name} is an XFA form, which has no text layer.", "Print it to a new PDF.")
        pdf.init_forms()
        for number, page in enumerate(pdf, 1):
            with closing(page):
                layer = page.get_textpage()
                text = "\n".join([*_beside_labels(_lines(layer)), *_fields(pdf, page, layer)])
                if _is_scan(page, text):
                    scans.append(number)
                else:
                    pages.append(text)
            if (length := length + len(text)) > MAX_CHARACTERS:
                return Document("".join(pages))  # which the caller refuses
    if not any(map(str.strip, pages)):
        raise TableError(f"{name} has no text layer that can be read: it is a scan, or blank.", OCR_FIX)
    note = f"{name} has {quantity(len(scans), 'page')} with no text layer, left out: {show_all(scans)}."
    return Document("\n\n".join(pages), (note,) if scans else ())


def _lines(layer: Any) -> list[_Line]:
    """In the order that they were drawn, which keeps a column or an address together."""
    lines, x, y = [], ctypes.c_double(), ctypes.c_double()
    for line in re.finditer(r"[^\r\n]+", layer.get_text_range()):
        raw.FPDFText_GetCharOrigin(layer, raw.FPDFText_GetCharIndexFromTextIndex(layer, line.start()), x, y)
        # PDFium joins the lines around a hyphen, and leaves one of these for it.
        lines.append(_Line(re.sub("[\x02\ufffe]", "-", line[0]).strip(), x.value, y.value))
    return lines


def _beside_labels(lines: list[_Line]) -> list[str]:
    """A template draws all its labels, and then their values. Each goes back beside its label."""
    texts = {index: line.text for index, line in enumerate(lines)}
    labels = {i for i, line in enumerate(lines) if line.text.endswith(":") and len(line.text.split()) <= 4}
    for index, label in enumerate(lines):
        if index in labels and labels & {index - 1, index + 1}:  # a lone one has its value below it
            level = [
                (line.left, i) for i, line in enumerate(lines) if abs(line.baseline - label.baseline) < 3
            ]
            _, nearest = min((each for each in level if each[0] > label.left), default=(0, None))
            if nearest in texts and nearest not in labels:
                texts[index] += " " + texts.pop(nearest)
    return list(texts.values())


def _fields(pdf: Any, page: Any, layer: Any) -> Iterator[str]:
    """What was typed into a form, or onto the page, is not in the text layer."""
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        field = raw.FPDFPage_GetAnnot(page, index)
        label, value = _typed(pdf.formenv, field, layer)
        if value and not raw.FPDFAnnot_GetFlags(field) & raw.FPDF_ANNOT_FLAG_HIDDEN:
            yield f"{label}: {value}" if label else value
        raw.FPDFPage_CloseAnnot(field)


def _typed(form: Any, field: Any, layer: Any) -> tuple[str, str]:
    """An annotation's label and value."""
    subtype = raw.FPDFAnnot_GetSubtype(field)
    if subtype == raw.FPDF_ANNOT_FREETEXT:
        return _left_of(field, layer), _string(raw.FPDFAnnot_GetStringValue, field, b"Contents")
    if subtype != raw.FPDF_ANNOT_WIDGET or not form:
        return "", ""
    kind = raw.FPDFAnnot_GetFormFieldType(form, field)
    if kind == raw.FPDF_FORMFIELD_RADIOBUTTON and not raw.FPDFAnnot_IsChecked(form, field):
        return "", ""
    label = _string(raw.FPDFAnnot_GetFormFieldAlternateName, form, field).strip(_AFTER_A_LABEL)
    if kind not in (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON):
        label = label or _left_of(field, layer)
    label = label or _string(raw.FPDFAnnot_GetFormFieldName, form, field)
    return label, _string(raw.FPDFAnnot_GetFormFieldValue, form, field)


def _left_of(field: Any, layer: Any) -> str:
    raw.FPDFAnnot_GetRect(field, box := raw.FS_RECTF())
    text: str = layer.get_text_bounded(box.left - _LABEL_REACH, box.bottom, box.left, box.top)
    return text.strip(_AFTER_A_LABEL)


def _string(getter: Any, *arguments: Any) -> str:
    size = getter(*arguments, None, 0)
    buffer = (raw.FPDF_WCHAR * (size // 2))()
    getter(*arguments, buffer, size)
    return bytes(buffer).decode("utf-16-le", "replace").rstrip("\0")


def _is_scan(page: Any, text: str) -> bool:
    if 4 * len(_GARBLED.findall(text)) > len(text):
        return True
    if len(text) > _STAMP_CHARACTERS:
        return False
    if not text.strip():
        return any(page.get_objects())  # a picture, or letters drawn as shapes
    bounds = (image.get_bounds() for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    covered = sum((right - left) * (top - bottom) for left, bottom, right, top in bounds)
    return bool(covered > page.get_width() * page.get_height() / 2)
