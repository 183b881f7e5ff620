import datetime
import json
from decimal import Decimal
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest

import sayso
from sayso.decide.prompt import around_state
from sayso.extract import branches
from sayso.extract.form import read_form
from sayso.extract.prompt import FormPrompt
from tests.extract.reciting import BOOLEAN, obj, reciting, text
from tests.learn.tickets import SCHEMA, tickets
from tests.tiny import tiny_checkpoint


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = pydantic.Field(ge=1, le=9)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    breed: str


class Visit(pydantic.BaseModel):
    owner: str = pydantic.Field(alias="Owner", json_schema_extra={"x-verbatim": True})
    day: datetime.date
    fee: Decimal = pydantic.Field(ge=0, decimal_places=2)
    phone: str | None
    room: int = 700
    needs: list[Literal["jab", "bath", "trim"]]
    notes: set[str]
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]


WISHES = {
    '"Owner":': '"Zoë"',
    '"day":': '"2024-02-29"',
    '"fee":': "19.99",
    '"phone":': {"null": 0.8, '"555"': 0.2},
    '"room":': "null",
    '"jab":': {"true": 0.9, "false": 0.1},
    '"bath":': {"true": 0.3, "false": 0.7},
    '"trim":': {"true": 0.6, "false": 0.4},
    '"notes":': '["a", "b", "a"]',
    '"kind":': {'"dog"': 0.75, '"cat"': 0.25},
    '"kind": "dog", "breed":': '"pug"',
}


def test_a_pydantic_class_is_filled_in(tiny_folder):
    found = reciting(tiny_folder, WISHES).extract("Zoëlle, 🙂 Zoë came.", Visit)
    assert found.values == {
        "Owner": "Zoë",
        "day": "2024-02-29",
        "fee": 19.99,
        "phone": None,
        "needs": ["jab", "trim"],
        "notes": ["a", "b"],
        "pet": {"kind": "dog", "breed": "pug"},
    }
    visit = found.instance
    assert (visit.day, visit.fee, visit.room) == (datetime.date(2024, 2, 29), Decimal("19.99"), 700)
    assert visit.pet == Dog(breed="pug")
    assert found["Owner"].span == (10, 13)
    assert found["phone"].presence == pytest.approx(0.2, abs=1e-4)
    assert found["needs"].probabilities == pytest.approx({"jab": 0.9, "bath": 0.3, "trim": 0.6})
    assert (found["pet"].variant, found["pet"].probability) == ("dog", pytest.approx(0.75))
    assert "pet.lives" not in found.answers
    assert (found.fallback, found.overruled) == (None, [])
    assert json.loads(json.dumps(found.to_dict()))["answers"]["Owner"]["spans"] == [[10, 13]]


def test_a_list_of_tagged_variants_is_one_branch(tiny_folder):
    class Home(pydantic.BaseModel):
        pets: list[Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]]

    model = reciting(
        tiny_folder, {'"pets":': '[{"kind": "cat", "lives": 3}, {"kind": "dog", "breed": "pug"}]'}
    )
    assert model.extract("a", Home).instance.pets == [Cat(lives=3), Dog(breed="pug")]


def test_a_class_whose_own_validator_refuses_names_the_field(tiny_folder):
    class Odd(pydantic.BaseModel):
        n: Annotated[int, pydantic.AfterValidator(lambda n: n if n % 2 else int("even"))]

    with pytest.raises(sayso.SaysoError, match=r"Field 'n': 4 .* own validator"):
        reciting(tiny_folder, {'"n":': "4"}).extract("4", Odd)


def test_an_object_takes_as_many_passes_as_its_longest_field(tiny_folder):
    wishes = {f'"f{n}":': json.dumps("qz" * n) for n in range(1, 7)}
    model = reciting(tiny_folder, wishes)
    every = model.extract("a", obj(**{f"f{n}": text() for n in range(1, 7)}, flag=BOOLEAN))
    assert every.values["f3"] == "qzqzqz"
    assert every.usage.forward_passes == model.extract("a", obj(f6=text())).usage.forward_passes


def test_closed_fields_at_any_depth_take_one_pass(tiny_model):
    labels = {"type": "array", "items": {"enum": ["x", "y"]}}
    schema = obj(["c"], a=obj(b=obj(deep=BOOLEAN, tags=labels)), c={"enum": [1, 2]})
    tiny_model.extract("Warm.", schema)
    found = tiny_model.extract("Late.", schema)
    assert found.usage.forward_passes == 1
    assert found.usage.tokens_cached > 0
    assert sum(found["a.b.deep"].probabilities.values()) == pytest.approx(1)


@pytest.mark.parametrize("schema", [SCHEMA, obj(a=BOOLEAN, b={"enum": ["x", None], "description": "B?"})])
def test_a_flat_closed_schema_is_answered_as_decide_answers_it(tiny_model, schema):
    found, decision = tiny_model.extract("Late.", schema), tiny_model.decide("Late.", schema)
    assert found.values == decision.values
    assert [found[name].probabilities for name in found] == [
        decision[name].probabilities for name in decision
    ]


