"""Finding and converting numbers, dates and times. No model runs here."""

import random
from datetime import date, timedelta

import pytest
from babel.dates import format_date
from babel.numbers import format_currency

from sayso.extract.mentions.dates import find_dates
from sayso.extract.mentions.numbers import find_numbers
from sayso.extract.mentions.phrases import with_phrases
from sayso.extract.mentions.times import find_moments, find_times

LOCALES = ["en_GB", "en_US", "de_DE", "de_CH", "fr_FR", "es_ES", "it_IT", "pt_PT", "nl_NL", "pl_PL", "sv_SE"]


def likeliest(mentions, text):
    return {text[slice(*m.span)]: max(m.values, key=m.values.get, default=m.lacks) for m in mentions}


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("Total: $1,219.00.", {"$1,219.00": 1219}),
        ("1.234,56 EUR", {"1.234,56": 1234.56}),
        ("48,500 pounds", {"48,500": 48500}),
        ("$1,204,300.75", {"$1,204,300.75": 1204300.75}),
        ("1.240 € and 18,50 €", {"1.240": 1240, "18,50": 18.5}),
        ("It weighs 1.240 and costs 18.50", {"1.240": 1.24, "18.50": 18.5}),
        ("€75k-€92k", {"€75k": 75000, "€92k": 92000}),
        ("$5m for a 5m wall", {"$5m": 5_000_000, "5": 5}),
        ("2,5 Mio. € und 3 Millionen", {"2,5 Mio": 2_500_000, "3 Millionen": 3_000_000}),
        ("Rounding -RM 0.02, or \u22127", {"-RM 0.02": -0.02, "\u22127": -7}),
        ("Refund  (1,200.00) for a lamp ($39.90)", {"(1,200.00)": -1200, "$39.90": 39.9}),
        ("Discount $-5.00", {"-5.00": -5}),
        ("5€-9€, 6 €-8 €", {"5": 5, "9": 9, "6": 6, "8": 8}),
        ("45 mn for £2mn", {"45": 45, "£2mn": 2_000_000}),
        ("3-5 days, A-7", {"3": 3, "5": 5, "7": 7}),
        ("12345678901234567891", {"12345678901234567891": 12345678901234567891}),
        ("twenty-two of the two hundred", {"twenty-two": 22, "two hundred": 200}),
        ("Ich habe zweiundzwanzig und nicht mehr", {"zweiundzwanzig": 22}),
        ("Total due", {}),
        ("9" * 5000, {}),
    ],
)
def test_numbers(text, found):
    assert likeliest(with_phrases(text, find_numbers(text)), text) == found


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("Minus 5, then it was negative three", [-5, -3]),
        ("a cold minus 2.5°C, or 5 degrees below zero", [-2.5, -5]),
        ("10 minus 5, plus or minus 2; tested negative 3 times", [10, 5, 2, 3]),
        ("the price minus £5", [-5, 5]),
        ("1/2, 1 1/2, 2-3/4 inch, 2½, ¾, -1 1/2, -1/4", [0.5, 1.5, 2.75, 2.5, 0.75, -1.5, -0.25]),
        ("1/2/2025, 24/7", [1, 2, 2025, 24, 7]),
        ("Page 1/2, rated 4/5", [1, 2, 4, 5]),
        ("4/5 of them; between 1/2 and 3/4; 5.00 1/2 chicken", [0.8, 0.5, 0.75, 5, 0.5]),
        ("two and a half of them; we had 6 and half of them broke", [2.5, 6, 0.5]),
        ("due 3/4", [3, 0.75, 4]),
        ("two and a half, 3 and a quarter, minus two-and-a-half degrees", [2.5, 3.25, -2.5]),
        ("half a kilo, two thirds, three quarters of it", [0.5, 2 / 3, 0.75]),
        ("an hour and a half, two days and a half", [1.5, 2.5]),
        ("2 cakes and a half pint", [2, 0.5]),
        ("a third try by two fifth graders in the second half", [1 / 3, 3, 2, 5, 2]),
        ("a dozen, 2 dozen, half a dozen, a dozen and a half", [12, 24, 6, 18]),
        ("3 hundred, 3 hundred and fifty, 3 hundred thousand, 5 lakh", [300, 350, 300_000, 500_000]),
        ("2 thousand five hundred; 2 million 500 thousand", [2500, 2_500_000]),
        ("3.5 million, three point five million, 3 1/2 million, three and a half million", [3_500_000] * 4),
        ("$3 million two years ago", [3_000_000]),
        ("a quarter of a million, a million and a half", [250_000, 1_500_000]),
        ("In 2020 a million came, in 2021 half of them", [2020, 1_000_000, 2021, 0.5]),
        ("Flat 3/4, passed: 15/16, Q3 1/4", [3, 0.75, 4, 15, 15 / 16, 16, 3, 1, 0.25, 4]),
        ("one half-day; one third of it; one third", [1, 0.5, 1 / 3, 1 / 3]),
        ("I have 2 and a third is coming", [2, 1 / 3, 3]),
        ("$0.80 a dozen, 0.25 of a million, $0.50 million", [0.8, 12, 250_000, 500_000]),
        ("It was negative 2 days ago.\nMinus $20 discount", [-2, 2, -20, 20]),
        ("hundreds, a few thousand, 2 millions", [None, None, 2_000_000]),
    ],
)
def test_a_number_of_several_parts_is_read_whole(text, values):
    found = with_phrases(text, find_numbers(text))
    assert [max(each.values, key=each.values.get, default=None) for each in found] == values


