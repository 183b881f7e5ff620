from datetime import date, datetime, time, timedelta

import openpyxl
import pytest

from sayso.tables import TableError, open_table
from tests.tables.files import cells, edit_sheet, saved, workbook

DATA = [["id", "text"], [1, "hello"], [2, "bye"]]
RIGHT = [tuple(row) for row in DATA]


@pytest.mark.parametrize("options", [{}, {"date_1904": True}, {"constant_memory": True}])
def test_cells_are_what_the_user_sees(tmp_path, options):
    cases = [
        ((date(2024, 2, 29), "dd/mm/yyyy"), date(2024, 2, 29)),
        ((datetime(2024, 2, 29), "yyyy-mm-dd hh:mm"), datetime(2024, 2, 29)),
        ((datetime(2024, 2, 29, 13, 5), "d mmm"), datetime(2024, 2, 29, 13, 5)),
        ((time(9, 30), "hh:mm"), time(9, 30)),
        ((1.5, "[h]:mm"), timedelta(hours=36)),
        ((1e9, "yyyy-mm-dd"), 10**9),
        ((501, "00000"), "00501"),
        ((1234567, "00000"), "1234567"),
        ((12345678, r"000\-00\-0000"), "012-34-5678"),
        ((7, '"INV-"000'), "INV-007"),
        ((1.5, "0.00"), 1.5),
        (1.23456789012345e17, 123456789012345000),
        ("007", "007"),
        (True, True),
        (" a\r\nb\x01 _x0041_ ", " a\r\nb\x01 _x0041_ "),
    ]
    rows = [["case", "value"], *(["c", cell] for cell, _ in cases)]
    found = [row[1] for row in cells(workbook(tmp_path, {"S": rows}, **options))[1:]]
    assert [(type(cell), cell) for cell in found] == [(type(right), right) for _, right in cases]


def test_title_offset_and_empty_rows(tmp_path):
    path = workbook(
        tmp_path, {"S": [[], [None, "Report"], [], *([None, *r] for r in DATA[:2]), [], [None, *DATA[2]]]}
    )
    assert cells(path) == RIGHT
    assert [row.number for row in open_table(path).rows()] == [5, 7]


def test_a_cell_past_the_header_gets_a_column(tmp_path):
    path = workbook(tmp_path, {"S": [*DATA, [3, "x", None, "check"]]})
    assert cells(path)[::3] == [("id", "text", "column_3"), (3, "x", "check")]


def test_one_column_with_a_remark_keeps_its_header(tmp_path):
    path = workbook(tmp_path, {"S": [["text"], ["one"], ["two"], ["three", "check"], ["four", "this"]]})
    assert [row[0] for row in cells(path)] == ["text", "one", "two", "three", "four"]


def test_a_wrong_declared_size_drops_nothing(tmp_path):
    path = workbook(tmp_path, {"S": DATA})
    edit_sheet(path, b'ref="A1:B3"', b'ref="A1"')
    assert cells(path) == RIGHT


def test_a_merged_text_is_in_each_of_its_rows_and_a_number_in_the_first(tmp_path):
    rows = [["region", "item", "fee"], ["North", "a", 5], [None, "b"], [], [None, "c", 1]]
    path = workbook(tmp_path, {"S": rows})
    merges = b'<mergeCells><mergeCell ref="A2:A4"/><mergeCell ref="C2:C3"/></mergeCells>'
    edit_sheet(path, b"</sheetData>", b"</sheetData>" + merges)
    assert cells(path)[1:] == [("North", "a", 5), ("North", "b", None), (None, "c", 1)]


def test_sheets(tmp_path):
    path = workbook(
        tmp_path, {"Notes": [["Read me"]], "Data": DATA, "Empty": [], "Old": DATA}, hidden=["Old"]
    )
    assert cells(path) == RIGHT
    assert "not 'Notes'" in open_table(path).notes[0]
    path = workbook(tmp_path, {"May": [["a", "b"], ["x", "y"]], "June": DATA})
    with pytest.raises(TableError, match=r"several sheets: 'May', 'June'\. Pass sheet="):
        open_table(path)
    assert cells(path, sheet="june ") == cells(path, sheet="2") == RIGHT
    with pytest.raises(TableError, match="no sheet 'July'"):
        cells(path, sheet="July")


def test_a_formula_gives_its_saved_result_or_an_error(tmp_path):
    path = workbook(tmp_path, {"S": [["a", "b"], [2, "=A2*2"]]})
    with pytest.raises(TableError, match="never calculated"):
        open_table(path)
    edit_sheet(path, b"</f><v>0</v>", b"</f><v>4</v>")
    assert cells(path)[1] == (2, 4)
    assert "formulas" in open_table(path).notes[0]
    book = openpyxl.Workbook()
    book.active.append(["a", "b"])
    book.active.append([2, "=A2*2"])
    book.save(path)
    with pytest.raises(TableError, match="cell B2: a formula has no saved result"):
        open_table(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"<sheetData>", lambda: b"<sheetData>" + b" " * (33 << 20), "zip bomb"),
        (b"<worksheet ", lambda: b'<!DOCTYPE w [<!ENTITY a "b">]><worksheet ', "document type"),
        (b"</sheetData>", lambda: b"", "not a sound XLSX"),
        (
            b"</sheetData>",
            lambda: b'<row><c t="d"><v>PT' + b"9" * 30 + b"H</v></c></row></sheetData>",
            "not a sound XLSX",
        ),
        (b'<row r="3"', lambda: b'<row r="1"', "out of order"),
    ],
)
def test_unsound_workbooks(tmp_path, old, new, message):
    path = workbook(tmp_path, {"S": DATA})
    edit_sheet(path, old, new())
    with pytest.raises(TableError, match=message):
        open_table(path)


def test_content_decides_the_format(tmp_path):
    content = workbook(tmp_path, {"S": DATA}).read_bytes()
    assert cells(saved(tmp_path, content, "t.csv")) == RIGHT
    with pytest.raises(TableError, match="not a sound XLSX"):
        open_table(saved(tmp_path, content[:900], "cut.xlsx"))
