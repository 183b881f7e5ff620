import random
import sqlite3
from contextlib import closing
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import pytest
from babel.dates import format_date
from babel.numbers import format_currency, format_percent

from sayso.tables import TableError, load_sqlite
from sayso.tables.column_types import amounts, choice, readings
from tests.tables.files import saved, workbook


@pytest.fixture
def typed(tmp_path):
    """A column's stored values, and the notes."""

    def typed(cells, name="v", delimiter=",", **settings):
        if all(isinstance(cell, str) for cell in cells):
            rows = "".join(f'x{delimiter}"{cell}"\n' for cell in cells)
            source = saved(tmp_path, f"k{delimiter}{name}\n{rows}", "t.tsv" if delimiter == "\t" else "t.csv")
        else:
            source = workbook(tmp_path, {"t": [["k", name], *(["x", cell] for cell in cells)]})
        notes = load_sqlite(source, tmp_path / "db", overwrite=True, **settings)
        with closing(sqlite3.connect(tmp_path / "db")) as database:
            return [value for (value,) in database.execute(f'SELECT "{name}" FROM t')], " ".join(notes)

    return typed


@pytest.mark.parametrize(
    ("cells", "stored", "note"),
    [
        ("1|-20|", [1, -20, None], ""),
        ("1|2.50|1e-3", [1.0, 2.5, 0.001], ""),
        ("1.234|2.567", [1.234, 2.567], ""),
        ("9223372036854775807", [2**63 - 1], ""),
        ("0.10000000000000001|2", [0.1, 2.0], "rounded"),
        ("1|n/a|#N/A|2", [1, None, None, 2], "'n/a', '#N/A' for missing"),
        ("1,234.5|12", [1234.5, 12.0], "thousands commas"),
        ("1,200|950", [1200, 950], "thousands commas"),
        ("-|1,019.99|2,250.00", [None, 1019.99, 2250.0], "thousands commas"),
        ("$1,234.50|$19.99|250 USD|$ -", [1234.5, 19.99, 250.0, 0.0], "in $"),
        ("1.234,50 €|19,99 €|EUR 250,00|12,- €", [1234.5, 19.99, 250.0, 12.0], "decimal commas"),
        ("1.200 €|950 €", [1200, 950], "If wrong, pass decimal="),
        (
            "(1,234.50)|1,234.50-|\u22125|-$3|$-3|($3)|+2",
            [-1234.5, -1234.5, -5.0, -3.0, -3.0, -3.0, 2.0],
            "-5",
        ),
        ("1 234,5|1\u202f000", [1234.5, 1000.0], "thousands marks"),
        ("CHF 1'234.50|Fr. 1\u2019000.\u2013", [1234.5, 1000.0], "in CHF"),
        ("₹12,34,567|₹950", [1234567, 950], "in ₹"),
        ("Rs.500|Rs. 1,200.50", [500.0, 1200.5], "numbers in"),
        ("$1.2M|$350K|$900", [1200000.0, 350000.0, 900.0], "in $"),
        ("1,234.50|1.234,50", [1234.5, 1234.5], "decimal commas"),
        ("1.5k|2k|900", [1500.0, 2000.0, 900.0], ""),
        ("Jan-24|Dec-23", ["2024-01-01", "2023-12-01"], "first day"),
        ("31-01-24|15-02-24", ["2024-01-31", "2024-02-15"], "day first"),
        ("Jan 24|Feb 12", None, ""),
        ("9%|12 %|150%|0", [9, 12, 150, 0], "9% is 9"),
        ("12 kg|9 kg", [12, 9], "in kg"),
        ("Yes|no|TRUE|", [1, 0, 1, None], "1 for yes"),
        ("2024-01-02", ["2024-01-02"], ""),
        ("31.01.2024|01.12.2024|15.02.2025", ["2024-01-31", "2024-12-01", "2025-02-15"], "day first"),
        ("01.02.2024", ["2024-02-01"], "If wrong, pass date_order="),
        ("1/2/24|1/13/99", ["2024-01-02", "1999-01-13"], "month first"),
        ("3rd March 2024|Tue, Mar 5, 2024|7-Mar-24|8. März 2024", [f"2024-03-0{n}" for n in "3578"], "dates"),
        ("Jan 2024|February 2023", ["2024-01-01", "2023-02-01"], "first day"),
        ("1/31/2024 12:05 AM|2/1/2024", ["2024-01-31 00:05:00", "2024-02-01 00:00:00"], "dates"),
        (
            "2024-01-02T23:30:00-05:00|2024-01-03T01:00Z",
            ["2024-01-03 04:30:00", "2024-01-03 01:00:00"],
            "UTC",
        ),
        ("2024-01-02 00:00:00", ["2024-01-02"], ""),
        ("1:30:00|26:00|-0:15|1 day, 2:00:00|-1 day, 23:00:00", [1.5, 26.0, -0.25, 26.0, -1.0], "hours"),
        ("1h 30m|45 min|2 days and 3 hours|PT2H15M|1h30", [1.5, 0.75, 51.0, 2.25, 1.5], "hours"),
        ("90 min|5 minutes", [90.0, 5.0], "in minutes"),
        ("9:30 AM|1 pm", ["09:30:00", "13:00:00"], "times of day"),
        ("billing|Billing|billing |tech", ["billing"] * 3 + ["tech"], "count as one"),
        ("billing|Billing|billing ", ["billing"] * 3, "count as one"),
        ("billing|tech|sales|Billing|login", ["billing", "tech", "sales", "billing", "login"], "as one"),
        ("Q1 2024|Q4'23|2022 Q3|2Q21", ["2024-Q1", "2023-Q4", "2022-Q3", "2021-Q2"], "like '2024-Q1'"),
        ("H2 FY23|H1 FY24", ["FY2023-H2", "FY2024-H1"], "like 'FY2024-H1'"),
        ("Q123|Q456", None, ""),
        ("3 months|12 months|1 month", [3.0, 12.0, 1.0], "in months"),
        ("6 mo|1 year|2 years 3 months", [6.0, 12.0, 27.0], "in months"),
        ("2 weeks|1 year", [14.0, 365.2425], "a month is 30.44"),
        ("6m|1y", None, "may be minutes"),
        ("1 star|10 stars|2.5 stars", [1.0, 10.0, 2.5], "in star(s)"),
        ("1 high|2 medium|3 low", None, ""),
        ("3 mai|12 mai", None, ""),
        ("1,234.56 CR|20.00CR", [1234.56, 20.0], "in CR"),
        ("$1,234.56 CR|$20.00 DR", None, "'_USD_CR', '_USD_DR'"),
        ("1,234.56 CR|20.00", None, "'_CR', '_other'"),
        (
            "31/01/2024 14.30|1.2.2024 klo 9.05.10",
            ["2024-01-31 14:30:00", "2024-02-01 09:05:10"],
            "day first",
        ),
        ("4.0|4.00|3.5", [4.0, 4.0, 3.5], ""),
        ("007|12", None, ""),
        ("+4420|12E3", None, ""),
        ("+442071234567|+4930123456", None, "codes"),
        ("555 123 456|555 987 654", None, "codes"),
        ("1.10|1.1|1.20", None, "versions"),
        ("1.2.10|1.10.12|2.1.11", None, ""),
        ("R100|R200", None, ""),
        ("1990s|2000s", None, ""),
        ("12A|14D", None, ""),
        ("aB3x|Ab3X|AB3X|ab3x", None, ""),
        ("NA|DE|None", None, ""),
        ("N|N", None, ""),
        ("1,2", None, "lists"),
        ("9%|0.12", None, "mixes percentages"),
        ("1|pending|2", None, "'pending' (line 3), which is not a number"),
        ("9223372036854775808", None, "more digits"),
        ("9007199254740993|0.5", None, "more digits"),
    ],
)
def test_a_column_is_stored_as_its_values(typed, cells, stored, note):
    values, notes = typed(cells.split("|"))
    assert repr(values) == repr(stored or cells.split("|"))
    assert note in notes if note else not notes


