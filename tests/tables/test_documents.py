import base64
import hashlib
import os
import zlib

import openpyxl
import pytest

from sayso.tables import TableError, open_table, read_document, state_columns, write_table
from sayso.tables.documents import worker
from sayso.tables.documents.parse import parse
from sayso.tables.folders import open_folder
from sayso.tables.table import ReadOptions
from tests.tables.documents import INVOICE, LOCK, PICTURE, docx, drawn, email, folder_of, paragraphs, pdf, run

TEXT = "\n".join(INVOICE)
PAGE = "".join(f"<p>{line}" for line in INVOICE)
HEADERS = "From: Zoë <zoe@example.org>\nSubject: Rechnung für März\n\n"


def test_a_folder_has_a_row_for_each_file_and_an_error_stays_in_its_row(tmp_path):
    good = {
        "a.pdf": pdf(drawn(INVOICE)),
        "b.DOCX": docx(paragraphs(*INVOICE)),
        "c.html": PAGE.encode(),
        "may/_d.txt": TEXT.replace("\n", "\r\n").encode("utf-16"),
        "misnamed.txt": pdf(drawn(INVOICE)),
    }
    bad = {
        "blank.html": (b"<p> </p>", "has no text"),
        "cut.docx": (docx(paragraphs(*INVOICE))[:200], "not a sound Word file"),
        "cut.pdf": (pdf(drawn(INVOICE))[:100], "not a sound PDF"),
        "empty.pdf": (b"", "is empty"),
        "locked.docx": (
            b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le"),
            "locked with a password",
        ),
        "locked.eml": (b"Subject: x\nContent-Type: application/pkcs7-mime\n\nAAAA", "locked"),
        "locked.pdf": (pdf(drawn(INVOICE), trailer=LOCK), "locked with a password"),
        "photo.jpg": (b"\xff\xd8", "a scan"),
        "scan.pdf": (pdf(PICTURE), "it is a scan"),
        "stamped.pdf": (pdf(PICTURE + "\n" + drawn(["Scanned 3 March"])), "it is a scan"),
        "russian.txt": ("Где моя посылка?".encode("cp1251"), "encoding="),
    }
    passed_over = {".hidden.txt": b"x", "~$b.docx": b"x", "c_files/logo.png": b"x", "schema.json": b"{}"}
    folder_of(tmp_path, good | {name: data for name, (data, _) in bad.items()} | passed_over)
    (tmp_path / "may" / "loop").symlink_to(tmp_path)
    (tmp_path / "gone.pdf").symlink_to(tmp_path / "nowhere")
    os.mkfifo(tmp_path / "pipe.pdf")
    bad |= {"gone.pdf": (None, "Cannot read"), "pipe.pdf": (None, "not an ordinary file")}

    table = open_table(tmp_path)
    rows, state = {row.cells[0]: row for row in table.rows()}, state_columns(table)
    assert table.columns == ("file", "folder", "text")
    assert list(rows) == sorted([*good, *bad])
    assert [(rows[name].error, state.state(rows[name])) for name in good] == [(None, TEXT)] * len(good)
    assert rows["may/_d.txt"].cells[1] == "may"
    for name, (_, cause) in bad.items():
        assert cause in rows[name].error and name in rows[name].error and state.state(rows[name]) is None
    assert "--encoding" in rows["russian.txt"].error.command
    assert "'schema.json'" in table.notes[0] and "Could not read 13 files" in table.notes[1]


def test_a_folder_of_tables_stays_one_beside_its_readme(tmp_path):
    folder_of(tmp_path, {"t.csv": b"a,b\nx,y\n", "README.md": b"x", "LICENSE.txt": b"x", "about.pdf": b"x"})
    assert open_folder(tmp_path, ReadOptions(), None)[0].columns == ("a", "b")


def test_one_document_is_a_table_of_one_row(tmp_path):
    folder_of(tmp_path, {"a.eml": email(TEXT), "scan.pdf": pdf(PICTURE)})
    assert [row.cells for row in open_table(tmp_path / "a.eml").rows()] == [("a.eml", HEADERS + TEXT)]
    with pytest.raises(TableError, match="it is a scan"):
        open_table(tmp_path / "scan.pdf")


