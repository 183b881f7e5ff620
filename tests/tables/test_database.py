import sqlite3
from contextlib import closing
from datetime import date

import pytest

from sayso.tables import ReadOptions, TableError, load_sqlite
from tests.tables.files import saved, workbook


def query(path, sql):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(sql).fetchall()


@pytest.mark.parametrize(
    ("delimiter", "texts", "kind", "stored", "note"),
    [
        (",", ["1", "-20", ""], "INTEGER", [1, -20, None], ""),
        (",", ["1", "2.50", "1e-3"], "REAL", [1.0, 2.5, 0.001], ""),
        (",", ["9223372036854775807"], "INTEGER", [2**63 - 1], ""),
        (",", ["007", "12"], "TEXT", None, ""),
        (",", ["+4420", "12E3"], "TEXT", None, ""),
        (",", ["2024-01-02"], "TEXT", None, ""),
        (",", ["9223372036854775808"], "TEXT", None, "more digits"),
        (",", ["9007199254740993", "0.5"], "TEXT", None, "more digits"),
        (",", ["1", "n/a", "2"], "TEXT", None, "'n/a' (line 3) is not a plain number"),
        (",", ["1,234.5", "12"], "REAL", [1234.5, 12.0], "thousands commas"),
        (",", ["1,2"], "TEXT", None, ""),
        (";", ["1.234,5", "1.000", "2"], "REAL", [1234.5, 1000.0, 2.0], "decimal commas"),
        (";", ["1.5", "1.234"], "REAL", [1.5, 1.234], ""),
        (";", ["1.234", "2"], "TEXT", None, "'1.234' (line 2) may be a decimal or thousands"),
    ],
)
def test_column_types(tmp_path, delimiter, texts, kind, stored, note):
    source = saved(tmp_path, f"k{delimiter}v\n" + "".join(f'x{delimiter}"{text}"\n' for text in texts))
    notes = load_sqlite(source, tmp_path / "db")
    assert query(tmp_path / "db", "SELECT type FROM pragma_table_info('t') WHERE name = 'v'") == [(kind,)]
    assert [value for (value,) in query(tmp_path / "db", "SELECT v FROM t")] == (stored or texts)
    assert note in notes[0] if note else not notes


def test_each_sheet_is_a_table(tmp_path):
    sheets = {
        "order": [
            ["zip", 'a "b"); --', "Day", "day"],
            [(501, "00000"), True, (date(2024, 1, 2), "d/m/y"), 1.5],
        ],
        "sqlite_x": [["n"], [1]],
        "Blank": [],
        "Secret": [["n"], [2]],
    }
    source = workbook(tmp_path, sheets, hidden=["Secret"])
    notes = " ".join(load_sqlite(source, tmp_path / "db"))
    assert query(tmp_path / "db", "SELECT name FROM sqlite_master") == [("order",), ("_sqlite_x",)]
    assert query(tmp_path / "db", 'SELECT zip, [a "b"); --], Day, day_2 FROM "order"') == [
        ("00501", 1, "2024-01-02", 1.5)
    ]
    assert "'Blank'" in notes
    assert "'Secret'" in notes
    with pytest.raises(TableError, match="already exists"):
        load_sqlite(source, tmp_path / "db")
    load_sqlite(source, tmp_path / "db", ReadOptions(sheet="Secret"), overwrite=True)
    assert query(tmp_path / "db", "SELECT * FROM Secret") == [(2,)]
