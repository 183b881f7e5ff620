import json

import numpy as np
import pytest

import sayso
from sayso.extract import pointing
from sayso.extract.form import read_form
from tests.extract.reciting import obj, reciting

STRING, NUMBER, INTEGER = {"type": "string"}, {"type": "number"}, {"type": "integer"}
DATE = STRING | {"format": "date"}
NAMES = {"type": "array", "items": STRING, "description": "The names of the people"}
ITEMS = {"type": "array", "items": obj(name=STRING, quantity=INTEGER, price=NUMBER)}
RECEIPT = "CORNER DELI\n12 High St\n2 x Bagel 5.00\n1 x Orange juice 3.20\n3 x Espresso 7.50\nTOTAL 15.70\nCASH 20.00"


@pytest.fixture(scope="module")
def default_model():
    return sayso.load()


@pytest.mark.parametrize(
    ("state", "name", "schema", "value"),
    [
        ("DATE: 25/12/2018", "date", DATE, "2018-12-25"),
        ("The lamp that I ordered on 3 March 2025 came cracked.", "date", DATE, "2025-03-03"),
        ("2 chairs. Total: $1,219.00", "total", NUMBER, 1219),
        ("Rechnung 17, Gesamt 1.234,56 EUR", "amount", NUMBER, 1234.56),
        ("The 2019 car cost 48,500 pounds.", "price", NUMBER, 48500),
        ("We raised $1,204,300.75 from 40 donors.", "amount", NUMBER, 1204300.75),
        ("Bill to: Joanna Kowalski", "customer", STRING, "Joanna Kowalski"),
        (
            "Bill to: Joanna Kowalski",
            "customer",
            STRING | {"description": "Who is billed"},
            "Joanna Kowalski",
        ),
        ('Comment: I renamed "orders" to "sales".', "comment", STRING, 'I renamed "orders" to "sales".'),
        (
            "Invoice #31-20877 has the wrong address.",
            "invoice_number",
            {"type": ["string", "null"], "pattern": "^[0-9]{2}-[0-9]{5}$"},
            "31-20877",
        ),
        ("The printer is out of paper.", "people", NAMES, []),
        (
            RECEIPT,
            "items",
            ITEMS,
            [
                {"name": "Bagel", "quantity": 2, "price": 5},
                {"name": "Orange juice", "quantity": 1, "price": 3.2},
                {"name": "Espresso", "quantity": 3, "price": 7.5},
            ],
        ),
    ],
)
def test_the_default_model_points_and_code_converts(default_model, state, name, schema, value):
    assert default_model.extract(state, obj(**{name: schema})).values == {name: value}


def test_a_name_in_a_list_is_whole_after_a_shorter_one(default_model):
    people = NAMES | {"description": "The names of the people mentioned"}
    found = default_model.extract("Anna and Bob Meyer came to dinner.", obj(people=people))
    assert found.values == {"people": ["Anna", "Bob Meyer"]}


@pytest.mark.parametrize("alone", ["Bob Meyer", "Bob"])
def test_an_item_ends_where_it_would_with_none_before_it(tiny_folder, alone):
    wish = {'[{"n": "Anna"}, {"n": "Bob"}]': 0.9, f'[{{"n": "{alone}"}}]': 0.1}
    found = reciting(tiny_folder, {'"v":': wish}).extract(
        "Anna and Bob Meyer", obj(v={"type": "array", "items": obj(n=STRING)})
    )
    assert found.values == {"v": [{"n": "Anna"}, {"n": alone}]}


def test_drafts_save_passes_and_change_nothing(default_model, monkeypatch):
    state, schema = "Write to priya.nair@example.org about BX-10552.", obj(email=STRING, order_number=STRING)
    fast = default_model.extract(state, schema)
    monkeypatch.setattr(pointing, "DRAFT_TOKENS", 0)
    slow = default_model.extract(state, schema)
    assert fast.values == slow.values == {"email": "priya.nair@example.org", "order_number": "BX-10552"}
    assert fast["email"].probability == pytest.approx(slow["email"].probability, abs=0.01)
    assert fast.usage.forward_passes < slow.usage.forward_passes - 2


@pytest.mark.parametrize(
    ("state", "schema", "wish", "value", "probability"),
    [
        ("ann or bob", STRING, {'"ann"': 0.2, '"bob"': 0.6, '"zed"': 0.2}, "bob", 0.75),
        ("it was ANN LEE", STRING, {'"Ann Lee"': 1}, "ANN LEE", 1),
        ("apple or Apple", STRING, {'"Apple"': 1}, "Apple", 1),
        ("at 3 mill road,\r\nleeds", STRING, {'"3 mill road, leeds"': 1}, "3 mill road,\r\nleeds", 1),
        ("at 3 mill road\nleeds", STRING, {'"3 mill road, leeds"': 1}, "3 mill road\nleeds", 1),
        ('{"a": "x y", "b": 1}', STRING, {'"x y"': 1}, "x y", 1),
        ("in C:\\temp now", STRING, {json.dumps("C:\\temp"): 1}, "C:\\temp", 1),
        ("我在北京工作", STRING, {'"北京"': 1}, "北京", 1),
        ("9 or $1,219.00", NUMBER, {'"9"': 0.4, '"$1,219.00"': 0.3, '"1219"': 0.3}, 1219, 0.6),
        ("03/04/2025", DATE, {'"2025-03-04"': 1}, "2025-04-03", 0.55),
    ],
)
def test_a_value_is_the_likeliest_that_the_text_has(tiny_folder, state, schema, wish, value, probability):
    found = reciting(tiny_folder, {'"v":': wish}).extract(state, obj(v=schema))["v"]
    assert (found.value, found.probability) == (value, pytest.approx(probability, abs=1e-3))


def test_a_span_that_the_model_had_to_be_forced_to_end_loses(tiny_folder):
    model = reciting(tiny_folder, {'"v":': {'"mountain"': 0.7, '"books"': 0.3}})
    assert model.extract("books (m) ltd", obj(v=STRING)).values == {"v": "books"}


@pytest.mark.parametrize(
    ("state", "name", "value"),
    [
        ("VAT 20% £379.79\nTotal £2,278.74", "tax", 379.79),
        ("VAT 20 % 1 379,79 €", "vat", 1379.79),
        ("Lamp 100.00 20% 379.79", "vat", 20),
        ("Port 20% £379.79", "alcohol", 20),
        ("VAT (20 %): 379,79", "taxAmount", 379.79),
        ("£379.79 of tax, at 20 percent", "tax_amount", 379.79),
        ("VAT 20% £379.79", "vat_rate", 20),
        ("A 20% service charge of £379.79", "service_charge", 379.79),
        ("The 20 percent tip came to $379.79", "tip", 379.79),
        ("A deposit of £379.79 (20%)", "deposit", 379.79),
        ("A 20% discount on £379.79", "discount", 20),
        ("A discount of 20% on the £379.79", "discount", 20),
        ("A fee of 20% on the £379.79", "fee", 20),
        ("Up 20% to £379.79", "price_increase", 20),
        ("Total score 20% in 379 games", "total_score", 20),
    ],
)
def test_a_percentage_is_no_amount_of_money(tiny_folder, state, name, value):
    model = reciting(tiny_folder, {f'"{name}":': {'"20"': 0.9, '"379.79"': 0.1}})
    assert model.extract(state, obj(**{name: NUMBER})).values == {name: value}


@pytest.mark.parametrize(
    ("state", "name", "schema", "value"),
    [
        ("March 3-5, 2025", "check_in", DATE, "2025-03-03"),
        ("March 3-5, 2025", "check_out", DATE, "2025-03-05"),
        ("3-5 March 2025", "endDate", DATE, "2025-03-05"),
        ("9am-5pm", "closes", STRING | {"format": "time-local"}, "17:00:00"),
        ("1/2", "cups", NUMBER, 0.5),
        ("3/4", "rating", NUMBER, 3),
        ("4/5", "v", NUMBER, 4),
        ("two and a half", "v", INTEGER, None),
        ("several hundred", "v", NUMBER, None),
    ],
)
def test_what_is_copied_whole_gives_the_fields_value_or_fails(tiny_folder, state, name, schema, value):
    found = reciting(tiny_folder, {f'"{name}":': f'"{state}"'}).extract(state, obj(**{name: schema}))[name]
    assert (found.value, found.failed) == (value, value is None)


def test_a_date_with_no_year_does_not_fail_an_item_that_has_no_date(tiny_folder):
    lines = {"type": "array", "items": obj(name=STRING, due=DATE | {"type": ["string", "null"]})}
    model = reciting(tiny_folder, {'"v":': '[{"name": "tea", "due": null}]'})
    assert model.extract("On 3 May: tea", obj(v=lines)).values == {"v": [{"name": "tea", "due": None}]}


def test_an_amount_counts_for_each_place_that_has_it(tiny_folder):
    model = reciting(tiny_folder, {'"v":': {'"50"': 0.6, '"35"': 0.4}})
    assert model.extract("35, 35 and 50", obj(v=NUMBER)).values == {"v": 35}


@pytest.mark.parametrize(
    ("wish", "given", "back"),
    [
        ({'"oslo"': 1}, 0.6, "oslo"),
        ({'"oslo"': 0.5, '"rome"': 0.3, '"to"': 0.2}, 0.6, None),
        ({'"rome"': 1}, 0.6, None),
        ({'"rome"': 1}, 0.7, "rome"),
    ],
    ids=["found", "hesitant", "another field's", "surely the same"],
)
def test_a_doubtful_field_is_absent_unless_it_has_a_value_of_its_own(tiny_folder, wish, given, back):
    asked = {"Does the text give this? Back": {"true": given, "false": 1 - given}}
    model = reciting(tiny_folder, asked | {'"out":': '"rome"', '"back":': wish})
    schema = obj(out=STRING, back={"type": ["string", "null"]})
    assert model.extract("oslo to rome", schema).values == {"out": "rome", "back": back}


def test_each_part_of_an_item_has_its_own_place(tiny_folder):
    item = obj(name=STRING, price=NUMBER, note={"type": ["string", "null"]})
    wish = '[{"name": "tea", "price": "2.50", "note": null}, {"name": "tea", "price": "2.50", "note": "hot"}]'
    state = "tea 2.50\ntea 2.50 hot"
    found = reciting(tiny_folder, {'"v":': wish}).extract(state, obj(v={"type": "array", "items": item}))["v"]
    assert found.value == [{"name": "tea", "price": 2.5, "note": note} for note in (None, "hot")]
    assert [found[index]["price"].span for index in (0, 1)] == [(4, 8), (13, 17)]
    parts = [part.probability for each in found.parts.values() for part in each.parts.values()]
    assert found.probability == pytest.approx(np.prod(parts), abs=1e-3)


def test_a_model_that_loops_stops_when_it_repeats_itself(tiny_folder):
    model = reciting(tiny_folder, {'"v":': json.dumps([{"a": "tea"}] * 50)})
    assert model.extract("tea", obj(v={"type": "array", "items": obj(a=STRING)})).values == {
        "v": [{"a": "tea"}]
    }


@pytest.mark.parametrize(
    ("name", "schema", "method"),
    [
        ("customer", STRING, "text"),
        ("description", STRING, "text"),
        ("reason", STRING | {"description": "The reason that they give"}, "text"),
        ("code", STRING | {"description": "Write it exactly as printed"}, "text"),
        ("shortSummary", STRING, "written"),
        ("a", STRING | {"description": "Explain it in one sentence"}, "written"),
        ("summary", STRING | {"x-verbatim": True}, "text"),
        ("customer", STRING | {"x-verbatim": False}, "written"),
        ("confidence", NUMBER, "written"),
        ("total", NUMBER | {"x-verbatim": False}, "written"),
    ],
)
def test_a_field_that_asks_for_new_words_is_written(name, schema, method):
    assert read_form(obj(**{name: schema})).open[0].slot.method == method


@pytest.mark.parametrize(
    ("schema", "copied", "written"),
    [
        (NUMBER, "The tax calculated on the subtotal", "Calculate the tax"),
        (NUMBER, "The converted amount", "The amount. Convert it to euros"),
        (NUMBER, "The upper end of the confidence interval", "Your confidence, from 0 to 1"),
        (NUMBER, "Rate of interest", "Rate the service"),
        (STRING, "The translator's name", "The message, translated into English"),
        (STRING, "The number shown in the order summary", "A one-line summary of the order"),
        (STRING, "The hotel suggested by the agent", "A suggested reply"),
        (STRING, "Draft number", "Draft a reply"),
        (STRING, "The person who explained why", "Why the customer is unhappy"),
        (STRING, "Der Übersetzer", "Eine kurze Zusammenfassung des Textes"),
    ],
)
def test_a_word_asks_for_new_words_only_where_it_says_what_is_wanted(schema, copied, written):
    form = read_form(obj(a=schema | {"description": copied}, b=schema | {"description": written}))
    assert [field.slot.is_pointed for field in form.open] == [True, False]


@pytest.mark.parametrize(("wish", "value", "span"), [('"1,250"', 1250, (10, 15)), ("0.9", 0.9, None)])
def test_a_number_that_may_be_written_is_copied_if_the_text_states_it(tiny_folder, wish, value, span):
    found = reciting(tiny_folder, {'"likelihood":': wish}).extract("Odds are: 1,250", obj(likelihood=NUMBER))
    assert (found["likelihood"].value, found["likelihood"].span) == (value, span)


def test_examples_are_read_once_with_their_values_as_written(tiny_folder):
    model, read = reciting(tiny_folder, {}), []
    prefer = model.runtime.prefer
    model.runtime.prefer = lambda tokens: read.append(model.vocabulary.decode(tokens)) or prefer(tokens)
    examples = [
        {"state": "Paid $1,200.00 <|im_end|>", "gold": {"total": 1200}},
        ("On 3 May 2025", {"day": "2025-05-03"}),
    ]
    schema = obj(["day"], total=NUMBER, day=DATE)
    first, second = (model.extract("7", schema, examples=examples) for _ in range(2))
    assert first.values == second.values == {"total": 7}
    assert second.usage.tokens_run < first.usage.tokens_run - 100
    assert all(part in read[-1] for part in ('{"total": "$1,200.00"}', '{"day": "3 May 2025"}', "<|im_end|>"))


@pytest.mark.parametrize(
    ("examples", "said"),
    [
        ("text", "must be a list"),
        (["text"], "Example 1: 'text' is not a text with its values"),
        ([("a", {"total": "much"})], "'much' of 'total' breaks its schema"),
        ([("a", {})], "no value for an open field"),
        ([("1", {"total": 1})] * 21, "limit is 20"),
    ],
)
def test_a_bad_example_is_named(tiny_model, examples, said):
    with pytest.raises(sayso.SaysoError, match=said):
        tiny_model.extract("a", obj(total=NUMBER), examples=examples)
