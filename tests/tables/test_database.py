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
    ("last", "total", "note"), [("$1,250.00", 1250, "Left out line 4"), ("$70.00", 1320, "read as a row")]
)
def test_a_row_of_totals_is_not_counted_twice(tmp_path, last, total, note):
    source = saved(tmp_path, f'firm,paid\nShell,"$1,000.00"\nBP,$250.00\nTotal,"{last}"\n')
    assert note in " ".join(load_sqlite(source, tmp_path / "db"))
    assert query(tmp_path / "db", "SELECT sum(paid) FROM t") == [(total,)]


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
