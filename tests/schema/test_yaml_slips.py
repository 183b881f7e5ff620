"""A YAML option or question comes back as it was typed, or is an error at its line."""

import json
import random
import re

import pytest
import yaml

from sayso.errors import SchemaError
from sayso.schema import Choice, Schema, YesNo, read_schema, to_json
from sayso.schema.yaml_document import parse_yaml
from tests.schema.refusals import refusal

HEAD = "team:\n  type: choice\n"
ITEMS = HEAD + "  options:\n    - first\n    "


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "s.yaml").write_text(text, encoding="utf-8")
        return tmp_path / "s.yaml"

    return save


@pytest.mark.parametrize(
    "typed",
    [
        *(
            ">2",
            ">",
            "|",
            ">10",
            ">= 5",
            "! urgent",
            "!urgent",
            "&co ltd",
            "*new*",
            "%",
            "@home",
            "`code`",
            "? what",
        ),
        *(
            "- a",
            "a: b",
            "note:",
            "[x]",
            "{x}",
            "#1",
            "order #2",
            "room # 4",
            "the # of items",
            "ticket # missing",
            "Policy # not found",
            "C # basics",
        ),
        *("“late”", "\u2018late\u2019", "late\xa0", "'tis", '"a" b', "1.10", "1e3"),
    ],
)
def test_an_item_that_would_change_is_an_error(saved, typed):
    message = refusal(saved(f"{ITEMS}- {typed}\n    - last\n"))
    assert ", line 5: " in message and "quotes" in message


@pytest.mark.parametrize(
    ("text", "line"),
    [
        *(
            (f"{HEAD}  options: {flow}", 3)
            for flow in (
                *(
                    "[under 1,000, over 1,000]",
                    "[1,500, 2,500]",
                    "[$1,500]",
                    "[1,5 kg, 2 kg]",
                    "[1,000,2,000]",
                ),
                *("[fruit (apple, pear), meat]", "[“a, b”, “c”]", "{billing: charges, refunds, other: rest}"),
            )
        ),
        *(
            (f"{HEAD}  instructions: {asked}\n  options: [a]", 3)
            for asked in ("Is order #2 late?", "#1 or not?", "“Which?”", "Is # missing?")
        ),
        (ITEMS + "  - second\n    - third", 5),
        (ITEMS + "  second\n    - third", 5),
        (ITEMS + "-\xa0second", 5),
        (HEAD + "  options: [a,\n    b\n    c]", 5),
        (HEAD + "  options:\n    billing:\n      shipping: parcels", 5),
        (HEAD + "  options:\n    billing: our #1 topic", 4),
        (HEAD + "\xa0\xa0options: [a]", 3),
    ],
)
def test_other_slips_are_errors(saved, text, line):
    message = refusal(saved(text))
    assert f", line {line}: " in message and "quotes" in message


def test_real_comments_and_lists_are_read(saved):
    text = (
        "team: # who\n  type: choice #kind\n  instructions: Which? # short\n  options:  # 3 of them\n"
        "    # - old\n    - billing # money matters\n    - order  # 2\n    - C#\n    - “Fragile” box\n"
        "size: [1,10,100]  #sizes\nface: [a,b, (c), 'd, e']\n"
        "late:\n  type: bool\n  instructions: Is the\n    order late?\n"
        "lost:\n  type: bool\n  instructions: >-\n    Is #2 lost?\n"
    )
    assert read_schema(saved(text)) == Schema(
        {
            "team": Choice("Which?", ["billing", "order", "C#", "“Fragile” box"]),
            "size": Choice("Size", [1, 10, 100]),
            "face": Choice("Face", ["a", "b", "(c)", "d, e"]),
            "late": YesNo("Is the order late?"),
            "lost": YesNo("Is #2 lost?"),
        }
    )


@pytest.mark.parametrize(
    "text",
    [
        "- billing # money\n- account # login problems",
        "- B # good\n- C # average\n- D # poor",
        "minimum: 1 #low\nmaximum: 5 # 5 stars\nadditionalProperties: false #strict",
        "- billing   #money",
        "instructions: Is it late? #todo",
    ],
)
def test_everyday_comments_are_comments(text):
    assert parse_yaml(text).data == yaml.safe_load(text)


def test_doubtful_items_do_not_vouch_for_each_other(saved):
    assert ", line 5: " in refusal(saved(f"{ITEMS}- Order # lost\n    - Invoice # unknown\n"))


@pytest.mark.parametrize("flow", [False, None])
def test_what_pyyaml_writes_is_read(saved, flow):
    long = "a long option, with #2 and “quotes” " * 6 + "end"
    schema = Schema({"team": Choice(long, ["word " * 40 + "end", long, "1,000", "é"])})
    assert read_schema(saved(yaml.safe_dump(to_json(schema), default_flow_style=flow))) == schema


def test_an_option_comes_back_as_typed_or_is_an_error():
    pieces = [
        *"><|!&*%@`?-:[]{}()=+.~\\“”\xa0",
        " ",
        " ",
        " #2",
        "C#",
        "1,000",
        "no",
        "late",
        "7",
        "007",
        "1.10",
        "3:30",
        "é",
    ]
    layouts = [
        ITEMS + "- {}\n    - last",
        HEAD + "  options: [first, {}, last]",
        HEAD + "  options:\n    first:\n    {}:\n    last:",
    ]
    rolls, read = random.Random(0), 0
    for _ in range(3_000):
        typed = "".join(rolls.choices(pieces, k=rolls.randint(1, 4))).strip(" ")
        if typed == "~" or re.match("#|$", typed):  # null, and a line that is a comment
            continue
        try:
            options = read_schema(parse_yaml(rolls.choice(layouts).format(typed)).data)["team"].options
        except SchemaError:
            continue
        read += 1
        assert [o.value if isinstance(o.value, str) else json.dumps(o.value) for o in options] == [
            "first",
            typed,
            "last",
        ]
    assert read > 500
