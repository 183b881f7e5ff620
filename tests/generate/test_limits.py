"""What would crash or stall llguidance is refused before it sees it."""

import json

import pytest

import sayso
from sayso.extract.form import read_form
from sayso.schema.regexes import compiled_pattern
from tests.extract.reciting import obj, text


@pytest.fixture
def guarded(tiny_folder):
    vocabulary = sayso.Vocabulary.of(tiny_folder)
    vocabulary.grammars.screen = lambda grammar: pytest.fail("It reached llguidance.")
    return vocabulary


def references(count, link, last=None):
    links = {f"d{i}": link({"$ref": f"#/$defs/d{i + 1}"}) for i in range(count)}
    return {"$ref": "#/$defs/d0", "$defs": links | {f"d{count}": last or {"const": 1}}}


def rules(count, name, body='"a" {0}'):
    lines = [f"{name}{i}: {body.format(f'{name}{i + 1}')}" for i in range(count)]
    return "\n".join([f"start: {name}0", *lines, f'{name}{count}: "a"'])


def optional(part):
    return obj(["a"], a=part)


@pytest.mark.parametrize(
    ("schema", "said"),
    [
        (references(5_000, dict), "1,000 levels"),
        (references(600, optional), "1,000 levels"),
        (references(600, optional, {"$ref": "#/$defs/d0"}), "1,000 levels"),
        (references(20, lambda part: {"allOf": [part, part]}), "20,000 schemas"),
        (references(20, lambda part: {"anyOf": [part, part]}), "20,000 schemas"),
        ({"anyOf": [{"$ref": "#"}]}, "circle"),
        (obj(a=text(pattern="((a{1000}){1000}){1000}")), "properties/a.*100,000"),
        ({"patternProperties": {"a{999999999}": {}}}, "100,000"),
        ({"pattern": "a" * 60_000}, "50,000"),
        ({"enum": [[]] * 20_001}, "20,000 values"),
        ({"const": {"a": [0] * 20_001}}, "20,000 values"),
        ({"enum": [0] * 100_001}, "'enum'"),
        ({"prefixItems": [True] * 2_001}, "'prefixItems'"),
        ({"required": [f"k{i}" for i in range(2_001)]}, "'required'"),
        ({"minLength": 10**9}, "'minLength'"),
        ({"minItems": 1e9}, "'minItems'"),
        ({"allOf": [{"pattern": f"a{i}"} for i in range(600)]}, "'allOf'"),
        ({"properties": {f"k{i}": {} for i in range(2_001)}}, "'properties'"),
    ],
)
def test_a_schema_past_a_limit(guarded, schema, said):
    for rule in ({"json_schema": schema}, {"grammar": f"start: %json {json.dumps(schema)}"}):
        with pytest.raises(sayso.SchemaError, match=said):
            guarded.constraint(**rule)


@pytest.mark.parametrize(
    "pattern",
    ["a{999999999}", "((a{1000}){1000}){1000}", "(a?){999999,}", "a?" * 3_000, "(a?|b)" * 3_000],
    ids=len,
)
def test_a_regex_past_a_limit(guarded, pattern):
    for rule in ({"regex": pattern}, {"grammar": f"start: /{pattern}/"}):
        with pytest.raises(sayso.SchemaError, match="more than"):
            guarded.constraint(**rule)
    with pytest.raises(sayso.SchemaError, match="more than"):
        read_form(obj(a=text(pattern=pattern)))


@pytest.mark.parametrize(
    "grammar",
    [
        rules(4_000, "r"),
        rules(4_000, "T"),
        rules(100, "r", "(" * 20 + "{0}" + ")" * 20),
        rules(40, "T", "{0} {0}"),
        rules(3, "T", "{0}{{1000}}"),
        "start: " + "(" * 5_000 + '"a"' + ")" * 5_000,
        'start: "a"~999999999',
        "start: A\nA: " + "/a?/ " * 3_000,
        "start: %lark {\n" + rules(4_000, "r") + "\n}",
    ],
    ids=len,
)
def test_a_grammar_past_a_limit(guarded, grammar):
    with pytest.raises(sayso.SchemaError, match="more than"):
        guarded.constraint(grammar=grammar)


def test_large_but_harmless_constraints_compile(tiny_model):
    wide = (
        "start: "
        + " | ".join(f"r{i}" for i in range(2_000))
        + "".join(f'\nr{i}: "a{i}"' for i in range(2_000))
    )
    for rule, begins in (
        ({"json_schema": references(100, optional)}, b'{"a": {'),
        ({"json_schema": {"type": "array", "maxItems": 10**9, "items": text(2**31 - 1)}}, b'["a'),
        ({"regex": r"[{]{1000}.{0,65535}\{999999999\}"}, b"{{"),
        ({"grammar": rules(40, "r", '{0} ("+" {0})*')}, b"a+a"),
        ({"grammar": wide + ' // "a"{999999999}'}, b"a7"),
    ):
        assert tiny_model.vocabulary.constraint(**rule).take(begins)


def test_a_pattern_that_looks_around_cannot_stall():
    with pytest.raises(sayso.SchemaError, match="takes over"):
        compiled_pattern("^(?!b)(a|aa)+$")("a" * 80 + "!")


def test_text_of_countless_lists_is_refused(guarded):
    source = '{"default": [' + "[]," * 500_000 + "[]]}"
    for read in (
        read_form,
        lambda source: guarded.constraint(json_schema=source),
        lambda source: guarded.constraint(grammar=f"start: %json {source}"),
    ):
        with pytest.raises(sayso.SchemaError, match="500,000 lists"):
            read(source)


def test_repeats_in_separate_alternatives_are_no_run(tiny_folder):
    vocabulary = sayso.Vocabulary.of(tiny_folder)
    words = [f"w{number}" for number in range(2_100)]
    for rule in (
        {"regex": "|".join(f"{word}s?" for word in words)},
        {"grammar": "start: " + " | ".join(f'"{word}" "s"?' for word in words)},
    ):
        constraint = vocabulary.constraint(**rule)
        assert constraint.take(b"w2099s") and constraint.can_end()
