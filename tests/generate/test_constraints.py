import datetime
import json
import re
from typing import Literal

import jsonschema
import numpy as np
import pydantic
import pytest
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

import sayso
from tests.scripted import START, saying, scripted
from tests.tiny import tiny_checkpoint


@pytest.fixture(scope="module")
def pieces_model(tmp_path_factory):
    return sayso.load(tiny_checkpoint(tmp_path_factory.mktemp("pieces"), tokenizer="sentencepiece", seed=1))


@pytest.fixture(scope="module")
def t5(tiny_t5_folder):
    return sayso.load(tiny_t5_folder)


LEAVES = st.sampled_from(
    [
        {},
        {"type": "boolean"},
        {"type": ["integer", "null"]},
        {"type": "integer", "minimum": -3, "maximum": 120},
        {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
        {"type": "string", "maxLength": 5},
        {"type": "string", "pattern": "^[A-C]{2}-[0-9]$"},
        {"type": "string", "format": "date"},
        {"enum": ['a"b', "在线", "🙂", 1, 10, True, None, "<|im_end|>"]},
    ]
)
SCHEMAS = st.recursive(
    LEAVES,
    lambda inner: st.one_of(
        st.builds(lambda items: {"type": "array", "items": items, "minItems": 1, "maxItems": 2}, inner),
        st.builds(lambda a, b: {"anyOf": [a, b]}, inner, inner),
        st.dictionaries(st.sampled_from(["a", "é b", "type"]), inner, min_size=1).map(
            lambda fields: {"type": "object", "properties": fields, "required": list(fields)[:2]}
        ),
    ),
    max_leaves=4,
)
REGEXES = st.recursive(
    st.sampled_from(["a", " ", "[0-9]", "[a-z]{1,3}", "the", r"\.", "é"]),
    lambda inner: st.one_of(
        st.builds("{}{}".format, inner, inner),
        st.builds("({}|{})".format, inner, inner),
        st.builds("({}){{0,2}}".format, inner),
    ),
    max_leaves=6,
)
SEARCHES = st.sampled_from(
    [{}, {"beams": 3, "results": 3}, {"temperature": 1.5}, {"temperature": 1, "top_p": 0.9}]
)


def test_random_models_finish_only_on_valid_output(tiny_model, pieces_model):
    finished = []

    @settings(max_examples=120, derandomize=True, deadline=None, database=None)
    @given(st.booleans(), SCHEMAS | REGEXES, SEARCHES, st.integers(0, 99))
    def check(pieces, rule, search, seed):
        model = pieces_model if pieces else tiny_model
        kind = "regex" if isinstance(rule, str) else "json_schema"
        best = model.generate(f"go {seed}", max_tokens=60, seed=seed, **{kind: rule}, **search)
        for out in (best, *best.alternatives):
            finished.append(out.finish_reason == "stop")
            if out.finish_reason == "length":
                assert len(out.token_ids) == 60 and out.parsed is None
            elif kind == "regex":
                assert re.fullmatch(rule, out.text)
                assert model.vocabulary.decode(out.token_ids) == out.text
            else:
                jsonschema.validate(json.loads(out.text), rule, format_checker=jsonschema.FormatChecker())

    check()
    assert np.mean(finished) > 0.7


class Order(pydantic.BaseModel):
    kind: Literal["book", "lamp"]
    count: int = pydantic.Field(ge=1, le=9)
    day: datetime.date


def test_a_pydantic_model_gives_an_instance(tiny_model):
    out = tiny_model.generate("go", json_schema=Order)
    assert out.parsed == Order(**json.loads(out.text))


@pytest.mark.parametrize("beams", [1, 3])
def test_choices_and_lark(tiny_model, pieces_model, beams):
    choices = ["refund", "refund denied", "C++ (a|b)", " spaced", "🙂", "<|im_end|>"]
    for model in (tiny_model, pieces_model):
        assert model.generate("go", choices=choices, beams=beams).text in choices
        assert [model.generate("go", choices=[one], beams=beams).text for one in choices] == choices
        out = model.generate("go", grammar='start: N ("+" N)~1..2\nN: /[0-9]/', beams=beams)
        assert re.fullmatch(r"\d(\+\d){1,2}", out.text)


def test_each_beam_has_its_own_constraint(tiny_model):
    best = tiny_model.generate("go", regex="a1x|b2y|c3z", beams=3, results=3)
    assert sorted(out.text for out in (best, *best.alternatives)) == ["a1x", "b2y", "c3z"]
    assert best.score >= best.alternatives[0].score >= best.alternatives[1].score


@pytest.mark.parametrize("beams", [1, 2])
def test_t5_follows_a_constraint_or_says_that_it_cannot(t5, beams):
    out = t5.generate("go", regex="[a-z]{1,4} the [a-z]{1,4}", beams=beams)
    assert re.fullmatch("[a-z]{1,4} the [a-z]{1,4}", out.text) and out.finish_reason == "stop"
    assert t5.generate("go", json_schema={"type": "boolean"}, beams=beams).parsed in (True, False)
    for impossible in ({"json_schema": Order}, {"regex": "the<a"}):
        with pytest.raises(sayso.SaysoError, match="No token"):
            t5.generate("go", beams=beams, **impossible)


def test_forced_tokens_share_a_pass_and_are_tokenised_as_usual(smol):
    fields = {name: {"type": "boolean"} for name in ("the_customer_wants_a_refund", "is_written_in_english")}
    out = smol.generate(
        "Refund me.", json_schema={"type": "object", "properties": fields, "required": list(fields)}
    )
    assert out.usage.forward_passes <= 4 and len(out.token_ids) > 20
    assert out.token_ids == transformers.AutoTokenizer.from_pretrained(
        smol.jobs.engine.checkpoint.folder
    ).encode(out.text)


@pytest.mark.parametrize(
    ("schema", "start", "loop"),
    [
        ({"type": "integer"}, b"", b"7"),
        ({"type": "number"}, b"0.", b"9"),
        ({"type": "number"}, b"1e", b"9"),
        ({}, b"", b"1"),
        ({}, b"[", b" "),
        ({"type": "array", "maxItems": 1, "items": {"type": "integer"}}, b"[1", b"\n"),
    ],
)
def test_a_model_that_loops_on_digits_or_spaces_ends(tiny_folder, tiny_model, schema, start, loop):
    pieces = list(tiny_model.vocabulary.pieces)
    script = [pieces.index(bytes([byte])) for byte in start + loop]
    model = scripted(
        tiny_folder, lambda seen: {pieces.index(b"]"): -5, script[min(len(seen), len(script)) - 1]: 0}
    )
    out = model.generate(START, json_schema=schema, max_tokens=50)
    assert out.finish_reason == "stop" and out.text.startswith((start + loop).decode())
    assert json.dumps(out.parsed, allow_nan=False)


def test_digits_in_a_string_are_not_bounded(tiny_folder):
    text = b'"\\"' + b"1" * 40 + b'"'
    assert saying(tiny_folder, text).generate(START, json_schema={"type": "string"}).text == text.decode()


def accepts(vocabulary, text, **rule):
    constraint = vocabulary.constraint(**rule)
    for byte in text.encode():
        token = list(vocabulary.pieces).index(bytes([byte]))
        try:
            constraint.advance(token)
        except sayso.SaysoError:
            return False
    return constraint.can_end()


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "string", "maxLength": 5}, r'"a\tb"', '"a\tb"'),
        ({"type": "string", "maxLength": 5}, '"在线在线在"', '"abcdef"'),
        ({"type": "string", "format": "date"}, '"2024-02-29"', '"2023-02-29"'),
        ({"type": "string", "format": "date"}, '"2000-02-29"', '"0000-01-01"'),
        ({"type": "string", "format": "date-time"}, '"2023-12-31T10:00:00Z"', '"1900-02-29T10:00:00Z"'),
        ({"type": "array"}, "[\n  1,\n  2\n]", "[1,]"),
    ],
)
def test_what_a_schema_accepts(tiny_model, schema, good, bad):
    assert accepts(tiny_model.vocabulary, good, json_schema=schema)
    assert not accepts(tiny_model.vocabulary, bad, json_schema=schema)