@pytest.mark.parametrize("locale", LOCALES)
def test_what_babel_writes_is_read_back(locale):
    rng = random.Random(locale)
    for _ in range(8):
        amount, day = rng.randrange(10**9) / 100, date(2001, 1, 1) + timedelta(rng.randrange(10_000))
        text = f"A: {format_currency(amount, 'EUR', locale=locale)}; B"
        assert any(mention.values == {amount: 1} for mention in find_numbers(text)), text
        for width in ("short", "medium", "long", "full"):
            text = f"A: {format_date(day, width, locale)}; B"
            said = "month first" if locale == "en_US" else "day first"
            assert [mention.values for mention in find_dates(text, [said])] == [{day.isoformat(): 1}], text


@pytest.mark.parametrize(
    ("text", "said", "values"),
    [
        ("DATE: 25/12/2018", "", {"2018-12-25": 1}),
        ("3 March 2025", "month first", {"2025-03-03": 1}),
        ("05MAR18", "", {"2018-03-05": 1}),
        ("03/04/2025", "As MM/DD/YYYY", {"2025-03-04": 1}),
        ("03/04/2025, 12/31/2024", "Day first", {"2025-04-03": 1}),
        ("03/04/2025, 12/31/2024", "", {"2025-03-04": 1}),
        ("03/04/2025, 31/12/2024", "As YYYY-MM-DD", {"2025-04-03": 1}),
        ("03.04.2025", "", {"2025-04-03": 1}),
        ("03/04/2025, merci pour le colis", "", {"2025-04-03": 1}),
        ("03/04/2025", "", {"2025-04-03": 0.55, "2025-03-04": 0.45}),
        ("On 3 May 12 people came", "", {}),
        ("March 2025", "", {}),
        ("3 March: 2000 units to 1950 Main Street, for € 1999", "", {}),
    ],
)
def test_the_order_and_the_year_come_only_from_the_description_and_the_text(text, said, values):
    assert find_dates(text, [said])[0].values == values


