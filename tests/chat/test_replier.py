import json
from typing import Literal

import jsonschema
import pydantic
import pytest

import sayso
from sayso.chat.typed import shown_schema
from sayso.decide.answers import Timing
from sayso.runtime.driver import Usage
from tests.chat.talking import call, talking, weather, weather_map, with_template

TOOLS = [weather, weather_map]
OSLO, ROME = (call("weather", f'{{"city": "{city}"}}') for city in ("Oslo", "Rome"))
ASKED = [{"role": "user", "content": "Is it warm?"}]


class Ticket(pydantic.BaseModel):
    team: Literal["billing", "shipping"] = pydantic.Field(description="Who should handle it")
    refund: bool


@pytest.fixture(scope="module")
def folder(tiny_folder, tmp_path_factory):
    return with_template(tiny_folder, tmp_path_factory.mktemp("tools"))


def made(reply):
    return [(each.name, each.arguments) for each in reply.tool_calls]


def after(reply):
    return [*ASKED, reply.message, *(each.result("sunny") for each in reply.tool_calls)]


def test_a_loop_of_parallel_calls_their_results_and_an_answer(folder):
    calls = f"{OSLO};{call('weather_map', '{}')};{ROME}"
    model = talking(folder, lambda prompt: "Yes." if "sunny" in prompt else calls, ["weather"])
    reply = model.chat(ASKED, tools=TOOLS)
    assert made(reply) == [("weather", {"city": "Oslo"}), ("weather_map", {}), ("weather", {"city": "Rome"})]
    assert (reply.text, reply.finish_reason, len({c.id for c in reply.tool_calls})) == (None, "tool_calls", 3)
    stream = model.stream_chat(after(reply), tools=TOOLS)
    assert ("".join(stream), stream.result.finish_reason, stream.result.tool_calls) == ("Yes.", "stop", [])
    for one in ({"parallel_tool_calls": False}, {"tool_choice": "weather", "mode": "generate"}):
        assert made(model.chat(ASKED, tools=TOOLS, **one)) == made(reply)[:1]


def test_the_decision_chooses_the_tool_or_none(folder):
    model = talking(folder, lambda _: OSLO, ["weather_map"])
    assert model.chat(ASKED, tools=TOOLS, max_tokens=200).tool_calls[0].name == "weather_map"
    model = talking(folder, lambda _: OSLO, ["none"])
    reply = model.chat(ASKED, tools=TOOLS, max_tokens=3)
    assert reply.tool_calls == [] and "<think>" not in reply.text
    assert made(model.chat(ASKED, tools=[weather], tool_choice="required", mode="generate"))


def test_earlier_turns_count_only_when_the_last_message_leaves_doubt(folder):
    def decide(state, schema, _):
        states.append(state)
        sure = (
            {"weather": 0.9} if "warm" in state else {"small talk": 0.4, "none": 0.4 * (state == "Thanks!")}
        )
        probabilities = {option.value: sure.get(option.value, 0) for option in schema["answer"].options}
        yield []
        return {"answer": sayso.Answer(None, probabilities)}

    model, states = talking(folder, lambda _: ROME), []
    model.jobs.decider.job = decide
    for text, calls, decisions in (("Thanks!", 0, 1), ("And in Rome?", 1, 2)):
        states.clear()
        messages = [*ASKED, {"role": "assistant", "content": "Yes."}, {"role": "user", "content": text}]
        assert len(model.chat(messages, tools=TOOLS, max_tokens=30).tool_calls) == calls
        assert (states[0], len(states)) == (text, decisions)


def test_system_messages_count_in_the_choice_of_a_tool(folder):
    def decide(state, schema, _):
        seen.append((state, schema["answer"].instructions))
        probabilities = {option.value: float(option.value == "none") for option in schema["answer"].options}
        yield []
        return {"answer": sayso.Answer(None, probabilities)}

    def calls(system, *rest):
        return made(model.chat([{"role": "system", "content": system}, *rest], tools=TOOLS, max_tokens=30))

    model, seen = talking(folder, lambda _: OSLO), []
    model.jobs.decider.job = decide
    assert calls("You are kind. Always check the sky.", *ASKED) == []
    assert seen[-1] == ("Is it warm?", "Always check the sky.\nWhich tool should be called?")
    assert calls("Call weather first.", *ASKED) == [("weather", {"city": "Oslo"})]
    model, seen = talking(folder, lambda _: call("weather_map", "{}")), []
    model.jobs.decider.job = decide
    assert calls("Call weather first.", *ASKED) == []
    calls("Report on Oslo.")
    assert "Report on Oslo." in seen[-1][0]


def test_a_tool_is_called_again_but_no_call_is_repeated(folder):
    model = talking(folder, lambda prompt: f"{ROME};{ROME}" if "sunny" in prompt else OSLO, ["weather"])
    first = model.chat(ASKED, tools=TOOLS)
    second = model.chat(after(first), tools=TOOLS)
    assert made(first) + made(second) == [("weather", {"city": "Oslo"}), ("weather", {"city": "Rome"})]
    assert model.chat(after(second), tools=TOOLS, max_tokens=30).tool_calls == []
    assert made(model.chat(after(second), tools=TOOLS, tool_choice="required"))[0][0] == "weather_map"


def test_a_template_without_tools_still_calls_them(tiny_folder):
    calls = "\n".join(json.dumps({"name": "weather", "arguments": {"city": c}}) for c in ("Oslo", "Rome"))
    model = talking(tiny_folder, lambda prompt: "Yes." if "sunny" in prompt else calls, ["weather"])
    reply = model.chat(ASKED, tools=[weather])
    assert made(reply) == [("weather", {"city": "Oslo"}), ("weather", {"city": "Rome"})]
    assert model.chat(after(reply), tools=[weather]).text == "Yes."


