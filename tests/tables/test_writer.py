import csv
import errno
import io
import json
import subprocess
import sys
import zipfile
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import openpyxl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sayso.tables import Column, TableError, cell_text, check_output, open_table, write_table
from tests.tables.files import cells, copied, saved, workbook

FORMATS = ["csv", "tsv", "jsonl", "json", "parquet", "xlsx"]
TEXTS = [
    "007",
    "12345678901234567890",
    "1/2",
    "a\r\nb",
    ' "q", ;\t',
    "=1+1",
    "{=A1}",
    "🙂\x01",
    "<r>x</r>",
    "<r>Tom & Jerry</r>",
    "http://a.example",
]
SOURCE = pa.table({"id": [f"r{i}" for i in range(len(TEXTS))], "text": TEXTS})


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("second", FORMATS)
@pytest.mark.parametrize("first", FORMATS)
def test_any_format_to_any_other(tmp_path, first, second):
    table = open_table(copied(SOURCE, tmp_path / f"in.{first}"))
    added = [Column("team"), Column("p", "number"), Column("ok", "boolean"), Column("error")]
    for name in ("out", "again"):
        rows = ((row, ["a,b", 0.25, True, None]) for row in table.rows())
        write_table(tmp_path / f"{name}.{second}", table, added, rows)
    escaped = {"=1+1": "'=1+1"} if {first, second} & {"csv", "tsv"} else {}
    assert [[cell_text(cell) for cell in row] for row in cells(tmp_path / f"out.{second}")] == [
        ["id", "text", "team", "p", "ok", "error"],
        *([f"r{i}", escaped.get(text, text), "a,b", "0.25", "true", ""] for i, text in enumerate(TEXTS)),
    ]
    assert (tmp_path / f"out.{second}").read_bytes() == (tmp_path / f"again.{second}").read_bytes()


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(st.lists(st.text(min_size=1) | st.text(',;|"\r\n \0_x', min_size=1), min_size=1, max_size=8))
def test_any_text_survives(tmp_path_factory, texts):
    folder, rows = tmp_path_factory.mktemp("any"), [(str(i), text) for i, text in enumerate(texts)]
    source = pa.table({"id": [row[0] for row in rows], "text": texts})
    for form in FORMATS[2:]:
        assert cells(copied(source, folder / f"t.{form}"))[1:] == rows
    with (folder / "in.csv").open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream, quoting=csv.QUOTE_ALL).writerows([("id", "text"), *rows])
    for form in FORMATS[:2]:  # only a CSV file's own cells are never escaped
        assert cells(copied(folder / "in.csv", folder / f"t.{form}"))[1:] == rows
    with (folder / "t.csv").open(encoding="utf-8", newline="") as stream:
        assert list(map(tuple, csv.reader(stream)))[1:] == rows


@pytest.mark.parametrize("form", FORMATS)
def test_no_rows(tmp_path, form):
    path = copied(saved(tmp_path, "a,b\n"), tmp_path / f"o.{form}")
    if form.startswith("json"):
        assert json.loads(path.read_text() or "[]") == []
    else:
        assert cells(path) == [("a", "b")]


def test_json_is_copied_as_it_was_spelled(tmp_path):
    lines = '{"b":1.10,"a":"\\u00e9\\ud83d"}\n{"c": [1E5]}\n{}\n'
    assert copied(saved(tmp_path, lines, "t.jsonl"), tmp_path / "o.jsonl").read_text() == lines
    indented = saved(tmp_path, '[\n {\n  "a": [\n   "x  y"\n  ]\n }\n]', "t.json")
    assert copied(indented, tmp_path / "p.jsonl").read_text() == '{"a": [ "x  y" ]}\n'


@pytest.mark.parametrize("form", ["csv", "parquet", "xlsx"])
def test_half_a_character_is_refused(tmp_path, form):
    with pytest.raises(TableError, match=r"line 2: \\ud83d"):
        copied(saved(tmp_path, '{"a": "x"}\n{"a": "\\ud83d"}', "t.jsonl"), tmp_path / f"o.{form}")