def test_a_file_that_costs_too_much_fails_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "CPU_SECONDS", 0.6)
    stream = zlib.compress(b"BT /F 9 Tf 9 9 Td (a) Tj ET\n" * 1_000_000, 1).hex()
    slow = pdf(stream).replace(b"<< /Length", b"<< /Filter [/ASCIIHexDecode /FlateDecode] /Length")
    folder_of(tmp_path, {"a.pdf": slow, "b.docx": docx(" " * (65 << 20)), "c.html": PAGE.encode()})
    first, second, third = open_table(tmp_path).rows()
    assert "too much time or memory" in first.error and "too much time or memory" in second.error
    assert third.cells == ("c.html", TEXT)


def test_a_text_too_long_for_a_cell_does_not_stop_a_workbook(tmp_path):
    table = open_table(folder_of(tmp_path / "in", {"long.txt": b"word " * 7000, "short.txt": b"word"}))
    write_table(tmp_path / "t.xlsx", table, [], ((row, ()) for row in table.rows()))
    rows = openpyxl.load_workbook(tmp_path / "t.xlsx").active.values
    assert list(rows)[1:] == [("long.txt", None), ("short.txt", "word")]


def test_nothing_that_a_document_links_to_is_read(tmp_path):
    (secret := tmp_path / "secret.html").write_text("secret")
    link = f'<Relationship Type="x/aFChunk" Target="{secret.as_uri()}" TargetMode="External"/>'
    assert parse(docx(paragraphs("own"), link), "a.docx").text == "own"
    page = f'<p>own</p><iframe src="{secret.as_uri()}"></iframe><object data="secret.html"></object>'
    assert read_document(folder_of(tmp_path, {"a.html": page.encode()}) / "a.html").text == "own"


def test_a_pdf_keeps_values_by_their_labels_and_says_which_pages_are_scans():
    template = drawn(["Customer:", "Total:", "Signed by"]) + drawn(["Ann Lee", "12.50"], left=200)
    fields = [
        "/FT /Tx /T (f1) /V (Bo Chan) /Rect [120 655 300 672]",
        "/FT /Tx /T (f2) /TU (Policy number) /V (P-77) /Rect [120 500 300 520]",
        "/FT /Tx /T (blank) /Rect [120 400 300 420]",
    ]
    found = parse(pdf(template, PICTURE, drawn(["Jones-", "Smith"]), fields=fields), "a.pdf")
    assert found.text == (
        "Customer: Ann Lee\nTotal: 12.50\nSigned by\nSigned by: Bo Chan\nPolicy number: P-77\n\nJones-Smith"
    )
    assert found.notes == ("a.pdf has 1 page with no text layer, left out: 2.",)


def test_a_pdf_gives_what_was_typed_onto_it_or_into_a_form_that_is_xfa_too():
    fields = [
        "/FT /Tx /TU (Tax number) /T (f1) /V (77) /Rect [120 500 300 520]",
        "/Subtype /FreeText /Contents (Ann Lee) /Rect [120 695 300 712]",
        "/Subtype /Text /Contents (A comment) /Rect [0 0 9 9]",
    ]
    data = pdf(drawn(["Name:"]), fields=fields, form="/XFA [(template) 4 0 R]")
    assert parse(data, "a.pdf").text == "Name:\nTax number: 77\nName: Ann Lee"


def test_a_pdf_that_opens_without_a_password_is_read_though_it_has_an_owners():
    def rc4(key, data):
        box, j = list(range(256)), 0
        for i in range(256):
            j = (j + box[i] + key[i % len(key)]) % 256
            box[i], box[j] = box[j], box[i]
        j = 0
        for i, byte in enumerate(data, 1):
            j = (j + box[i]) % 256
            box[i], box[j] = box[j], box[i]
            yield byte ^ box[(box[i] + box[j]) % 256]

    no_password = bytes.fromhex("28BF4E5E4E758A4164004E56FFFA01082E2E00B6D0683E802F0CA9FE6453697A")
    key = hashlib.md5(no_password + b"\x11" * 32 + b"\xc0\xff\xff\xff" + b"\x01").digest()[:5]
    lock = LOCK.replace("/P -4", "/P -64").replace("2" * 64, bytes(rc4(key, no_password)).hex())
    page = bytes(rc4(hashlib.md5(key + b"\4\0\0\0\0").digest()[:10], drawn(["Ann Lee"]).encode()))
    data = pdf("#" * len(page), trailer=lock).replace(b"#" * len(page), page)
    assert parse(data, "a.pdf").text == "Ann Lee"


