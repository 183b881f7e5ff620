"""Tools and the Responses API, through the unmodified openai client."""

import json
import threading

import openai
import pydantic
import pytest

from sayso.server.scheduler import AdmissionLimits
from tests.chat.talking import call, talking, with_template
from tests.server.serving import PATIENCE, gated, metric, send_only, serving, until

PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FLAT = {"type": "function", "name": "weather", "parameters": PARAMETERS, "strict": True}
NESTED = {"type": "function", "function": {"name": "weather", "parameters": PARAMETERS, "strict": True}}
ASKED = [{"role": "user", "content": "Is it warm?"}]
CITIES = [{"city": "Oslo"}, {"city": "Rome"}]


def answer(prompt):
    if "JSON that follows" in prompt:
        return '{"city": "Bonn"}'
    if "Tools: " in prompt and "sunny" not in prompt:
        return ";".join(call("weather", json.dumps(city)) for city in CITIES)
    return "Yes, é."


@pytest.fixture(scope="module")
def model(tiny_folder, tmp_path_factory):
    return talking(with_template(tiny_folder, tmp_path_factory.mktemp("tools")), answer, ["weather"])


@pytest.fixture(scope="module")
def server(model):
    with serving(model) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    options = {"api_key": "anything", "max_retries": 0, "_strict_response_validation": True}
    with openai.OpenAI(base_url=f"{server.url}/v1", **options) as client:
        yield client


@pytest.mark.parametrize("streamed", [False, True])
def test_a_tool_loop_in_chat(client, streamed):
    def ask(messages):
        if not streamed:
            return client.chat.completions.parse(model="any", messages=messages, tools=[NESTED]).choices[0]
        with client.chat.completions.stream(model="any", messages=messages, tools=[NESTED]) as stream:
            return stream.get_final_completion().choices[0]

    first = ask(ASKED)
    assert [each.function.parsed_arguments for each in first.message.tool_calls] == CITIES
    assert (first.finish_reason, first.message.content) == ("tool_calls", None)
    results = [{"role": "tool", "tool_call_id": c.id, "content": "sunny"} for c in first.message.tool_calls]
    second = ask([*ASKED, first.message.model_dump(), *results])
    assert (second.finish_reason, second.message.content, second.message.tool_calls) == (
        "stop",
        "Yes, é.",
        None,
    )


@pytest.mark.parametrize("streamed", [False, True])
def test_a_tool_loop_in_responses(client, streamed):
    def ask(items):
        if not streamed:
            return client.responses.parse(model="any", input=items, tools=[FLAT])
        with client.responses.stream(model="any", input=items, tools=[FLAT]) as stream:
            return stream.get_final_response()

    first = ask(ASKED)
    assert [item.parsed_arguments for item in first.output] == CITIES
    results = [
        {"type": "function_call_output", "call_id": c.call_id, "output": "sunny"} for c in first.output
    ]
    second = ask([*ASKED, *first.output, *results])
    assert (second.output_text, second.status) == ("Yes, é.", "completed")
    items = [*ASKED, *first.output, *results, *second.output, *ASKED]
    assert client.responses.create(model="any", input=items).output_text == "Yes, é."


def test_a_streamed_response_has_every_event_in_order(client):
    asked = {"model": "any", "input": "Hi", "include": ["message.output_text.logprobs"], "top_logprobs": 2}
    events = list(client.responses.create(**asked, stream=True))
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert list(dict.fromkeys(event.type.removeprefix("response.") for event in events)) == [
        *("created", "in_progress", "output_item.added", "content_part.added", "output_text.delta"),
        *("output_text.done", "content_part.done", "output_item.done", "completed"),
    ]
    assert "".join(e.delta for e in events if e.type.endswith("delta")) == events[-1].response.output_text
    (part,) = client.responses.create(**asked).output[0].content
    assert b"".join(bytes(each.bytes) for each in part.logprobs).decode() == part.text == "Yes, é."
    assert {len(each.top_logprobs) for each in part.logprobs} == {2}


def test_a_response_is_typed_or_says_that_it_was_cut(client, model):
    class Place(pydantic.BaseModel):
        city: str

    asked = {"model": "any", "input": "Hi", "extra_body": {"mode": "generate"}}
    response = client.responses.parse(**asked, text_format=Place, store=True)
    assert (response.output_parsed, response.store, response.mode) == (Place(city="Bonn"), False, "generate")
    assert response.model == client.models.retrieve("any").id == model.name.rpartition("/")[2]
    cut = client.responses.create(**asked, max_output_tokens=1)
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert cut.usage.output_tokens == 1


@pytest.mark.parametrize(
    ("arguments", "param", "words"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id", "stores no"),
        ({"conversation": "conv_1"}, "conversation", "stores no"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "input[0]", "stores no"),
        (
            {"input": [{"role": "user", "content": [{"type": "input_image"}]}]},
            "input[0].content[0]",
            "input_image",
        ),
        ({"input": [{"type": "reasoning"}]}, "input[0]", "reasoning"),
        ({"input": []}, "input", "empty"),
        ({"tools": [{"type": "web_search"}]}, "tools[0]", "web_search"),
        ({"tools": [FLAT] * 129}, "tools", "128"),
        ({"reasoning": {"effort": "high"}}, "reasoning", "cannot honour"),
        ({"background": True}, "background", "cannot honour"),
        ({"input": "a " * 9000, "tools": [FLAT], "stream": True}, None, "context"),
    ],
)
def test_what_responses_cannot_honour_is_refused_by_name(client, arguments, param, words):
    with pytest.raises(openai.BadRequestError, match=words) as raised:
        client.responses.create(**{"model": "any", "input": "Hi"} | arguments)
    assert raised.value.param == param


def test_a_full_queue_refuses_before_a_stream_begins_and_a_client_that_leaves_frees_it(tiny_folder):
    typed = {"input": "Invent one.", "text": {"format": {"type": "json_object"}}, "stream": True}
    model = gated(tiny_folder)
    with serving(model, limits=AdmissionLimits(max_requests=2)) as server:
        model.runtime.hold()
        with send_only(server, "/v1/responses", typed):
            assert model.runtime.entered.wait(PATIENCE)
            refused = server.post("/v1/responses", json=typed | {"tools": [FLAT]})
            assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        until(lambda: metric(server, 'sayso_requests_total{route="/v1/responses",status="499"}') == 1)
        model.runtime.open.set()
        until(lambda: metric(server, "sayso_requests_in_progress") == 0)


def test_no_grammar_is_compiled_on_the_models_thread(client, server, model, monkeypatch):
    threads = []
    screen = lambda _: threads.append(threading.current_thread().name)  # noqa: E731
    monkeypatch.setattr(model.vocabulary.grammars, "screen", screen)
    tools = [FLAT | {"parameters": PARAMETERS | {"title": "New"}}, FLAT | {"name": "other"}]
    assert len(client.responses.create(model="any", input="Hi", tools=tools).output) == 2
    assert len(threads) == 2 and "sayso-model" not in threads  # the arguments, and the second call's name
    until(lambda: metric(server, "sayso_requests_in_progress") == 0)