@pytest.mark.parametrize(
    ("text", "years"),
    [
        ("See you on 13 March. Acme, since 1987.", []),
        ("On 13 March, as in 2025 we agreed", []),
        ("She was born on 4 March 1980. She comes on 13 March.", []),
        ("Date of birth: 4 March 1980\nVisit: 13 March", []),
        ("Date: 5 March 2025\nIs Monday 13 March free?", []),
        ("From 13 March to 5 April 2025", [2025]),
        ("Issued 20 December 2024, due on 13 March", [2025]),
        ("Date: 5 March 2025 10:00\nBorn 4 March 1980.\nIs 13 March free?", [2025]),
        ("Oslo\r\n20 December 2024\r\n\r\nWe come on 13 March.", [2025]),
        ("We signed on 5 March 2025. Is Thursday 13 March free?", [2025]),
        ("Date: 10 September 2025\nIt is on 13 March.", [2025, 2026]),
    ],
)
def test_a_day_takes_a_year_only_from_a_date_that_it_is_tied_to(text, years):
    (day,) = [each for each in find_dates(text, []) if text[slice(*each.span)] == "13 March"]
    assert (list(day.values), day.lacks) == ([f"{year}-03-13" for year in years], "" if years else "year")


def test_times():
    text = "9:00-17:00, 14h30, 14.30 Uhr, 3pm, noon, 10:00 CET"
    assert list(likeliest(find_times(text), text).values()) == [
        *("09:00:00", "17:00:00", "14:30:00", "14:30:00", "15:00:00", "12:00:00", "10:00:00+01:00")
    ]


@pytest.mark.parametrize(
    ("text", "times"),
    [
        ("Open 9am-5pm", ["09:00:00", "17:00:00"]),
        ("9 a.m.\u20135 p.m.", ["09:00:00", "17:00:00"]),
        ("9:00-5:30pm", ["09:00:00", "17:30:00"]),
        ("2:00 - 4:00 PM", ["14:00:00", "16:00:00"]),
        ("11-1pm, or from 10 to 2am", ["11:00:00", "13:00:00", "22:00:00", "02:00:00"]),
        ("On May 3 - 4pm", ["16:00:00"]),
        ("10:30-11", ["10:30:00"]),
        ("7:30 in the evening", ["19:30:00"]),
        ("2am tonight, 1:30 a.m. tonight, 1:00 tonight", ["02:00:00", "01:30:00", "01:00:00"]),
        ("9:30 to 9pm, 9 to 9pm", ["09:30:00", "21:00:00", "09:00:00", "21:00:00"]),
        ("May 3 to 4pm, for 2 and 7pm", ["16:00:00", "19:00:00"]),
        ("3 May 2 to 4pm, Monday 2-4pm, between 2 and 4pm", ["14:00:00", "16:00:00"] * 3),
        ("09:00:00-17:00:00, 9:00 AM -05:00 PM", ["09:00:00", "17:00:00"] * 2),
        ("2025-03-04 10:30-05, 10:30 AM -05:00", ["10:30:00-05:00"] * 2),
        ("T14:30-05:00, 14:30 -0500, 14:30:00-05:00, 14:30 GMT-5", ["14:30:00-05:00"] * 4),
    ],
)
def test_a_range_has_two_times_and_no_zone(text, times):
    assert [value for mention in find_times(text) for value in mention.values] == times


@pytest.mark.parametrize("days", ["3-5 April 2025", "April 3-5, 2025", "3 to 5 April", "April 3rd to 5th"])
def test_a_range_has_both_of_its_days(days):
    found = find_dates(f"Date: 1 March 2025\nWe stay {days}.", [])
    assert [mention.values for mention in found[1:]] == [{"2025-04-03": 1}, {"2025-04-05": 1}]


@pytest.mark.parametrize("days", ["March 3 - 15 April", "March 3 - 15% off"])
def test_a_number_that_belongs_to_what_follows_ends_no_range(days):
    assert not any("2025-03-15" in each.values for each in find_dates(f"Date: 1 March 2025\n{days}", []))


def test_a_date_takes_the_time_beside_it():
    text = "2025-03-04T10:30:00Z, then 5 May 2025 at 3pm, and after all that 1 June 2025"
    assert likeliest(find_moments(text, []), text) == {
        "2025-03-04T10:30:00Z": "2025-03-04T10:30:00+00:00",
        "5 May 2025 at 3pm": "2025-05-05T15:00:00",
        "1 June 2025": "time of day",
    }