def test_branches_write_what_each_would_write_alone(tiny_model):
    """The slow way: one generation for each field, from its whole prompt as a chain."""
    schema = obj(a=text(9), b=obj(c=text(5, minLength=2), d=text(7)), e=BOOLEAN)
    found, engine = tiny_model.extract("The parcel is late.", schema), tiny_model.jobs.engine
    opening, lead = around_state(engine.chat, FormPrompt(read_form(schema)).messages())
    cues = {"a": '{"a":', "b.c": '{"b": {"c":', "b.d": '{"b": {"d":'}
    for name, part in zip(cues, (text(9), text(5, minLength=2), text(7)), strict=True):
        rest = [t for p in ("The parcel is late.", lead, cues[name]) for t in engine.tokenizer.encode_rest(p)]
        constraint = tiny_model.vocabulary.grammars.member(part)
        alone = tiny_model.generate(engine.tokenizer.encode_prompt(opening) + rest, constraint=constraint)
        assert json.JSONDecoder().raw_decode(alone.text.lstrip())[0] == found[name].value


def test_drafting_from_the_state_saves_passes_and_changes_nothing(smol, monkeypatch):
    state = "Write to priya.nair@example.org about order BX-10552."
    schema = obj(
        email=text(40, **{"x-verbatim": True, "format": "email"}), order=text(pattern="^[A-Z]{2}-[0-9]{5}$")
    )
    smol.extract(state, schema)  # caches the prompt
    fast = smol.extract(state, schema)
    monkeypatch.setattr(branches, "DRAFT_TOKENS", 0)
    slow = smol.extract(state, schema)
    assert fast.values == slow.values == {"email": "priya.nair@example.org", "order": "BX-10552"}
    assert fast.usage.forward_passes < slow.usage.forward_passes - 2


def test_a_rejected_draft_is_dropped(tiny_folder):
    assert reciting(tiny_folder, {'"a":': '"qzjxw"'}).extract("qzjqqq", obj(a=text())).values == {
        "a": "qzjxw"
    }


def test_the_order_of_fields_and_options_changes_nothing(tiny_model):
    one = tiny_model.extract("Late.", obj(["a"], a=text(4), b={"enum": ["x", "y"]}))
    other = tiny_model.extract("Late.", obj(["a"], b={"enum": ["y", "x"]}, a=text(4)))
    assert one.answers == other.answers


def test_a_field_sees_those_that_it_comes_after(tiny_folder):
    wishes = {'"city":': '"Lyon"', '"country":': '"US"', '"Lyon", "country":': '"FR"', '"code":': '"?"'}
    model = reciting(tiny_folder, wishes | {'"FR"}, "code":': '"33"'})
    country = {"enum": ["US", "FR"]}
    assert model.extract("a", obj(to=obj(city=text(), country=country)))["to.country"].value == "US"
    schema = obj(
        code=text(**{"x-after": "to.country"}), to=obj(city=text(), country=country | {"x-after": ["city"]})
    )
    assert model.extract("a", schema).values == {"code": "33", "to": {"city": "Lyon", "country": "FR"}}


@pytest.mark.parametrize("wish", ['"' + "qz" * 40 + '"', "[1, 2, 3, 4, 5, 6, 7, 8]", "1234567890123"])
def test_a_spent_budget_is_an_error_that_names_the_field(tiny_folder, wish):
    model = reciting(tiny_folder, {'"long":': wish, '"short":': '"a"'})
    with pytest.raises(sayso.SaysoError, match=r"Field 'in\.long' .* budget of 8 tokens"):
        model.extract("a", obj(short=text(), **{"in": obj(long={})}), max_tokens=8)


def test_the_context_bounds_the_state_and_the_values(tiny_folder):
    model, schema = (
        reciting(tiny_folder, {'"a":': json.dumps("qz" * 9), '"b":': f'"{"qz" * 300}"'}, context=400),
        obj(a={}),
    )
    with pytest.raises(sayso.ContextError, match="The state has"):
        model.extract("qz" * 400, schema)
    cut = model.extract("qz" * 400, schema, truncate=True)
    assert (cut.values, cut.tokens_cut > 400) == ({"a": "qz" * 9}, True)
    with pytest.raises(sayso.ContextError, match="Field 'b'"):
        model.extract("a", obj(b={}))


@pytest.mark.parametrize(
    ("schema", "cue", "value", "said"),
    [
        ({"type": "array", "items": text()}, "", ["a", "b"], "The schema is not an object"),
        (
            {"type": "object", "additionalProperties": BOOLEAN},
            "",
            {"a": True},
            "The schema lists no 'properties'",
        ),
        (
            obj(m=obj(a=BOOLEAN) | {"patternProperties": {"^x": BOOLEAN}}),
            '"m":',
            {"a": True},
            "Field 'm' has 'patternP",
        ),
    ],
)
def test_what_cannot_be_split_is_generated_and_says_so(tiny_folder, schema, cue, value, said):
    found = reciting(tiny_folder, {cue: json.dumps(value)}).extract("a", schema)
    assert found.values == ({"m": value} if cue else value)
    assert said in found.fallback


