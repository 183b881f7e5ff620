import datetime
import json
from decimal import Decimal
from typing import Annotated, Literal

import pydantic
import pytest

import sayso
from sayso.decide.adapter.prompt import prompt_format
from sayso.extract.form import read_form
from sayso.extract.prompt import FormPrompt
from tests.extract.reciting import BOOLEAN, WRITTEN, obj, reciting, text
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
    '"pet":': {'"dog"': 0.75, '"cat"': 0.25},
    '"kind": "dog", "breed":': '"pug"',
}


def test_a_pydantic_class_is_filled_in(tiny_folder):
    found = reciting(tiny_folder, WISHES).extract(
        "Zoëlle, 🙂 Zoë came on 29 Feb 2024: a pug, b, a $19.99", Visit
    )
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
    assert json.loads(json.dumps(found.to_dict()))["answers"]["day"]["span"] == [22, 33]


def test_a_list_may_hold_tagged_variants(tiny_folder):
    class Home(pydantic.BaseModel):
        pets: list[Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]]

    model = reciting(
        tiny_folder, {'"pets":': '[{"kind": "cat", "lives": "3"}, {"kind": "dog", "breed": "pug"}]'}
    )
    assert model.extract("a pug and 3 or 4 cats", Home).instance.pets == [Cat(lives=3), Dog(breed="pug")]


def test_a_class_whose_own_validator_refuses_names_the_field(tiny_folder):
    class Odd(pydantic.BaseModel):
        n: Annotated[int, pydantic.AfterValidator(lambda n: n if n % 2 else int("even"))]

    with pytest.raises(sayso.SaysoError, match=r"Field 'n': 4 .* own validator"):
        reciting(tiny_folder, {'"n":': "4"}).extract("4", Odd)


def test_an_object_takes_as_many_passes_as_its_longest_field(tiny_folder):
    wishes = {f'"f{n}":': json.dumps("qz" * n) for n in range(1, 7)}
    model = reciting(tiny_folder, wishes)
    model.extract("a", obj(f6=text(**WRITTEN)))  # caches the opening
    every = model.extract("a", obj(**{f"f{n}": text(**WRITTEN) for n in range(1, 7)}))
    assert every.values["f3"] == "qzqzqz"
    assert every.usage.forward_passes == model.extract("a", obj(f6=text(**WRITTEN))).usage.forward_passes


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
    parts = {"a": text(9), "c": text(5, minLength=2), "d": text(7)}
    schema, state = obj(**parts, e=BOOLEAN) | WRITTEN, "The parcel is late."
    found, tokenizer = tiny_model.extract(state, schema), tiny_model.jobs.engine.tokenizer
    prompt = FormPrompt(prompt_format(tiny_model.jobs.engine, None), "")
    for field in read_form(schema).open:
        words = prompt.format.state(tokenizer, state, True), prompt.cue(field).rstrip()
        tokens = tokenizer.encode_prompt(prompt.format.opening(tokenizer))
        tokens += [token for part in words for token in tokenizer.encode_rest(part)]
        alone = tiny_model.generate(
            tokens, constraint=tiny_model.vocabulary.grammars.member(parts[field.name])
        )
        assert json.JSONDecoder().raw_decode(alone.text.lstrip())[0] == found[field.name].value
        assert (0 < found[field.name].probability < 1, found[field.name].span) == (True, None)


def test_the_state_runs_once_for_questions_and_pointing_alike(tiny_folder):
    model, schema = reciting(tiny_folder, {'"a":': '"Zed"'}), obj(["b"], a=text(), b=text(), c=BOOLEAN)
    model.extract("Zed", schema)
    short, long = (model.extract("qz " * count + "Zed", schema) for count in (1, 101))
    added = len(model.jobs.engine.tokenizer.encode(" qz" * 100))
    assert 0.9 * added < long.usage.tokens_run - short.usage.tokens_run < 1.3 * added


def test_the_order_of_fields_and_options_changes_nothing(tiny_model):
    one = tiny_model.extract("Late.", obj(["a"], a=text(4), b={"enum": ["x", "y"]}))
    other = tiny_model.extract("Late.", obj(["a"], b={"enum": ["y", "x"]}, a=text(4)))
    assert one.answers == other.answers


