"""The model reads an enum's names where its values are numbers or codes, and the values stay."""

import json
from enum import Enum, Flag, IntEnum
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel, create_model

from sayso.extract.form import read_form
from sayso.schema import Choice, Option, Schema, Score, read_schema, to_json, to_yaml
from tests.extract.reciting import obj, reciting
from tests.scripted import START, writing

Team = Enum("Team", "BILLING SHIPPING")
Level = IntEnum("Level", "LOW HIGH")


def read(question):
    return [(option.shown, option.value) for option in question.options]


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (Team, [1, 2]),
        (IntEnum("Team", {"BILLING": 10, "SHIPPING": 0, "INVOICES": 10}), [10, 0]),
        (Flag("Team", "BILLING SHIPPING"), [1, 2]),
        *(
            (Enum("Team", {"BILLING": a, "SHIPPING": b}), [a, b])
            for a, b in ("BS", ("bil", "SHP"), ("01", "d_2"), (0.5, 1.5))
        ),
    ],
)
def test_numbers_and_codes_are_named(kind, values):
    expected = list(zip(["billing", "shipping"], values, strict=True))
    for given in (kind, list(kind), dict.fromkeys(kind, "about")):
        assert read(Choice("?", given)) == expected
    for field in (kind, Literal[tuple(kind)]):
        assert read(read_schema({"team": field})["team"]) == expected
        assert read(read_schema(create_model("M", team=(field | None, ...)))["team"]) == [
            *expected,
            (None, None),
        ]


@pytest.mark.parametrize(
    "members",
    [
        {"A": "billing", "B": "shipping"},
        {"APPROVE": "yes", "REJECT": "no"},
        {"EN": "en", "FR": "fr"},
        {"OPTION_1": "S", "OPTION_2": "M"},
    ],
)
def test_values_that_are_words_are_read_as_they_are(members):
    assert Choice("?", Enum("Kind", members)) == Choice("?", members.values())


def test_a_tuple_gives_way_to_its_name():
    kind = Enum("Team", {"BILLING": (1, "b"), "SHIPPING": (2, "s")})
    assert read(Choice("?", kind)) == [("billing", "BILLING"), ("shipping", "SHIPPING")]


def test_two_enums_may_share_a_name():
    both = [*Enum("A", {"OTHER": 1, "RED": 2}), *Enum("B", {"OTHER": 3, "BIG": 4})]
    assert [o.shown for o in Choice("?", both).options] == ["other (1)", "red", "other (3)", "big"]


@pytest.mark.parametrize(
    "field",
    [
        *(
            {"type": "integer", "enum": [1, 2], key: ["BILLING", "SHIPPING"]}
            for key in ("x-enum-varnames", "enumNames")
        ),
        *(
            {key: [{"const": 1, "title": "billing"}, {"const": 2, "title": "shipping"}]}
            for key in ("oneOf", "anyOf")
        ),
    ],
)
def test_json_schemas_names(tiny_folder, field):
    schema = obj(team=field)
    for questions in (read_schema(schema), read_form(schema).questions):
        assert read(questions["team"]) == [("billing", 1), ("shipping", 2)]
    assert writing(tiny_folder, '"shipping"').generate(START, json_schema=field).text == "2"


def test_names_are_stored(tmp_path):
    schema = Schema({"team": Choice("Which team?", [Option(Team.BILLING, "charges"), Team.SHIPPING, None])})
    sample = Path(__file__).with_name("samples") / "format-2.json"
    (tmp_path / "s.yaml").write_text(to_yaml(schema))
    assert to_json(schema) == json.loads(sample.read_bytes())
    assert read_schema(sample) == read_schema(tmp_path / "s.yaml") == schema


def test_a_question_without_its_names_is_the_one_that_older_fits_hold():
    assert Score("?", Level).levels == ("low", "high")
    assert Score("?", Level).unnamed == Score("?", ["1", "2"])
    assert Choice("?", Team).unnamed == Choice("?", [1, 2])
    assert Choice("?", [1, 2]).unnamed is None


class Item(BaseModel):
    level: Level


class Ticket(BaseModel):
    team: Team
    item: Item | None
    items: list[Item]
    teams: list[Team]


def test_extract_reads_names_at_any_depth(tiny_folder):
    wishes = {'"team":': '"shipping"', '"level":': '"high"', '"items":': '[{"level": "high"}]'}
    wishes |= {'"shipping":': "true", '"billing":': "false", '"item":': "{"}
    found = reciting(tiny_folder, wishes).extract("a", Ticket)
    assert found.values == {"team": 2, "item": {"level": 2}, "items": [{"level": 2}], "teams": [2]}


def test_generate_writes_names_and_gives_values(tiny_folder):
    written = (
        '{"team": "shipping", "item": {"level": "high"}, "items": [{"level": "low"}], "teams": ["billing"]}'
    )
    stream = writing(tiny_folder, written).stream(START, json_schema=Ticket)
    values = {"team": 2, "item": {"level": 2}, "items": [{"level": 1}], "teams": [1]}
    assert json.loads("".join(stream)) == values
    assert stream.result.parsed == Ticket(**values)


def test_a_name_has_the_value_of_its_own_variant(tiny_folder):
    def variant(tag, values):
        return obj(kind={"const": tag}, why={"enum": values, "enumNames": ["late", "other"]})

    schema = {"anyOf": [variant("a", [1, 2]), variant("b", [2, 3])]}
    out = writing(tiny_folder, '{"kind": "b", "why": "other"}').generate(START, json_schema=schema)
    assert out.parsed == {"kind": "b", "why": 3}
