"""The libraries that people use, unmodified and with their defaults, against the default model on loopback."""

import json
import socket

import openai
import pydantic
import pytest

import sayso
from tests.server.serving import serving

TEXT = "Ada Lovelace is 36 years old."
MESSAGES = [{"role": "user", "content": TEXT}]
MODEL = "gpt-4o"  # a server with one model answers to any name


class Record(pydantic.BaseModel):
    a: int = pydantic.Field(description="The person's age in years")
    b: str = pydantic.Field(description="The person's name")


@pytest.fixture(scope="module", autouse=True)
def environment():
    with serving(sayso.load()) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        patch.setenv("OPENAI_API_KEY", "anything")
        patch.setenv("LANGSMITH_TRACING_V2", "false")  # which outranks whatever a developer has set
        elsewhere, look_up = [], socket.getaddrinfo

        def only_loopback(host, *arguments, **keywords):
            if host not in ("127.0.0.1", b"127.0.0.1"):
                elsewhere.append(host)
                raise OSError("The tests reach only loopback.")
            return look_up(host, *arguments, **keywords)

        patch.setattr(socket, "getaddrinfo", only_loopback)
        yield
        assert not elsewhere


def chat_parse():
    completion = openai.OpenAI().chat.completions.parse(
        model=MODEL, messages=MESSAGES, response_format=Record
    )
    assert completion.mode == "extract"
    return completion.choices[0].message.parsed


def chat_stream():
    with openai.OpenAI().chat.completions.stream(
        model=MODEL, messages=MESSAGES, response_format=Record
    ) as stream:
        return stream.get_final_completion().choices[0].message.parsed


def responses_parse():
    return openai.OpenAI().responses.parse(model=MODEL, input=TEXT, text_format=Record).output_parsed


def responses_stream():
    with openai.OpenAI().responses.stream(model=MODEL, input=TEXT, text_format=Record) as stream:
        return stream.get_final_response().output_parsed


def with_instructor():
    import instructor

    return instructor.from_provider(f"openai/{MODEL}").create(response_model=Record, messages=MESSAGES)


def with_pydantic_ai():
    from pydantic_ai import Agent

    return Agent(f"openai:{MODEL}", output_type=Record).run_sync(TEXT).output


def with_langchain():
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model=MODEL).with_structured_output(Record).invoke(TEXT)


@pytest.mark.parametrize(
    "ask",
    [
        chat_parse,
        chat_stream,
        responses_parse,
        responses_stream,
        with_instructor,
        with_pydantic_ai,
        with_langchain,
    ],
)
def test_fields_that_only_their_descriptions_explain(ask):
    assert ask().model_dump() == {"a": 36, "b": "Ada Lovelace"}


def test_a_request_to_compose_is_written():
    asked = {"model": MODEL, "input": "Invent a person.", "text_format": Record}
    response = openai.OpenAI().responses.parse(**asked)
    assert response.mode == "generate" and response.output_parsed.b not in asked["input"]


def test_a_tool_loop():
    city = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    function = {
        "name": "get_temperature",
        "description": "Get the temperature in a city.",
        "parameters": city,
    }
    asked = {"model": MODEL, "tools": [{"type": "function", "function": function}], "max_tokens": 40}
    create, degrees = openai.OpenAI().chat.completions.create, {"Oslo": "3", "Rome": "27"}
    messages = [{"role": "user", "content": "What is the temperature in Oslo and in Rome?"}]
    messages.append(create(messages=messages, **asked).choices[0].message)
    for call in messages[1].tool_calls:
        result = degrees[json.loads(call.function.arguments)["city"]]
        messages.append({"role": "tool", "tool_call_id": call.id, "content": f"{result} C"})
    answer = create(messages=messages, **asked).choices[0].message.content
    assert "3" in answer and "27" in answer