def test_a_field_sees_those_that_it_comes_after(tiny_folder):
    wishes = {
        '"city":': '"Lyon"',
        '"country":': '"US"',
        "to.city is 'Lyon'. To: Country": '"FR"',
        '"code":': '"1"',
    }
    model, state = reciting(tiny_folder, wishes | {'"FR", "code":': '"33"'}), "1 Lyon 33"
    country = {"enum": ["US", "FR"]}
    assert model.extract(state, obj(to=obj(city=text(), country=country)))["to.country"].value == "US"
    schema = obj(
        code=text(**{"x-after": "to.country"}), to=obj(city=text(), country=country | {"x-after": ["city"]})
    )
    assert model.extract(state, schema).values == {"code": "33", "to": {"city": "Lyon", "country": "FR"}}


def test_nested_fields_of_one_name_are_different_questions(tiny_folder):
    model = reciting(tiny_folder, {"Buyer: Paid": "true", "Seller: Paid": "false"})
    found = model.extract("a", obj(buyer=obj(paid=BOOLEAN), seller=obj(paid=BOOLEAN)))
    assert found.values == {"buyer": {"paid": True}, "seller": {"paid": False}}


LONG, MANY = "qz " * 40 + "qz", "[" + ", ".join(f'"{n}"' for n in range(20)) + "]"


@pytest.mark.parametrize(
    ("schema", "wish"),
    [
        ({}, f'"{LONG}"'),
        ({}, "1234567890123"),
        (text(500), f'"{LONG}"'),
        ({"type": "array", "items": text()}, MANY),
    ],
)
def test_a_field_that_runs_out_of_tokens_fails_alone(tiny_folder, schema, wish):
    model = reciting(tiny_folder, {'"long":': wish, '"short":': '"a"'})
    found = model.extract(f"a {LONG} {MANY}", obj(short=text(), **{"in": obj(long=schema)}), max_tokens=8)
    assert (found.values, found.complete) == ({"short": "a", "in": {"long": None}}, False)
    assert (found["in.long"].abstained, found["in.long"].probability, found["short"].abstained) == (
        True,
        None,
        False,
    )
    with pytest.raises(sayso.SaysoError, match=r"incomplete. Field 'in\.long': .* budget of 8 tokens"):
        found.instance  # noqa: B018


@pytest.mark.parametrize(
    ("schema", "wish", "reason"),
    [
        (text(), "null", "the text does not give it"),
        ({"type": "integer", "minimum": 500}, "7", "no number in the text fits"),
        ({"type": "string", "format": "date"}, '"3 May"', "'3 May', but gives no year"),
        ({"type": "string", "format": "email"}, '"a@b.org"', "no span in the text fits"),
    ],
)
def test_a_required_value_that_the_text_does_not_give_fails_alone(tiny_folder, schema, wish, reason):
    found = reciting(tiny_folder, {'"v":': wish, '"who":': '"Ann"'}).extract(
        "Ann, 3 May", obj(who=text(), v=schema)
    )
    assert (found.values, list(found.failures), found.to_dict()["complete"]) == (
        {"who": "Ann", "v": None},
        ["v"],
        False,
    )
    assert reason in found["v"].reason


def test_the_context_bounds_the_state_and_the_values(tiny_folder):
    model, schema = (
        reciting(tiny_folder, {'"a":': json.dumps("qz" * 9), '"b":': f'"{"qz" * 300}"'}, context=600),
        obj(a={}),
    )
    long = model.extract("qz" * 600, schema)
    assert (long.values, long.tokens_cut, long.windows > 1) == ({"a": "qz" * 9}, 0, True)
    cut = model.extract("qz" * 600, schema, truncate=True)
    assert (cut.values, cut.tokens_cut > 400) == ({"a": "qz" * 9}, True)
    assert "context ran out" in model.extract("a", obj(b={}))["b"].reason