@pytest.mark.parametrize(
    ("name", "cells", "stored"),
    [
        ("Zip Code", "10001|90210", None),
        ("phone_number", "5551234567", None),
        ("appVersion", "1.9|1.10", None),
        ("user_id", "ab|AB|ab|ab", None),
        ("release", "1.9|1.10|2", None),
        ("release", "31.01.2024", ["2024-01-31"]),
        ("version", "9|10", [9, 10]),
        ("mobile", "1,200|950", [1200, 950]),
        ("mobile", "1200|1950", [1200, 1950]),
        ("gpa", "3.5|3.50", [3.5, 3.5]),
        ("time to resolve", "01:30:00", [1.5]),
        ("check in", "9:30", ["09:30:00"]),
        ("phone sales", "12|9", [12, 9]),
        ("price", "1.10|1.1", [1.1, 1.1]),
        ("order_date", "20240131", ["2024-01-31"]),
        ("order", "20240131", [20240131]),
        ("start", "9:30|14:00", ["09:30:00", "14:00:00"]),
        ("time spent", "09:30|14:00", [9.5, 14.0]),
        ("lap", "3:45|1:00:00", [3.75, 60.0]),
    ],
)
def test_the_name_settles_what_cells_cannot(typed, name, cells, stored):
    assert typed(cells.split("|"), name)[0] == (stored or cells.split("|"))


