"""Small documents, written by hand so that they share no code with their readers."""

import io
import zipfile
from email.message import EmailMessage

INVOICE = ["Invoice 31-20877", "Bill to: Zoë Kowalski", "Total: 1.219,00 €"]
PICTURE = "q 612 0 0 792 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID x EI Q"
# No password opens this, since its check value is of none.
LOCK = f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <{'1' * 64}> /U <{'2' * 64}> >> /ID [<01> <01>]"
_TYPES = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
_NAMES = (
    'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main" '
    'xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006"'
)


def drawn(lines, left=50, top=700):
    return "".join(f"BT /F 10 Tf {left} {top - 20 * i} Td ({line}) Tj ET\n" for i, line in enumerate(lines))


def pdf(*pages, trailer="", fields=(), form=""):
    """Each page is a content stream. The `fields` are a form's, on the first page."""
    font = "<< /Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >> >> >>"
    kids = " ".join(f"{3 + 2 * i} 0 R" for i in range(len(pages)))
    widgets = " ".join(f"{3 + 2 * len(pages) + i} 0 R" for i in range(len(fields)))
    form = f"/AcroForm << /Fields [{widgets}] {form} >>" if fields else ""
    objects = [
        f"<< /Type /Catalog /Pages 2 0 R {form} >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} >>",
    ]
    for i, page in enumerate(pages):
        own = f"/Resources {font} /Contents {4 + 2 * i} 0 R /Annots [{'' if i else widgets}]"
        objects += [f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] {own} >>"]
        objects += [f"<< /Length {len(page)} >>\nstream\n{page}\nendstream"]
    objects += [f"<< /Type /Annot {'/Subtype /Widget' * ('/FT' in field)} {field} >>" for field in fields]
    text, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{body}\nendobj\n"
    end = f"trailer\n<< /Size {len(objects) + 1} /Root 1 0 R {trailer} >>\nstartxref\n{len(text)}\n%%EOF\n"
    return (text + table + end).encode("cp1252")


def run(text, settings=""):
    return f"<w:r><w:rPr>{settings}</w:rPr><w:t>{text}</w:t></w:r>"


def paragraphs(*lines):
    return "".join(f"<w:p>{run(line)}</w:p>" for line in lines)


def docx(body, links="", **parts):
    """`parts` are by the kind of their relationship, such as `header`."""
    links += "".join(f'<Relationship Type="{_TYPES}/{kind}" Target="{kind}1.xml"/>' for kind in parts)
    main = f'<Relationship Type="{_TYPES}/officeDocument" Target="/word/document.xml"/>'
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("_rels/.rels", f"<Relationships>{main}</Relationships>")
        archive.writestr("word/_rels/document.xml.rels", f"<Relationships>{links}</Relationships>")
        archive.writestr("word/document.xml", f"<w:document {_NAMES}><w:body>{body}</w:body></w:document>")
        for kind, xml in parts.items():
            archive.writestr(f"word/{kind}1.xml", f"<w:part {_NAMES}>{xml}</w:part>")
    return data.getvalue()


def email(text, html=None, attached=(), **content):
    message = EmailMessage()
    message["From"], message["Subject"] = "Zoë <zoe@example.org>", "Rechnung für März"
    message.set_content(text, **content)
    if html:
        message.add_alternative(html, subtype="html")
    for name, data in dict(attached).items():
        message.add_attachment(data, maintype="application", subtype="octet-stream", filename=name)
    return message.as_bytes()


def folder_of(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder
