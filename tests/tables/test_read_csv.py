import csv
import io
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sayso.tables import ReadOptions, TableError, open_table
from tests.tables.files import cells, saved

CLEAN = 'id,text,amount\n007,"Café, s’il vous plaît",1.50\n8,Where is my parcel,12345678901234567890\n'
RIGHT = [
    ("id", "text", "amount"),
    ("007", "Café, s’il vous plaît", "1.50"),
    ("8", "Where is my parcel", "12345678901234567890"),
]


def joined(delimiter, end=""):
    return "".join(delimiter.join(row) + end + "\n" for row in RIGHT)


FORMS = {
    "clean": CLEAN,
    **{
        name: CLEAN.encode(name)
        for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
    },
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "semicolons": joined(";"),
    "tabs": joined("\t"),
    "bars": joined("|"),
    "sep line": "sep=^\n" + joined("^"),
    "trailing delimiter": joined(";", ";"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "spaced": "".join(", ".join(f'"{cell}"' for cell in row) + "\n" for row in RIGHT),
    "title": "Tickets\n" + CLEAN,
    "padded title": "Tickets,,\n,,\n" + CLEAN,
    "title with a comma": "Tickets, May 2024\n\n" + CLEAN,
    "title with a comma over semicolons": "Tickets, May 2024\n" + joined(";"),
    "comments": "# Exported: 2024-05-01\n# Source: shop\n" + CLEAN,
    "details": "Exported,2024-05-01\nSource,shop\n\n" + CLEAN,
    "group names": "Details,,Values\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\n8", "\n\n  \n,,\n8") + ",,\n\n",
    "joined files": CLEAN.replace("\n8", "\n\ufeffid,text,amount\n8"),
    "spaces in names": CLEAN.replace("id,text,", " id,text ,"),
    "all at once": ("Tickets;;\n\n" + joined(";")).replace("\n", "\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("form", FORMS)
def test_saved_forms_read_like_the_clean_file(tmp_path, form):
    assert cells(saved(tmp_path, FORMS[form])) == RIGHT


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("text\nHello, world\nBye, now\n", [("text",), ("Hello, world",), ("Bye, now",)]),
        ("text\nIt cost 1,000\nno\nyes\n", [("text",), ("It cost 1,000",), ("no",), ("yes",)]),
        ('text\n"a, b"\n""\nc\n', [("text",), ("a, b",), ("",), ("c",)]),
        ("a;b\nx;1,5\ny;2,5\n", [("a", "b"), ("x", "1,5"), ("y", "2,5")]),
        ("a;net,EUR\nx;1,5\ny,z;2,5\n", [("a", "net,EUR"), ("x", "1,5"), ("y,z", "2,5")]),
        ("Name, first;n\nLee, Ann;1\n", [("Name, first", "n"), ("Lee, Ann", "1")]),
        ('"id";"lat,lon"\n1;"52.5,13.4"\n', [("id", "lat,lon"), ("1", "52.5,13.4")]),
        ("id\tlat,lon\n1\t52.5,13.4\n", [("id", "lat,lon"), ("1", "52.5,13.4")]),
        ("Stock\nid, n\nx,1\ny,2\n", [("id", "n"), ("x", "1"), ("y", "2")]),
        ("a,b\nx;y;z,1\nu;v;w,2\n", [("a", "b"), ("x;y;z", "1"), ("u;v;w", "2")]),
        (",text\n0,hi\n1,yo\n", [("column_1", "text"), ("0", "hi"), ("1", "yo")]),
        ("a,a,,a_2\nw,x,y,z\n", [("a", "a_3", "column_3", "a_2"), ("w", "x", "y", "z")]),
        ("a,b,c\nx\ny,z,w\n", [("a", "b", "c"), ("x", "", ""), ("y", "z", "w")]),
        ("a,b\n\nx,y\n", [("a", "b"), ("x", "y")]),
        ("a,b\n", [("a", "b")]),
        ("a\n\ufeff\nx\n", [("a",), ("\ufeff",), ("x",)]),
        ("Sample,,\ntext,a,b\nx,,\ny,,\n", [("text", "a", "b"), ("x", "", ""), ("y", "", "")]),
        ("#,text\n1,hi\n", [("#", "text"), ("1", "hi")]),
        ("land,2019,2020\nNL,1,2\n", [("land", "2019", "2020"), ("NL", "1", "2")]),
        ("text,spam\nbuy it now,spam\n", [("text", "spam"), ("buy it now", "spam")]),
        ('a,b\nx\0y,5" nail\n', [("a", "b"), ("x\0y", '5" nail')]),
        ('a\tb\nx\t"Hi" she said\ny\t"open\n', [("a", "b"), ("x", '"Hi" she said'), ("y", '"open')]),
        (
            'a,b\nx,"Box said \\"fragile\\", came crushed"\n',
            [("a", "b"), ("x", 'Box said "fragile", came crushed')],
        ),
        ('a,b\nx,"5\\", C:\\temp\\\\"\n', [("a", "b"), ("x", '5", C:\\temp\\')]),
        ('a,b\nx,"\\"O\\\'Hara\\"\\\nsaid"\n', [("a", "b"), ("x", '"O\'Hara"\nsaid')]),
        ('a\tb\nx\t"say \\"hi\\""\n', [("a", "b"), ("x", 'say "hi"')]),
        ('a,b\n"C:\\temp\\","\\\\host"\n', [("a", "b"), ("C:\\temp\\", "\\\\host")]),
        ('a\tb\nx\t"two\nlines"\n', [("a", "b"), ("x", "two\nlines")]),
    ],
)
def test_awkward_files(tmp_path, content, expected):
    assert cells(saved(tmp_path, content)) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\nx,y\nx,hello, world\n", r"line 3: 3 cells, but the table has 2 columns"),
        ("a;b\nx;1,5\ny;2,5\nz;3,5\nv;w;4,5\nu;t;5,5\n", r"line 5: 3 cells"),
        ("a,b\nx,hello, world\ny,bye, now\n", r"line 2: 3 cells"),
        ('a,b\nx,y\nx,"open\nz,w\n', r"line 3: a quote opens a cell and is never closed.*quotes=False"),
        ('a,b\nx,"open\nz,"next"\n', r"line 2: .*closing quote, on line 3"),
        ('a\tb\nx\t"open\ny\tz\nw\tclose"\n', r"line 2: a quote joins several lines"),
        ('a,b\nx,"say \\"hi\\""\nu,v\nx,y,z\n', r"line 4: 3 cells"),
        ('a,b\nx,"say "hi", then go"\n', r"double any inside the cell\.$"),
        ("a,b;c\nx,y;z\n", r"splits evenly.*delimiter="),
        (
            "ham\tsee you at noon\nspam\twin a prize now\nham\tok then\n",
            r"line 1 looks like data.*header=False",
        ),
        ("1,where is my card\n2,it has not come\n", r"line 1 looks like data"),
        ("a,b\né,x\n".encode() + b"x,y\n" * 300_000 + b"\xff,z\n", r"line 300003: a byte is not valid UTF-8"),
        (b"a,b\nx,y\n\x81,z\n", r"line 3: a byte is not valid"),
        (
            ("a,b\n" + "x,y\n" * 300).encode("utf-16") + b"\x00\xd8a\x00",
            r"line 302: a byte is not valid UTF-16",
        ),
        ("a,b\nx,y\n".encode("utf-16") + b"\x00\xd8a\x00", "encoding="),
        ("a\nЯ\n".encode("utf-16-le"), r"encoding="),
        ("a,b\nx,Привет всем\n".encode("cp1251"), r"line 2: .*encoding="),
        ("a,b\nx,荷物はどこですか\n".encode("shift_jis"), r"line 2: .*encoding="),
        ("a,b\nx," + "y" * 16_000_001, r"line 2: over 16,000,000 characters"),
        ("```csv\na,b\nx,y\n```\n", "code fence"),
        (b"\xd0\xcf\x11\xe0" + bytes(20), r"old \.xls"),
        (bytes(range(256)) * 4, "not a text file"),
        ("", "is empty"),
        ("\n,,\n", "is empty"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_broken_files_name_the_cause_on_opening(tmp_path, content, message):
    with pytest.raises(TableError, match=message) as caught:
        open_table(saved(tmp_path, content))
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (FORMS["title"], "skipped 1 line above it ('Tickets')"),
        (FORMS["cp1252"], "Windows-1252"),
        (FORMS["empty rows"], "Skipped 3 empty lines"),
        ("a,b,c\nu,v,w\nx,y\n", "too few cells, first at line 3"),
        ("a,a\nx,y\n", "column 2 is called 'a_2'"),
        ("a,b\nx\0,y\n", "NUL"),
        ("a,b\n,kg\nx,1\ny,2\n", "line 2 looks like units"),
        ("a,b\nx,y\na,b\n", "Skipped 1 line in t.csv that only repeated the column names"),
        ("a,b\nx,1\nTotal,1\n", "line 3 looks like a total"),
        ("where is my card\nit has not come\n", "header=False"),
    ],
)
def test_assumptions_are_noted(tmp_path, content, note):
    assert note in " ".join(open_table(saved(tmp_path, content)).notes)