@pytest.mark.parametrize(
    ("schema", "cue", "value", "said"),
    [
        ({"type": "array"}, '"answer":', ["a", "b"], "The schema is not an object"),
        (
            {"type": "object", "additionalProperties": BOOLEAN},
            '"answer":',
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
    assert found.values == ({"m": value} if "m" in cue else value)
    assert said in found.fallback


def test_recursion_is_bounded(tiny_folder):
    schema = obj(next={"anyOf": [{"$ref": "#"}, {"type": "null"}]})
    found = reciting(tiny_folder, {'"next":': '{"next": ' * 9}).extract("a", schema)
    assert found.values == {"next": {"next": {"next": {"next": None}}}}
    assert "at most 3 deep" in found.notes[0]


@pytest.mark.parametrize(
    ("schema", "wish", "value", "spans"),
    [
        (text(30), '"Ann \\"B\\" Lee"', 'Ann "B"\nLee', [(14, 25)]),
        (text(pattern="^[A-Z]{2}-[0-9]{3}$"), '"AB-129x"', "AB-129", [(7, 13)]),
        ({"type": "string", "format": "date"}, '"2020-01-01"', "2024-02-29", [(37, 47)]),
        (
            {"type": "array", "items": text()},
            '["AB", "在", "AB"]',
            ["AB", "在", "AB"],
            [(0, 2), (48, 49), (7, 9)],
        ),
        (
            {"type": "array", "items": obj(w=text(), n={"type": "integer"})},
            '[{"w": "Lee", "n": "129"}]',
            [{"w": "Lee", "n": 129}],
            [(22, 25), (10, 13)],
        ),
    ],
)
def test_a_value_is_a_span_that_fits_its_schema(tiny_folder, schema, wish, value, spans):
    state = 'AB-12x AB-129 Ann "B"\nLee 2023-02-29 2024-02-29 在'
    found = reciting(tiny_folder, {'"v":': wish}).extract(state, obj(v=schema))
    assert (found.values["v"], list(found["v"].spans)) == (value, spans)


def test_an_optional_field_with_no_span_is_absent(tiny_folder):
    model, code = reciting(tiny_folder, {'"v":': '"123"'}), text(pattern="^[0-9]{3}$", **{"x-verbatim": True})
    found = model.extract("12 34", obj(["v"], v=code))
    assert (found.values, found.complete, found.overruled) == ({}, True, [])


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


def test_a_fit_in_the_first_releases_words_keeps_its_answers(tiny_model):
    """It asked a nested field without its object's name, in the shared layout."""
    teams = [option.value for option in SCHEMA["team"].options]
    asked = {"to.team": sayso.Choice("Team", teams), "to.note?": sayso.YesNo("Does the text give this? Note")}
    golds = [
        (row, {"to.team": row["gold"]["team"], "to.note?": row["gold"]["urgent"]}) for row in tickets(20)
    ]
    fitted = tiny_model.fit([row | {"gold": gold} for row, gold in golds], asked, isolate=False)
    found = fitted.extract("Late.", obj(to=obj(["note"], team={"enum": teams}, note=text(4))))
    decision = fitted.decide("Late.")
    assert found["to.team"].probabilities == pytest.approx(decision["to.team"].probabilities, abs=1e-4)
    assert found["to.note"].presence == pytest.approx(decision["to.note?"].probabilities[True], abs=1e-4)


def test_a_sentencepiece_tokenizer(tmp_path):
    wishes = {'"a":': '"在 is"', '"n":': "500", '"b":': '"xy"'}
    model = reciting(tiny_checkpoint(tmp_path, tokenizer="sentencepiece"), wishes)
    schema = obj(a=text(5), n={"type": "integer"}, b=text(3, **WRITTEN))
    assert model.extract("5 or 500 在 is late.", schema).values == {"a": "在 is", "n": 500, "b": "xy"}


def test_a_model_that_cannot_write_names_the_open_field(tiny_folder):
    model = reciting(tiny_folder, {})
    model.runtime.info = model.runtime.info.__class__(**vars(model.runtime.info) | {"kind": "marker"})
    with pytest.raises(sayso.SchemaError, match=r"Field 'b\.name': it is open"):
        model.extract("a", obj(a=BOOLEAN, b=obj(name=text())))