def test_headings_are_written_as_they_were(tmp_path):
    assert copied(saved(tmp_path, ",a ,a\n0,x,y\n"), tmp_path / "o.csv").read_text() == ",a ,a\n0,x,y\n"


def test_safe_csv(tmp_path):
    source = pa.table({"=h": ["=1+1", " @x", "+44", "-2+3", "\tx", "-1.5", "a;=b", "plain"]})
    text = copied(source, tmp_path / "o.csv", safe=True).read_text(encoding="utf-8")
    assert text == "\ufeff'=h\n'=1+1\n' @x\n'+44\n'-2+3\n\"'\tx\"\n-1.5\n\"a;=b\"\nplain\n"


FORMULAS = ["=1+1", "@SUM(1)", "+x", "-x", " =1", "\t=1", "-1+2", "＝1"]
NUMBERS = ["-5", "-1.5", "-1,234.50", "-.5", "-1e-3", "-12%", "-$5", "-"]


@pytest.mark.parametrize("form", ["csv", "tsv"])
@pytest.mark.parametrize("source", ["jsonl", "parquet", "xlsx"])
def test_text_from_another_format_is_no_formula_and_numbers_stay(tmp_path, source, form):
    data = {"=h": FORMULAS, "held": NUMBERS, "n": [-2.5] * 8}
    output = copied(copied(data, tmp_path / f"in.{source}"), tmp_path / f"o.{form}")
    expected = [("'" + formula, number, "-2.5") for formula, number in zip(FORMULAS, NUMBERS, strict=True)]
    assert cells(output) == [("'=h", "held", "n"), *expected]


def labelled(source, output, **options):
    table, added = open_table(source), [Column("@found"), Column("p", "number")]
    write_table(output, table, added, ((row, ["=2.5", 0.25]) for row in table.rows()), **options)
    return output.read_bytes().decode()


def test_a_csvs_own_cells_are_escaped_only_when_asked(tmp_path):
    source = saved(tmp_path, "-a,b\n=1+1,+44\n")
    assert labelled(source, tmp_path / "o.csv") == "-a,b,'@found,p\n=1+1,+44,'=2.5,0.25\n"
    assert labelled(source, tmp_path / "p.csv", safe=True) == "\ufeff'-a,b,'@found,p\n'=1+1,'+44,'=2.5,0.25\n"


@pytest.mark.parametrize(
    ("content", "encoding", "name", "expected"),
    [
        ("a;b\r\né;x\r\n", "utf-8-sig", "o.csv", "\ufeffa;b;'@found;p\r\né;x;'=2.5;\"0,25\"\r\n"),
        (
            "a;b\r\nGrüße;31.01.2024\r\n",
            "cp1252",
            "o.csv",
            "\ufeffa;b;'@found;p\r\nGrüße;31.01.2024;'=2.5;\"0,25\"\r\n",
        ),
        ("a;b\né;1.5\n", "utf-8-sig", "o.csv", "\ufeffa;b;'@found;p\né;1.5;'=2.5;0.25\n"),
        ("a;b\né;1.234,5\n", "utf-8", "o.csv", 'a;b;\'@found;p\né;"1.234,5";\'=2.5;"0,25"\n'),
        ("a;b\né;x\n", "utf-8", "o.csv", "a;b;'@found;p\né;x;'=2.5;0.25\n"),
        ("a;b\né;x\n", "utf-8-sig", "o.tsv", "\ufeffa\tb\t'@found\tp\né\tx\t'=2.5\t0.25\n"),
        ('sep=^\na^b\né^"x^y"\n', "utf-8", "o.csv", "sep=^\na^b^'@found^p\né^\"x^y\"^'=2.5^0.25\n"),
        ("a\tb\r\né\tx\r\n", "utf-16", "o.csv", "\ufeffa,b,'@found,p\r\né,x,'=2.5,0.25\r\n"),
        ("a\né\n", "utf-8", "o.csv", "a,'@found,p\né,'=2.5,0.25\n"),
    ],
)
def test_a_csv_output_opens_as_its_input_did(tmp_path, content, encoding, name, expected):
    assert labelled(saved(tmp_path, content.encode(encoding)), tmp_path / name) == expected


