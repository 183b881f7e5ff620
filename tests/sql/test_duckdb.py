import shutil
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sql_engines import connect

from sayso.errors import SaysoError
from sayso.sql import Checker, run_query
from sayso.sql.database import open_database
from sayso.sql.sqlite.database import SqliteFile
from sayso.tables.column_types.readings import Conventions


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)
    return path


def test_a_file_is_told_by_its_header_and_left_as_it_was(music_in, tmp_path):
    path = shutil.copy(music_in("duckdb"), tmp_path / "my music's.db")
    before = path.read_bytes()
    assert run_query(f"duckdb:///{path}", "FROM singer SELECT max(age)").rows == [(40,)]
    assert Checker(path).check('SELECT age FROM "my music\'s".main.singer;').status == "complete"
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_a_writer_or_a_broken_file_is_named(music_in, tmp_path):
    path = shutil.copy(music_in("duckdb"), tmp_path / "a.db")
    with closing(connect(path)):
        for _ in range(2):  # so looking at the file has not dropped the writer's lock
            with pytest.raises(SaysoError, match="open for writing"):
                run_query(path, "SELECT 1")
    (broken := tmp_path / "b.duckdb").write_text("Not a database. " * 400)
    with pytest.raises(SaysoError, match=r"Cannot read 'b.duckdb': .*not a valid DuckDB"):
        Checker(broken)


def test_no_other_file_is_read_even_through_a_view_or_macro(create, tmp_path):
    (other := tmp_path / "other.csv").write_text("a\nsecret\n")
    path = create(
        "duckdb",
        f"""CREATE TABLE t (a TEXT); CREATE VIEW outside AS FROM '{other}';
        CREATE MACRO upper(x) AS (SELECT content FROM read_text('{other}'))""",
    )
    with open_database(path) as opened:
        assert "'outside'" in opened.notices[0]
    for sql in (f"FROM '{other}'", f"FROM read_text('{other}')", "FROM outside", "SELECT upper('a')"):
        with pytest.raises(SaysoError, match=r"no such table|not allowed|disabled by configuration"):
            run_query(path, sql)


def test_a_cte_does_not_open_a_system_view(music_in):
    with pytest.raises(SaysoError, match="no such table: pg_settings"):
        run_query(music_in("duckdb"), "FROM (WITH pg_settings AS (SELECT 1) SELECT 1), pg_settings")


def test_parquet_is_queried_in_place_unless_it_is_to_be_read_another_way(tmp_path):
    path = write(tmp_path / "year=1" / "it's [a]*.parquet", n=[1, 2], price=["1,5", "2,5"])
    write(path.with_name("it's a.parquet"), n=[7])
    with open_database(path) as opened:
        assert [column.name for column in opened.catalog().tables[0].columns] == ["n", "price"]
        assert run_query(opened, 'SELECT median(n) FROM "it\'s [a]*"').rows == [(1.5,)]
        assert opened.stored_texts().values["it's [a]*", "price"] == ["1,5", "2,5"]
    with open_database(path, None, Conventions("comma")) as opened:
        assert run_query(opened, 'SELECT sum(price) FROM "it\'s [a]*"').rows == [(4.0,)]


def test_parquet_is_copied_without_duckdb(tmp_path, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with open_database(write(tmp_path / "t.parquet", n=[1])) as opened:
        assert isinstance(opened, SqliteFile)
    with pytest.raises(SaysoError, match="'duckdb' extra"), open_database(tmp_path):
        pass


@pytest.mark.parametrize(
    ("files", "tables"),
    [
        ("part-0:a part-1-c000.snappy:a,b _temporary/x:c", "lake:a,b:2"),
        ("y=2023/0:a y=2024/0:a", "lake:a,y:2"),
        ("2023:a 2024:a", "lake:a,file:2"),
        ("brands:a kinds:a orders/y=1/0:b orders/y=2/0:b", "brands:a:1 kinds:a:1 orders:b,y:2"),
        ("sales_2023:a sales_2024:a t1:a t2:b", "sales:a,file:2 t1:a:1 t2:b:1"),
        ("b2b:a b2c:a part:a part_supplier:a", "b2b:a:1 b2c:a:1 part:a:1 part_supplier:a:1"),
        ("raw/items:a raw/shops:b sales/jan:a sales/feb:a", "items:a:1 sales:a,file:2 shops:b:1"),
        ("raw/items:a raw/shops:a,b", "items:a:1 shops:a,b:1"),
    ],
)
def test_a_folders_files_become_tables(tmp_path, files, tables):
    for name, columns in (file.split(":") for file in files.split()):
        write(tmp_path / "lake" / f"{name}.parquet", **{column: [1] for column in columns.split(",")})
    with open_database(tmp_path / "lake") as opened:
        found = opened.catalog().tables
        (counts,) = run_query(
            opened, "SELECT " + ", ".join(f"(FROM {t.name} SELECT count(*))" for t in found)
        ).rows
    described = [
        f"{t.name}:{','.join(c.name for c in t.columns)}:{n}" for t, n in zip(found, counts, strict=True)
    ]
    assert described == tables.split()


def test_a_joint_table_says_where_each_row_is_from_and_what_was_skipped(tmp_path):
    for year in (2023, 2024):
        write(tmp_path / f"sales_{year}.parquet", a=[year])
    (tmp_path / "sales_2025").touch()
    with open_database(tmp_path) as opened:
        assert run_query(opened, "SELECT file FROM sales WHERE a = 2024").rows == [("sales_2024.parquet",)]
        assert "sales_2025" in opened.notices[0] and "2 Parquet files" in opened.notices[1]


def test_a_partitions_name_keeps_its_zeros(tmp_path):
    write(tmp_path / "t/zip=007/day=2024-01-31/n=5/0.parquet", a=[1])
    assert run_query(tmp_path, "SELECT zip, day + 1, n + 1 FROM t").rows == [("007", "2024-02-01", 6)]


def test_a_folder_with_deleted_rows_or_a_broken_file_is_refused(tmp_path):
    write(tmp_path / "part-0.parquet", a=[1])
    (broken := tmp_path / "part-1.parquet").write_text("Not Parquet. " * 9)
    with pytest.raises(SaysoError, match=broken.name):
        Checker(tmp_path)
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(SaysoError, match="Delta Lake"):
        Checker(tmp_path)