def test_units_and_a_total_are_marked(tmp_path):
    table = open_table(saved(tmp_path, "a,b\n,kg\nx,1\ny,2\nTotal,3\n"))
    assert table.asides == dict(zip((2, 5), table.notes, strict=True))


def test_a_clean_file_has_no_notes(tmp_path):
    assert open_table(saved(tmp_path, CLEAN)).notes == ()


def test_options_settle_ambiguous_files(tmp_path):
    assert cells(saved(tmp_path, "a,b;c\nx,y;z\n"), delimiter=";") == [("a,b", "c"), ("x,y", "z")]
    assert cells(saved(tmp_path, "a\nПривет\n".encode("cp1251")), encoding="cp1251")[1] == ("Привет",)
    assert cells(saved(tmp_path, '"odd,title\nx,y\na,b\nu,v\n'), header_row=3) == [("a", "b"), ("u", "v")]
    assert cells(saved(tmp_path, "1,2\n3,4\n"), header_row=1) == [("1", "2"), ("3", "4")]
    swallowed = saved(tmp_path, 'a\tb\nx\t"open\ny\tclose"\n')
    assert cells(swallowed, quotes=False)[1:] == [("x", '"open'), ("y", 'close"')]
    assert cells(swallowed, quotes=True)[1:] == [("x", "open\ny\tclose")]


