import csv
import json
from pathlib import Path

import pytest

from sayso.cli.inputs import read_text
from tests.tables.documents import INVOICE, LOCK, docx, drawn, folder_of, paragraphs, pdf

SCHEMA = b"paid: {type: boolean, description: 'Is it paid?'}"


@pytest.fixture
def inbox(run):
    files = {"a.pdf": pdf(drawn(INVOICE)), "b.pdf": pdf(drawn(INVOICE), trailer=LOCK), "c.txt": b"Paid."}
    folder_of(Path("inbox"), files)
    return folder_of(Path(), {"s.yaml": SCHEMA})


def test_a_commands_text_may_be_a_document(tmp_path):
    folder_of(tmp_path, {"a.docx": docx(paragraphs(*INVOICE)), "download": pdf(drawn(INVOICE))})
    assert (
        read_text(None, tmp_path / "a.docx") == read_text(None, tmp_path / "download") == "\n".join(INVOICE)
    )


def test_label_gives_each_document_a_row(run, inbox, tiny_folder):
    run(f"label inbox -s s.yaml -m {tiny_folder} -o out.csv")
    with Path("out.csv").open(newline="", encoding="utf-8") as file:
        first, locked, last = csv.DictReader(file)
    assert (first["file"], first["text"], first["sayso_error"]) == ("a.pdf", "\n".join(INVOICE), "")
    assert "b.pdf is locked" in locked["sayso_error"] and not locked["paid"]
    out, _ = run(f"decide -f inbox -s s.yaml -m {tiny_folder}")
    assert json.loads(out.splitlines()[2])["paid_probability"] == float(last["paid_probability"])


def test_sample_and_ask_take_documents(run, inbox):
    out, err = run("sample inbox -s s.yaml -o -")
    assert sorted(json.loads(line)["file"] for line in out.splitlines()) == ["a.pdf", "c.txt"]
    assert "Could not read 1 file" in err
    out, _ = run("""ask inbox --csv --sql "SELECT file FROM inbox WHERE text LIKE '%Kowalski%'" """)
    assert out.split() == ["file", "a.pdf"]