def test_what_a_workbook_hides_is_known_and_stays_hidden(tmp_path):
    rows = [[None, "name", "salary", "text"], [None, "Ann", 5, "hi"], [None, "Bo", 6, "yo"]]
    source = workbook(tmp_path, {"a": rows}, hidden_columns=[2], hidden_rows=[1])
    for table in map(open_table, (source, copied(source, tmp_path / "o.xlsx"))):
        assert (table.hidden, [row.hidden for row in table.rows()]) == ({1}, [True, False])


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("source", ["jsonl", "parquet"])
def test_columns_that_are_not_selected_are_not_written(tmp_path, source, form):
    path = copied({"salary": [5], "a": ["x"], "b": ["y"]}, tmp_path / f"in.{source}")
    table = open_table(path).select([2, 1])
    write_table(tmp_path / f"o.{form}", table, [], ((row, ()) for row in table.rows()))
    assert cells(tmp_path / f"o.{form}") == [("b", "a"), ("y", "x")]


def test_workbook_text_is_never_a_formula_or_link(tmp_path):
    path = copied(SOURCE, tmp_path / "o.xlsx")
    column = openpyxl.load_workbook(path).active["B"]
    assert {(cell.data_type, cell.hyperlink) for cell in column} == {("s", None)}
    with zipfile.ZipFile(path) as archive:
        assert {info.date_time[0] for info in archive.infolist()} == {1980}
        assert b"2000-01-01" in archive.read("docProps/core.xml")


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        *((same, same) for same in (10**15 - 1, 0.1 + 0.2, time(9, 30), timedelta(hours=36), True)),
        (datetime(2024, 2, 29, 1, 2, 3, 4000), datetime(2024, 2, 29, 1, 2, 3, 4000)),
        (date(2024, 2, 29), datetime(2024, 2, 29)),
        (Decimal("1.10"), 1.1),
        (10**15 + 1, "1000000000000001"),
        (Decimal("1234567890.1234567"), "1234567890.1234567"),
        (float("nan"), "NaN"),
        (date(1850, 1, 2), "1850-01-02"),
        (datetime(2024, 1, 2, tzinfo=UTC), "2024-01-02 00:00:00+00:00"),
        (datetime(2024, 1, 2, 0, 0, 0, 1), "2024-01-02 00:00:00.000001"),
    ],
)
def test_workbook_values_are_exact_or_text(tmp_path, value, stored):
    path = copied(pa.table({"v": [value]}), tmp_path / "o.xlsx")
    assert openpyxl.load_workbook(path).active["A2"].value == stored


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (lambda: ["ok", "x" * 32_768], "row 2: a cell has 32,768 characters"),
        (lambda: ["🙂" * 16_384], "32,768 characters"),
        (lambda: ["_x0041_x0042_"], "escape"),
        (lambda: pa.nulls(1_048_576), "1,048,575 rows"),
    ],
)
def test_workbook_limits_are_known_in_advance(tmp_path, column, message):
    with pytest.raises(TableError, match=message):
        check_output(tmp_path / "o.xlsx", open_table(pa.table({"v": column()})), [])


def test_workbook_limits_hold_while_writing(tmp_path, monkeypatch):
    with pytest.raises(TableError, match="32,768 characters"):
        copied(pa.table({"v": ["x" * 32_768]}), tmp_path / "o.xlsx")
    monkeypatch.setattr("sayso.tables.write_xlsx.MAX_ROWS", 3)
    with pytest.raises(TableError, match="2 rows that fit"):
        copied(SOURCE, tmp_path / "o.xlsx")
    assert names(tmp_path) == []