def test_a_cell_in_the_other_style_keeps_its_value(typed):
    assert typed(["1.200.200", "12.5"], decimal="comma")[0] == [1200200, 12.5]
    assert typed(["1.200.200", "3" + "0" * 30 + ".290"], decimal="comma")[0] == [1200200, 3e30]


def test_semicolons(typed):
    assert typed(["1.234,5", "1.000", "2"], delimiter=";")[0] == [1234.5, 1000, 2]
    assert typed(["1.5", "1.234"], delimiter=";") == ([1.5, 1.234], "")


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_an_ambiguous_number_names_both_readings_and_the_setting(typed, tmp_path, delimiter):
    cells = ["1.200", "950", "12.500"]
    with pytest.raises(TableError, match=r"'1.200' \(line 2\) may be 1.2 or 1200. Pass decimal='point'"):
        typed(cells, delimiter=delimiter)
    assert not (tmp_path / "db").exists()
    assert typed(cells, delimiter=delimiter, decimal="comma")[0] == [1200, 950, 12500]
    assert typed(cells, delimiter=delimiter, decimal=".")[0] == [1.2, 950, 12.5]


def test_an_ambiguous_date_names_both_readings_and_the_setting(typed):
    with pytest.raises(TableError, match=r"2024-02-01 or 2024-01-02\. Pass date_order='dmy'"):
        typed(["01/02/2024"])
    with pytest.raises(TableError, match="2031-01-24 or 2024-01-31"):
        typed(["24-01-31", "24-02-15"])
    with pytest.raises(TableError, match="ambiguous"):
        typed(["13/01/2024", "01/13/2024", "01/02/2024"])
    with pytest.raises(TableError, match="date_order= cannot be 'us'"):
        typed(["01/02/2024"], date_order="us")
    for order, day in {"dmy": "2003-02-01", "mdy": "2003-01-02", "ymd": "2001-02-03"}.items():
        assert typed(["01/02/03"], date_order=order)[0] == [day]


def test_an_ambiguous_column_follows_the_others(tmp_path):
    source = saved(tmp_path, "a\tb\tc\td\n1.200\t19,99\t01/02/2024\t01/31/2024\n", "t.tsv")
    load_sqlite(source, tmp_path / "db")
    with closing(sqlite3.connect(tmp_path / "db")) as database:
        assert database.execute("SELECT a, c FROM t").fetchall() == [(1200, "2024-01-02")]


def test_a_workbook_is_read_as_it_shows(typed):
    spans = [timedelta(hours=hours) for hours in (9.5, 26, 112.25, 8)]
    assert typed([(span, "[h]:mm") for span in spans])[0] == [9.5, 26, 112.25, 8]
    assert typed([(0.07, "0%"), (1.5, "0.0%"), "12%", (3, '0"%"')])[0] == [7, 150, 12, 3]
    assert typed([(time(9, 30), "h:mm")])[0] == ["09:30:00"]
    assert typed([(date(2024, 1, 2), "d/m/y"), "31/01/2024"])[0] == ["2024-01-02", "2024-01-31"]
    assert typed([1.234, "1.234,50"])[0] == [1.234, 1234.5]
    assert "mixes '$', '€'" in typed([(5, '"$"#,##0.00'), (7, "#,##0.00 [$€-407]")])[1]