def test_a_pdfs_blocks_that_lie_side_by_side_stay_apart():
    page = drawn(["Bill to:", "Ann Lee"]) + drawn(["Invoice 12", "3 March"], left=300)
    assert parse(pdf(page), "a.pdf").text == "Bill to:\nAnn Lee\nInvoice 12\n3 March"


def test_a_word_file_reads_as_word_shows_it():
    box = f"<w:txbxContent>{paragraphs('Boxed')}</w:txbxContent>"
    body = (
        '<w:p><w:pPr><w:tabs><w:tab w:pos="9"/></w:tabs></w:pPr>'
        f"{run('Fee ')}<w:del><w:r><w:delText>100</w:delText></w:r></w:del><w:ins>{run('2')}{run('50')}</w:ins>"
        f"{run('hidden', '<w:vanish/>')}<w:r><w:instrText>PAGE</w:instrText><w:br/></w:r>{run('due')}</w:p>"
        f"<w:tbl><w:tr><w:tc>{paragraphs('Lamp')}</w:tc><w:tc>{paragraphs('9.50')}</w:tc></w:tr></w:tbl>"
        f"<w:p><mc:AlternateContent><mc:Choice>{box}</mc:Choice><mc:Fallback>{box}</mc:Fallback>"
        "</mc:AlternateContent></w:p>"
    )
    parts = {"footer": paragraphs("VAT 12"), "header": paragraphs("Acme"), "footnotes": paragraphs("Net")}
    text = parse(docx(body, **parts), "a.docx").text
    assert list(filter(None, text.split("\n"))) == [
        "Acme",
        "Fee 250",
        "due",
        "Lamp  9.50",
        "Boxed",
        "Net",
        "VAT 12",
    ]


def test_a_word_file_keeps_its_ticks_choices_emoji_and_superscripts():
    fields = [
        '<w:checkBox><w:default w:val="0"/><w:checked/></w:checkBox>',
        '<w:checkBox><w:default w:val="1"/><w:checked w:val="0"/></w:checkBox>',
        '<w:ddList><w:result w:val="1"/><w:listEntry w:val="Rent"/><w:listEntry w:val="Buy"/></w:ddList>',
    ]
    lines = [f"<w:r><w:fldChar><w:ffData>{field}</w:ffData></w:fldChar></w:r>" for field in fields]
    lines += [
        f"<mc:AlternateContent><mc:Choice/><mc:Fallback>{run('😡')}</mc:Fallback></mc:AlternateContent>"
    ]
    lines += [run("$500") + run("1", '<w:vertAlign w:val="superscript"/>')]
    body = "".join(f"<w:p>{line}</w:p>" for line in lines)
    assert parse(docx(body), "a.docx").text == "[x]\n[ ]\nBuy\n😡\n$500¹"


def test_a_word_file_has_the_numbers_that_word_counts():
    def listed(number, depth=0):
        return f'<w:numPr><w:ilvl w:val="{depth}"/><w:numId w:val="{number}"/></w:numPr>'

    levels = [
        ("upperRoman", "Article %1", ""),
        ("decimal", "%1.%2", "<w:isLgl/>"),
        ("lowerLetter", "(%3)", ""),
    ]
    scheme = "".join(
        f'<w:lvl w:ilvl="{depth}"><w:start w:val="1"/><w:numFmt w:val="{style}"/>{more}'
        f'<w:lvlText w:val="{text}"/></w:lvl>'
        for depth, (style, text, more) in enumerate([*levels, ("bullet", "o", "")])
    )
    numbering = (
        f'<w:abstractNum w:abstractNumId="0">{scheme}</w:abstractNum>'
        '<w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num><w:num w:numId="2"><w:abstractNumId w:val="0"/>'
        '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="9"/></w:lvlOverride></w:num>'
    )
    styles = f'<w:style w:styleId="H"><w:pPr>{listed(1)}</w:pPr></w:style>'
    styles += '<w:style w:styleId="Mine"><w:basedOn w:val="H"/></w:style>'
    heading = '<w:pStyle w:val="Mine"/>'
    settings = [heading, listed(1, 1), listed(1, 2), listed(1, 2), listed(1, 3), listed(1, 1), listed(1, 2)]
    settings += [heading + listed(0), heading + "<w:rPr><w:del/></w:rPr>", heading, listed(2), listed(2)]
    body = "".join(f"<w:p><w:pPr>{each}</w:pPr>{run('x')}</w:p>" for each in settings)
    assert parse(docx(body, numbering=numbering, styles=styles), "a.docx").text.replace("\n", ", ") == (
        "Article I x, 1.1 x, (a) x, (b) x, - x, 1.2 x, (a) x, x, x, Article II x, Article IX x, Article X x"
    )