def test_drop_downs(tmp_path):
    table, options = open_table(SOURCE), ["=x", "007", *(f"option, {i}" for i in range(500))]
    added = [Column("team", "text", options), Column("refund", "boolean", [True, False])]
    write_table(tmp_path / "o.xlsx", table, added, ((row, [None, None]) for row in table.rows()))
    book = openpyxl.load_workbook(tmp_path / "o.xlsx")
    rules = {str(rule.sqref): rule.formula1 for rule in book.active.data_validations.dataValidation}
    assert rules == {"C2:C12": "Options!$A$1:$A$502", "D2:D12": "Options!$B$1:$B$2"}
    assert [cell.value for cell in book["Options"]["A"]] == options
    assert [cell.value for cell in book["Options"]["B"][:2]] == [True, False]
    assert book.active.column_dimensions["C"].number_format == "@"
    assert open_table(tmp_path / "o.xlsx").columns == ("id", "text", "team", "refund")


def test_what_is_never_replaced(tmp_path):
    source, output = saved(tmp_path, "a,b\nx,y\n"), saved(tmp_path, "old", "o.csv")
    (tmp_path / "link.csv").symlink_to(source)
    for name in ("t.csv", "link.csv"):
        with pytest.raises(TableError, match="is the input"):
            copied(source, tmp_path / name, overwrite=True)
    with pytest.raises(TableError, match="overwrite=True"):
        copied(source, output)
    assert output.read_text() == "old"
    output.chmod(0o600)
    assert copied(source, output, overwrite=True).read_text() == "a,b\nx,y\n"
    assert output.stat().st_mode & 0o777 == 0o600


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    def rows():
        saved(tmp_path, "theirs", "o.csv")
        yield from ()

    with pytest.raises(TableError, match="already exists"):
        write_table(tmp_path / "o.csv", open_table(SOURCE), [], rows())
    assert (tmp_path / "o.csv").read_text() == "theirs"


@pytest.mark.parametrize(
    ("name", "added", "message"),
    [
        ("o.csv", [Column("TEXT")], "already has a column 'text'. Pass prefix="),
        ("o.csv", [Column("a"), Column("a")], "Two new columns"),
        ("o.txt", [], "gives no format"),
        ("none/o.csv", [], "does not exist"),
    ],
)
def test_bad_outputs(tmp_path, name, added, message):
    with pytest.raises(TableError, match=message):
        check_output(tmp_path / name, open_table(SOURCE), added)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", FORMATS)
def test_a_full_disk(tmp_path, monkeypatch, form):
    class Full(io.FileIO):
        def write(self, data):
            if self.tell() + len(data) > 60:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data)

    monkeypatch.setattr(Path, "open", lambda path, mode: io.BufferedWriter(Full(path, mode), 16))
    with pytest.raises(TableError, match="the disk is full"):
        copied(SOURCE, tmp_path / f"o.{form}")
    assert names(tmp_path) == []


def test_a_killed_run_leaves_no_output_and_the_next_tidies_up(tmp_path):
    source = saved(tmp_path, "a,b\nx,y\n")
    script = (
        "import os, sys; from sayso.tables import open_table, write_table\n"
        "table = open_table('t.csv')\n"
        "assert not {'pyarrow', 'openpyxl', 'xlsxwriter', 'pandas', 'polars'} & set(sys.modules)\n"
        "write_table('o.csv', table, [], (os._exit(9) for row in table.rows()))"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 9
    assert len(names(tmp_path)) == 3  # the input, the scratch folder and its lock file
    assert not (tmp_path / "o.csv").exists()
    copied(source, tmp_path / "o.csv")
    assert names(tmp_path) == ["o.csv", "t.csv"]