def test_cut_output_is_reported_and_a_last_token_that_completes_it_is_not(tiny_model):
    whole = tiny_model.generate("go", json_schema=Order)
    size = len(whole.token_ids)
    assert tiny_model.generate("go", json_schema=Order, max_tokens=size).finish_reason == "stop"
    for beams in (1, 2):
        cut = tiny_model.generate("go", json_schema=Order, max_tokens=5, beams=beams)
        assert (cut.finish_reason, cut.parsed, len(cut.token_ids)) == ("length", None, 5)


def nested(depth):
    schema = {}
    for _ in range(depth):
        schema = {"items": schema}
    return schema


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"json_schema": {"type": "array", "uniqueItems": True, "minItems": 2}}, "uniqueItems"),
        ({"json_schema": {"uniqueItems": True, "items": {"type": "number", "pattern": ["a"]}}}, "malformed"),
        ({"json_schema": {"if": {}, "then": {}}}, "'if'"),
        ({"json_schema": {"x-guidance": {"lenient": True}}}, "x-guidance"),
        ({"json_schema": {"type": "string", "minLength": 5, "maxLength": 2}}, "minLength"),
        ({"json_schema": {"$ref": "#/$defs/none"}}, "none"),
        ({"json_schema": {"const": 10**20 + 1}}, "too large"),
        ({"json_schema": False}, "satisfy"),
        ({"json_schema": "{"}, "must be a JSON Schema"),
        ({"json_schema": nested(40)}, "32 levels"),
        ({"json_schema": nested(5000)}, "32 levels"),
        ({"json_schema": {"oneOf": [{"minLength": 1}, {"maxLength": 3}]}}, "overlap.*Use 'anyOf'"),
        ({"json_schema": {"properties": {"a": {"pattern": r"(a)\1"}}}}, "properties/a.*refers back"),
        ({"regex": "a(?=b)"}, "look-around"),
        ({"regex": "("}, "unclosed"),
        ({"regex": 3}, "must be a string"),
        ({"grammar": "start: missing"}, "missing"),
        ({"choices": []}, "one or more"),
        ({"choices": "yes"}, "a list"),
    ],
)
def test_an_unusable_constraint_is_a_one_line_error(tiny_model, rule, message):
    with pytest.raises(sayso.SchemaError, match=message) as raised:
        tiny_model.generate("go", **rule)
    assert "\n" not in str(raised.value)