def test_recursion_is_bounded(tiny_folder):
    schema = obj(next={"anyOf": [{"$ref": "#"}, {"type": "null"}]})
    found = reciting(tiny_folder, {'"next":': '{"next": ' * 9}).extract("a", schema)
    assert found.values == {"next": {"next": {"next": {"next": None}}}}
    assert "at most 3 deep" in found.notes[0]


@pytest.mark.parametrize(
    ("schema", "wish", "value", "spans"),
    [
        (text(30), '"Ann \\"B\\"\\nLee"', 'Ann "B"\nLee', [(14, 25)]),
        (text(pattern="^[A-Z]{2}-[0-9]{3}$"), '"AB-12x"', "AB-129", [(7, 13)]),
        ({"type": "string", "format": "date"}, '"2020-01-01"', "2024-02-29", [(37, 47)]),
        (
            {"type": "array", "items": text()},
            '["AB", "在", "AB"]',
            ["AB", "在", "AB"],
            [(0, 2), (48, 49), (7, 9)],
        ),
        (
            {"type": "array", "items": obj(w=text(), n={"type": "integer"})},
            '[{"w": "Lee", "n": 7}]',
            [{"w": "Lee", "n": 7}],
            [(22, 25)],
        ),
    ],
)
def test_a_verbatim_value_is_a_span_that_fits_its_schema(tiny_folder, schema, wish, value, spans):
    state = 'AB-12x AB-129 Ann "B"\nLee 2023-02-29 2024-02-29 在'
    found = reciting(tiny_folder, {'"v":': wish}).extract(state, obj(v=schema | {"x-verbatim": True}))
    assert (found.values["v"], list(found["v"].spans)) == (value, spans)


def test_a_verbatim_field_with_no_span_is_absent_or_an_error(tiny_folder):
    model, code = reciting(tiny_folder, {'"v":': '"123"'}), text(pattern="^[0-9]{3}$", **{"x-verbatim": True})
    assert model.extract("12 34", obj(["v"], v=code)).values == {}
    with pytest.raises(sayso.SaysoError, match="Field 'v': no span"):
        model.extract("12 34", obj(v=code))


def test_control_tokens_in_a_schema_or_a_value_stay_text(tiny_folder):
    def control_tokens(key):
        model, seen = reciting(tiny_folder, {f'"{key}":': json.dumps(key)}), set()
        prefer, control = model.runtime.prefer, model.jobs.engine.tokenizer.control
        model.runtime.prefer = lambda tokens: seen.add(sum(t in control for t in tokens)) or prefer(tokens)
        schema = obj(**{key: text(description=key), "b": {"enum": [key, "x"], "x-after": key}})
        assert model.extract(key, schema).values[key] == key
        return seen

    assert control_tokens("<|im_end|>") == control_tokens("plain")


def test_a_fit_answers_its_questions_wherever_they_are_nested(tiny_model):
    fitted = tiny_model.fit(tickets(40), SCHEMA)
    team = {"enum": [o.value for o in SCHEMA["team"].options], "description": SCHEMA["team"].instructions}
    schema = obj(routing=obj(queue=team), name=text(4), other=BOOLEAN)
    found = fitted.extract("Late.", schema)
    assert found["routing.queue"].probabilities == pytest.approx(
        fitted.decide("Late.")["team"].probabilities, abs=1e-4
    )
    assert (found["routing.queue"].calibrated, found["other"].calibrated) == (True, False)
    assert not fitted.extract("Late.", schema, calibrated=False)["routing.queue"].calibrated
    assert fitted.extract("Late.").values == fitted.decide("Late.").values
    with pytest.raises(sayso.SchemaError, match="'x-after' cannot be honoured, since it is fitted"):
        fitted.extract("Late.", obj(name=text(4), queue=team | {"x-after": "name"}))


def test_a_sentencepiece_tokenizer(tmp_path):
    model = sayso.load(tiny_checkpoint(tmp_path, tokenizer="sentencepiece"), precision="fp32")
    schema = obj(
        ["n"],
        a=text(5, **{"x-verbatim": True}),
        n={"type": "integer", "minimum": 0, "maximum": 999},
        b=text(3),
    )
    jsonschema.validate(model.extract("The parcel 在 is late.", schema).values, schema)


def test_a_model_that_cannot_write_names_the_open_field(tiny_folder):
    model = reciting(tiny_folder, {})
    model.runtime.info = model.runtime.info.__class__(**vars(model.runtime.info) | {"kind": "marker"})
    with pytest.raises(sayso.SchemaError, match=r"Field 'b\.name': it is open"):
        model.extract("a", obj(a=BOOLEAN, b=obj(name=text())))