@pytest.mark.parametrize(
    ("page", "text"),
    [
        (b"$500<sup><a>1</a></sup> by the 2<sup>nd</sup>", "$500¹ by the 2nd"),
        (
            b"<title>T</title><style>p{}</style><p>a<b>b</b>\n c&nbsp;&amp;<script>x()</script><p>d<br>e",
            "ab c &\nd\ne",
        ),
        (b"<table><tr><td>Lamp<td> <p>9.50</p> <tr><th>Desk<td>80</table>", "Lamp  9.50\nDesk  80"),
        (b'<div style="color:red; display: none">x</div><p hidden>y</p><!-- z -->shown', "shown"),
        (b"<pre>a  b\n c</pre>", "a  b\n c"),
        (
            b"Name <input value=Ann><input type=password value=x><select><option>a<option selected>b",
            "Name Ann b",
        ),
        (b"<font>" * 3000 + b"deep", "deep"),
        ('<meta charset="windows-1251">Привет'.encode("cp1251"), "Привет"),
        ('<meta charset="iso-8859-1">Zoë'.encode(), "Zoë"),
    ],
    ids=range(9),
)
def test_a_page_reads_as_a_browser_shows_it(page, text):
    assert parse(page, "a.html").text == text


@pytest.mark.parametrize(
    "data",
    [
        email(TEXT, cte="base64"),
        email(TEXT, charset="iso-8859-15", cte="quoted-printable"),
        email(TEXT, charset="cp1252").replace(b'"cp1252"', b'"iso-8859-1"'),
        email("View it online.", PAGE),
        email(TEXT.replace("to: ", "to: \n"), params={"format": "flowed"}),
        b"\xef\xbb\xbf" + email(TEXT).replace(b"\n", b"\r\n"),
    ],
    ids=range(6),
)
def test_an_email_gives_the_same_text_however_it_was_sent(data):
    assert parse(data, "a.eml").text == HEADERS + TEXT


@pytest.mark.parametrize(("encoding", "encode"), [(b"8bit", bytes), (b"base64", base64.encodebytes)])
def test_a_forwarded_email_is_read_whole(encoding, encode):
    outer = b"Subject: Fwd\nContent-Type: multipart/mixed; boundary=B\n\n--B\n\nSee below.\n--B\n"
    outer += b"Content-Type: message/rfc822\nContent-Transfer-Encoding: %b\n\n%b\n--B--\n"
    data = outer % (encoding, encode(email(TEXT, cte="quoted-printable")))
    assert parse(data, "a.eml").text == f"Subject: Fwd\n\nSee below.\n\n{HEADERS}{TEXT}"


def test_an_emails_documents_are_read_and_its_other_attachments_named():
    files = {"a.pdf": pdf(drawn(INVOICE)), "scan.pdf": pdf(PICTURE), "b.bin": b"\0"}
    found = parse(email("Attached.", attached=files), "m.eml")
    attachments = f"Attachment: a.pdf\n\n{TEXT}\n\nAttachment: scan.pdf\n\nAttachment: b.bin"
    assert found.text == f"{HEADERS}Attached.\n\n{attachments}"
    assert "it is a scan" in found.notes[0] and "'b.bin'" in found.notes[1]