def test_compiled_constraints_are_cached_and_never_changed(tiny_model):
    cache = tiny_model.vocabulary.grammars._compiled
    constraint = tiny_model.vocabulary.constraint(regex="[xy]{4}z")
    misses = cache.cache_info().misses
    texts = {tiny_model.generate("go", constraint=constraint).text for _ in range(2)}
    assert texts == {tiny_model.generate("go", regex="[xy]{4}z").text}
    assert cache.cache_info().misses == misses


@pytest.mark.parametrize("search", [{}, {"num_beams": 3, "num_return_sequences": 2}, {"do_sample": True}])
@pytest.mark.parametrize("seq2seq", [False, True])
def test_the_logits_processor(tiny_folder, tiny_t5_folder, search, seq2seq):
    folder = tiny_t5_folder if seq2seq else tiny_folder
    auto = transformers.AutoModelForSeq2SeqLM if seq2seq else transformers.AutoModelForCausalLM
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder, padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    vocabulary = sayso.Vocabulary.of(tokenizer)
    patterns = ["[a-c]{2} the [0-9]", "(yes|no)"]
    processor = sayso.LogitsProcessor([vocabulary.constraint(regex=p) for p in patterns], vocabulary)
    inputs = tokenizer(
        ["one", "a longer one"], return_tensors="pt", padding=True, return_token_type_ids=False
    )
    transformers.set_seed(0)
    rows = auto.from_pretrained(folder).generate(
        **inputs, logits_processor=[processor], max_new_tokens=20, **search
    )
    texts = tokenizer.batch_decode(
        rows[:, 1 if seq2seq else inputs["input_ids"].shape[1] :], skip_special_tokens=True
    )
    assert len(texts) == 2 * search.get("num_return_sequences", 1)
    for row, text in enumerate(texts):
        assert re.fullmatch(patterns[row * 2 // len(texts)], text)