def test_no_header(tmp_path):
    path = saved(tmp_path, 'ham\tok, "fine"\nspam\twin, now\n', "t.tsv")
    assert cells(path, header=False) == [
        ("column_1", "column_2"),
        ("ham", 'ok, "fine"'),
        ("spam", "win, now"),
    ]
    path = saved(tmp_path, "Hi, there\nno comma\nnor here\n", "t.txt")
    assert cells(path, header=False)[1:] == [("Hi, there",), ("no comma",), ("nor here",)]
    assert cells(saved(tmp_path, "39, clerk\n50, cook\n"), header=False)[1] == ("39", "clerk")


@pytest.mark.parametrize(
    "options",
    [{"delimiter": ";;"}, {"encoding": "nope"}, {"header_row": 0}, {"header_row": 9}, {"sheet": "x"}],
)
def test_bad_options(tmp_path, options):
    with pytest.raises(TableError):
        open_table(saved(tmp_path, CLEAN), ReadOptions(**options))


def test_rows_carry_the_line_on_which_they_start(tmp_path):
    table = open_table(saved(tmp_path, 'sep=,\nTitle\na,b\nx,"two\r\nlines"\n\ny,z\n'))
    assert [(row.number, row.cells[1]) for row in table.rows()] == [(4, "two\r\nlines"), (7, "z")]


def test_a_limit_stops_before_a_later_fault(tmp_path):
    table = open_table(saved(tmp_path, "a,b\n" + "x,y\n" * 400 + 'x,"open\n'), limit=2)
    assert table.count == len(list(table.rows())) == 2


def test_a_huge_cell_is_whole(tmp_path):
    assert cells(saved(tmp_path, "a,b\nx," + "y" * 500_000))[1][1] == "y" * 500_000


def test_a_changed_file_is_noticed(tmp_path):
    table = open_table(saved(tmp_path, CLEAN))
    saved(tmp_path, CLEAN + "9,more,1\n")
    with pytest.raises(TableError, match="changed while"):
        list(table.rows())


@pytest.mark.parametrize(
    ("name", "line"),
    [("t.csv", "x," + "y" * 2000), ("t.jsonl", f'{{"a": "{"y" * 2000}"}}')],
    ids=["csv", "jsonl"],
)
def test_memory_stays_below_the_size_of_the_file(tmp_path, name, line):
    path = saved(tmp_path, ("a,b\n" if name == "t.csv" else "") + (line + "\n") * 6000, name)
    tracemalloc.start()
    try:
        assert sum(1 for _ in open_table(path).rows()) == 6000
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 2
    finally:
        tracemalloc.stop()


TEXT = st.text(',;\t|"\r\n é1a', max_size=8)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.tuples(TEXT, TEXT), max_size=6), st.sampled_from(",;\t|"))
def test_whatever_the_csv_module_writes_is_read_back(tmp_path_factory, pairs, delimiter):
    rows = [("id", "one", "two"), *((str(i), *pair) for i, pair in enumerate(pairs))]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    assert cells(saved(tmp_path_factory.getbasetemp(), text.getvalue()), quotes=True) == rows