def test_a_call_that_is_cut_is_left_out(folder):
    model = talking(folder, lambda _: f"{OSLO};{ROME}", ["weather"])
    whole = model.chat(ASKED, tools=TOOLS).completion_tokens
    for most, count in ((2, 0), (whole - 1, 1)):
        reply = model.chat(ASKED, tools=TOOLS, max_tokens=most)
        assert (len(reply.tool_calls), reply.finish_reason, reply.completion_tokens) == (
            count,
            "length",
            most,
        )


@pytest.mark.parametrize("seed", range(3))
def test_arguments_validate_whatever_the_model_wants(tiny_model, seed):
    properties = {
        "code": {"type": "string", "pattern": "^[a-c]{2}$"},
        "sizes": {"type": "array", "items": {"$ref": "#/$defs/size"}, "maxItems": 2, "uniqueItems": True},
    }
    parameters = {"properties": properties, "required": list(properties), "$defs": {"size": {"enum": [1, 2]}}}
    tools = [{"name": "order", "parameters": parameters}, {"name": "ping"}]
    for tool in tools:
        settings = {"tool_choice": tool["name"], "mode": "generate", "temperature": 2, "seed": seed}
        (written,) = tiny_model.chat("a", tools=tools, **settings).tool_calls
        jsonschema.validate(written.arguments, tool.get("parameters", {"const": {}}))


def test_typed_output_and_a_forced_tool_are_extracted(tiny_model):
    expected = tiny_model.extract("You charged me twice.", Ticket)
    stream = tiny_model.stream_chat("You charged me twice.", json_schema=Ticket, mode="extract")
    assert json.loads("".join(stream)) == expected.values
    assert (stream.result.parsed, stream.result.mode) == (expected.instance, "extract")
    reply = tiny_model.chat("You charged me twice.", tools=[Ticket], tool_choice="Ticket", mode="extract")
    assert made(reply) == [("Ticket", expected.values)]
    cut = tiny_model.chat("You charged me twice.", json_schema=Ticket, mode="extract", max_tokens=3)
    assert (cut.finish_reason, cut.parsed, cut.completion_tokens) == ("length", None, 3)


PERSON = {
    "type": "object",
    "properties": {"a": {"type": "string", "description": "The name"}, "b": {"type": "integer"}},
    "required": ["a", "b"],
}


def extracting(folder, answer, **values):
    """Its extraction gives `values`, of which None has failed. `seen` has the prompts, states and schemas."""
    seen = []
    model = talking(folder, lambda prompt: seen.append(prompt) or answer)

    def extract(state, form, *_):
        seen.append((state, form.schema.get("description")))
        answers = {
            k: sayso.Extracted("open", v, failed=v is None, reason="Not there.") for k, v in values.items()
        }
        yield []
        return sayso.Extraction(values, answers, Timing(0, 0, 0, 0), Usage())

    model.jobs.replier.extract = extract
    return model, seen


def test_the_rule_picks_the_way_and_either_way_sees_everything(folder):
    messages = [{"role": "system", "content": "Be exact."}, {"role": "user", "content": "Ada is 36."}]
    model, seen = extracting(folder, '{"a": "Bo", "b": 1}', a="Ada", b=36)
    assert model.chat(messages, json_schema=PERSON).parsed == {"a": "Ada", "b": 36}
    assert seen[-1] == ("Ada is 36.", "Be exact.")
    example = [*messages, {"role": "assistant", "content": '{"a": "Ada", "b": 36}'}, messages[1]]
    for given, settings in ((messages, {"mode": "generate"}), (messages, {"logprobs": 1}), (example, {})):
        reply = model.chat(given, json_schema=PERSON, **settings)
        assert (reply.parsed, reply.mode) == ({"a": "Bo", "b": 1}, "generate")
        assert "Be exact." in seen[-1] and "The name" in seen[-1]
    assert model.chat("Invent someone.", json_schema=PERSON).parsed == {"a": "Bo", "b": 1}


def test_a_schemas_title_is_not_shown_beside_a_field_of_that_name():
    assert "Recipe" in shown_schema({"title": "Recipe", "properties": {"name": {}}})
    assert "Recipe" not in shown_schema({"title": "Recipe", "properties": {"title": {}}})


def test_a_value_that_is_not_in_the_text_is_written_with_a_notice_or_refused(folder):
    model, _ = extracting(folder, '{"a": "Ada", "b": 7}', a="Ada", b=None)
    reply = model.chat("Ada is in the garden.", json_schema=PERSON)
    assert reply.parsed == {"a": "Ada", "b": 7} and "Field 'b': Not there." in reply.notices[0]
    assert list(reply.extraction.failures) == ["b"]
    with pytest.raises(sayso.SaysoError, match="Field 'b': Not there"):
        model.chat("Ada is in the garden.", json_schema=PERSON, mode="extract")
    model, _ = extracting(folder, '{"a": "Bo", "b": 7}', a=None, b=36)
    assert model.chat("She is 36.", json_schema=PERSON).parsed == {"a": "Bo", "b": 36}


@pytest.mark.parametrize(
    ("stop", "text", "reason"),
    [
        ("END", '{"a": "Ada", "b": 7}', "stop"),
        (" ", '{"a":"Ada","b":7}', "stop"),
        ("da", '{"a":"A', "length"),
    ],
)
def test_a_stop_string_never_passes_off_cut_json_as_whole(folder, stop, text, reason):
    model = talking(folder, lambda _: '{"a": "Ada", "b": 7}')
    stream = model.stream_chat("a", json_schema=PERSON, mode="generate", stop=stop)
    assert ("".join(stream), stream.result.text, stream.result.finish_reason) == (text, text, reason)
