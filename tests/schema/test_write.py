import json
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sayso.schema import (
    PRESETS,
    Choice,
    Option,
    Schema,
    Score,
    YesNo,
    read_schema,
    to_json,
    to_json_schema,
    to_yaml,
)
from tests.schema.refusals import refusal

EVERY_KIND = Schema(
    {
        "team": Choice("Which team?", ["billing", Option("在线", "online")]),
        "typed": Choice("", [True, "true", 2, 2.5, None]),
        "stars": Choice("How many stars?", [1, 2, 3], ordered=True),
        "refund": YesNo("Money back?", yes="asks for it"),
        "spam": YesNo("Is it spam?"),
        "anger": Score("How angry?", ["calm", Option("furious", "shouting")]),
    }
)

AWKWARD = [
    "",
    "no",
    "null",
    "1e3",
    "007",
    "<<",
    "type",
    "questions",
    "properties",
    "a: b",
    "a #b",
    "- a",
    "a ",
]
TEXT = st.sampled_from(AWKWARD) | st.text("a -?,'\"\\\n\t\x00\x7f\x85\u2028\ufeff🙂é") | st.text(max_size=5)
VALUE = TEXT | st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
NOTE = st.none() | TEXT
QUESTION = st.one_of(
    st.builds(Choice, TEXT, st.dictionaries(VALUE, NOTE, min_size=1, max_size=4), ordered=st.booleans()),
    st.builds(Score, TEXT, st.dictionaries(TEXT, NOTE, min_size=1, max_size=3)),
    st.builds(YesNo, TEXT.map("{}?".format), NOTE, NOTE),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.dictionaries(TEXT, QUESTION, min_size=1, max_size=3).map(Schema))
@example(EVERY_KIND)
@example(Schema({"k" * 2_000: Choice("?", {"🙂" * 300: "long", "b" * 2_000: None, -(10**999): None})}))
def test_what_is_written_reads_back(tmp_path_factory, schema):
    assert read_schema(json.dumps(to_json(schema), allow_nan=False)) == schema
    path = tmp_path_factory.getbasetemp() / "written.yaml"
    path.write_bytes(to_yaml(schema).encode())
    assert read_schema(path) == schema
    described = to_json_schema(schema)
    for name, question in read_schema(described).items():
        assert {Option(o.value) for o in question.options} == {Option(o.value) for o in schema[name].options}


def test_the_stored_format_stays_readable():
    sample = Path(__file__).with_name("samples") / "format-1.json"
    assert read_schema(sample) == EVERY_KIND
    assert to_json(EVERY_KIND) == json.loads(sample.read_bytes())
    assert "Upgrade" in refusal({**to_json(EVERY_KIND), "schema_format": 3})


@pytest.mark.parametrize("name", PRESETS)
def test_other_yaml_readers_see_the_same_preset(name):
    assert read_schema(yaml.safe_load(to_yaml(read_schema(name)))) == read_schema(name)


def test_the_json_schema_allows_the_answers_and_nothing_else():
    described = to_json_schema(EVERY_KIND)
    jsonschema.Draft202012Validator.check_schema(described)
    is_valid = jsonschema.Draft202012Validator(described).is_valid
    decided = {name: question.options[0].value for name, question in EVERY_KIND.items()}
    assert not is_valid({**decided, "extra": 1})
    for name, question in EVERY_KIND.items():
        assert not is_valid({key: value for key, value in decided.items() if key != name})
        for value in ["billing", "在线", "calm", True, False, "true", 0, 1, 2, 3, 2.5, None]:
            assert is_valid({**decided, name: value}) == (
                Option(value) in [Option(o.value) for o in question.options]
            )