def test_the_fast_path_for_plain_numbers_reads_as_the_general_one():
    rng = random.Random(0)
    cells = ["".join(rng.choices("0019.", k=rng.randint(1, 17))) for _ in range(3000)]
    taken = {cell: reading for cell in cells if (reading := amounts._read_plain(cell))}
    assert len(taken) > 300
    assert taken == {cell: amounts._read_formatted(cell) for cell in taken}


@pytest.mark.parametrize("last", ["7", "12.5", "0.0", "$3.50", "1,5", "2.500", "n/a", "pending"])
@pytest.mark.parametrize("forms", [["{}"], ["{}", "{}.25"], ["-{}", "-{}.0123456789012345"]])
def test_a_long_column_is_stored_the_same_without_the_fast_paths(typed, monkeypatch, forms, last):
    rng = random.Random(0)
    cells = [*(rng.choice(forms).format(rng.randrange(10, 200)) for _ in range(150)), last]
    fast = typed(cells, decimal="point")
    for module in (amounts, choice):
        monkeypatch.setattr(module, "plain_kind", lambda cell: None)
    monkeypatch.setattr(readings, "_REMEMBERED", 0)
    assert repr(typed(cells, decimal="point")) == repr(fast)


LOCALES = ["en_US", "de_DE", "fr_FR", "de_CH", "en_IN", "pt_BR", "nl_NL", "sv_SE", "pl_PL", "es_ES", "en_ZA"]


@pytest.mark.parametrize("locale", LOCALES)
def test_any_locales_amounts_percentages_and_dates_keep_their_values(typed, locale):
    rng = random.Random(locale)
    delimiter = rng.choice(",;\t")
    numbers = [Decimal(rng.randint(-(10**digits), 10**digits)) / 100 for digits in range(2, 12)]
    for currency in ("USD", "EUR", "GBP", "CHF", "INR", "BRL", "SEK", "PLN", "ZAR"):
        kind = rng.choice(["standard", "accounting"])
        cells = [format_currency(number, currency, locale=locale, format_type=kind) for number in numbers]
        assert typed(cells, delimiter=delimiter)[0] == list(map(float, numbers)), cells
    cells = [format_percent(n / 100, locale=locale, decimal_quantization=False) for n in numbers]
    assert typed(cells, delimiter=delimiter)[0] == list(map(float, numbers)), cells
    days = [date(2024, 1, 31), *(date(1980, 1, 1) + timedelta(rng.randrange(17000)) for _ in range(30))]
    for style in ("short", "medium", "long", "full"):
        cells = [format_date(day, style, locale) for day in days]
        assert typed(cells, delimiter=delimiter)[0] == list(map(str, days)), cells


@pytest.mark.parametrize(
    "style", ["%d/%m/%Y %H:%M:%S", "%m-%d-%y %I:%M:%S %p", "%c", "%d/%b/%Y:%H:%M:%S +0100", "%B %d, %Y at %X"]
)
def test_timestamps_keep_their_values(typed, style):
    rng = random.Random(style)
    moments = [datetime(1990, 1, 1) + timedelta(seconds=rng.randrange(10**9)) for _ in range(30)]
    assert typed([moment.strftime(style) for moment in moments])[0] == list(map(str, moments))


@pytest.mark.parametrize(
    "style", ["{}:{:02}", "{:02}:{:02}:00", "{}h {}m", "{} hours, {} minutes", "PT{}H{}M"]
)
@pytest.mark.parametrize("longest", [10, 200])
def test_durations_keep_their_values(typed, style, longest):
    rng = random.Random(style)
    spans = [(rng.randrange(longest), rng.randrange(60)) for _ in range(30)]
    assert typed([style.format(*span) for span in spans])[0] == pytest.approx([h + m / 60 for h, m in spans])
