"""Through the unmodified openai client."""

import json
from typing import Literal

import openai
import pydantic
import pytest

import sayso
from tests.server.serving import STATE

MESSAGES = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": STATE}]
PREDICATE = {"type": "predicate", "instructions": "Refund?"}


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="anything", max_retries=0) as client:
        yield client


def test_decisions_keep_their_order_names_and_types(client, tiny_model):
    choices = [{"value": True}, {"value": "true", "description": "the word"}]
    questions = [
        {"type": "score", "name": "z", "instructions": "Anger?", "levels": [{"label": "b"}, {"label": "a"}]},
        {
            "type": "choice",
            "name": "z",
            "instructions": [{"type": "input_text", "text": "Which?"}],
            "choices": choices,
        },
        PREDICATE,
        PREDICATE | {"name": "question_3"},
    ]
    response = client.decisions.create(model="gpt-x", input=STATE, questions=questions, safety_identifier="u")
    schema = {
        "a": sayso.Score("Anger?", ["b", "a"]),
        "b": sayso.Choice("Which?", {True: None, "true": "the word"}),
        "c": sayso.YesNo("Refund?"),
    }
    expected = tiny_model.decide(STATE, schema, isolate=True)
    score, choice, predicate, _ = response.answers
    assert [answer.name for answer in response.answers] == ["z", "z", None, "question_3"]
    assert [(p.value, p.label) for p in score.probabilities] == [(0, "b"), (1, "a")]
    assert score.score == pytest.approx(expected["a"].probabilities[1], abs=1e-4)
    probabilities = {p.value: p.probability for p in choice.probabilities}
    assert probabilities == pytest.approx(expected["b"].probabilities, abs=1e-4)
    assert choice.choice == expected["b"].value
    assert predicate.probability == pytest.approx(expected["c"].probabilities[True], abs=1e-4)
    assert (predicate.calibrated, predicate.abstained) == (False, False)
    openai.types.Decision.model_validate(response.to_dict())


@pytest.mark.parametrize(
    ("items", "text"),
    [
        ([{"role": "user", "content": [{"type": "input_json", "data": {"a": [1]}}]}], "a: [1]"),
        (
            [
                {"role": "user", "content": "Hi"},
                {"type": "function_call", "call_id": "1", "name": "look", "arguments": "{}"},
                {"type": "function_call_output", "call_id": "1", "output": "late"},
                {"role": "assistant", "content": [{"type": "output_text", "text": "Sorry"}]},
            ],
            'user: Hi\ntool call "1": look({})\ntool output "1": late\nassistant: Sorry',
        ),
    ],
)
def test_items_are_read_as_text(client, items, text):
    given, plain = (
        client.decisions.create(model="gpt-x", input=i, questions=[PREDICATE]) for i in (items, text)
    )
    assert given.answers[0].probability == pytest.approx(plain.answers[0].probability, abs=1e-6)
    assert given.usage.input_tokens == plain.usage.input_tokens


@pytest.mark.parametrize(
    ("arguments", "param"),
    [
        (
            {"input": [{"role": "user", "content": [{"type": "input_image", "image_url": "x"}]}]},
            "input[0].content[0]",
        ),
        ({"input": [{"type": ["odd"]}]}, "input[0]"),
        ({"input": [{"role": {}, "content": "a"}]}, "input[0].role"),
        ({"input": 5}, "input"),
        ({"questions": [PREDICATE, {"type": "choice", "instructions": "?", "choices": []}]}, "questions[1]"),
        ({"questions": [{"type": "choice", "instructions": "?"}]}, "questions[0].choices"),
    ],
)
def test_a_faulty_decision_says_where(client, arguments, param):
    with pytest.raises(openai.BadRequestError) as raised:
        client.decisions.create(**{"model": "gpt-x", "input": STATE, "questions": [PREDICATE]} | arguments)
    assert (raised.value.param, raised.value.type) == (param, "invalid_request_error")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"temperature": 0.9, "top_p": 0.8, "seed": 3},
        {"frequency_penalty": 2, "top_p": 0},
        {"presence_penalty": 2},
    ],
)
def test_chat_is_generate_whole_or_streamed(client, tiny_model, settings):
    expected = tiny_model.generate([MESSAGES[0] | {"role": "system"}, MESSAGES[1]], max_tokens=12, **settings)
    asked = {"model": "gpt-x", "messages": MESSAGES, "max_completion_tokens": 12, **settings}
    whole = client.chat.completions.create(**asked, user="u", metadata={"a": "b"}, n=1)
    assert whole.choices[0].message.content == expected.text
    assert whole.choices[0].finish_reason == expected.finish_reason
    assert whole.usage.prompt_tokens == expected.prompt_tokens
    assert whole.usage.completion_tokens == len(expected.token_ids)
    *chunks, last = client.chat.completions.create(
        **asked, stream=True, stream_options={"include_usage": True}
    )
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected.text
    assert chunks[-1].choices[0].finish_reason == expected.finish_reason
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)


@pytest.mark.parametrize("temperature", [0, 1])
def test_several_choices_with_their_logprobs(client, tiny_model, temperature):
    settings = {"max_tokens": 4, "temperature": temperature, "logit_bias": {70: 3}}
    expected = [tiny_model.generate(STATE, seed=seed, logprobs=2, **settings) for seed in (5, 6, 7)]
    asked = {
        "model": "gpt-x",
        "messages": MESSAGES[1:],
        "n": 3,
        "seed": 5,
        "logprobs": True,
        "top_logprobs": 2,
    }
    whole = client.chat.completions.create(**asked, **settings)
    chunks = [chunk.choices[0] for chunk in client.chat.completions.create(**asked, **settings, stream=True)]
    assert whole.usage.completion_tokens == sum(len(each.token_ids) for each in expected)
    for index, (choice, each) in enumerate(zip(whole.choices, expected, strict=True)):
        own = [chunk for chunk in chunks if chunk.index == index]
        assert choice.message.content == "".join(chunk.delta.content or "" for chunk in own) == each.text
        for found in (choice.logprobs.content, [t for c in own if c.logprobs for t in c.logprobs.content]):
            assert [t.logprob for t in found] == pytest.approx([t.logprob for t in each.logprobs], abs=1e-3)
            assert {len(token.top_logprobs) for token in found} == {2}


def test_response_format_with_a_pydantic_model_and_the_answer_sent_back(client):
    class Ticket(pydantic.BaseModel):
        team: Literal["billing", "shipping"]
        refund: bool

    message = (
        client.chat.completions.parse(model="gpt-x", messages=MESSAGES, response_format=Ticket)
        .choices[0]
        .message
    )
    assert message.parsed == Ticket(**json.loads(message.content))
    again = client.chat.completions.create(
        model="gpt-x",
        messages=[*MESSAGES, message.model_dump(warnings=False), MESSAGES[1]],
        response_format={"type": "json_object"},
        max_tokens=4,
    )
    assert again.choices[0].message.content.startswith("{")


@pytest.mark.parametrize(
    ("arguments", "param"),
    [
        ({"n": 17}, "n"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"logit_bias": {"five": 1}}, "logit_bias"),
        ({"functions": [{"name": "f"}]}, "functions"),
        ({"tools": [{"type": "custom", "custom": {"name": "f"}}]}, "tools[0].type"),
        ({"reasoning_effort": "high"}, "reasoning_effort"),
        ({"extra_body": {"best_of": 3}}, "best_of"),
        ({"max_tokens": 1, "max_completion_tokens": 2}, "max_tokens"),
        ({"messages": [{"role": "user", "content": "a", "audio": {"id": "a"}}]}, "messages[0].audio"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "messages[0].content[0]"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema"),
        ({"temperature": -1}, None),
        ({"stream": True, "extra_body": {"regex": "("}}, None),
    ],
)
def test_what_cannot_be_honoured_is_refused(client, arguments, param):
    with pytest.raises(openai.BadRequestError) as raised:
        client.chat.completions.create(**{"model": "gpt-x", "messages": MESSAGES} | arguments)
    assert raised.value.param == param


@pytest.mark.parametrize("stream", [False, True])
def test_too_many_logprobs_are_refused(client, stream):
    asked = {"model": "gpt-x", "messages": MESSAGES, "n": 16, "logprobs": True, "top_logprobs": 20}
    with pytest.raises(openai.BadRequestError, match=r"100,128 .* 100,000\..* 297 tokens") as raised:
        client.chat.completions.create(**asked, max_tokens=298, stream=stream)
    assert raised.value.param == "top_logprobs"
    allowed = client.chat.completions.create(**asked, max_tokens=297, extra_body={"regex": "a"})
    assert len(allowed.choices) == 16


def test_a_responses_logprobs_count_only_tokens_that_fit_the_context(client, tiny_model, monkeypatch):
    asked = {"model": "gpt-x", "input": "Hi", "top_logprobs": 20, "extra_body": {"regex": "a"}}
    most = 21 * tiny_model.runtime.info.context
    monkeypatch.setattr("sayso.server.routes.chatting._MOST_LOGPROBS", most)
    assert client.responses.create(**asked, max_output_tokens=10**9).output_text == "a"
    monkeypatch.setattr("sayso.server.routes.chatting._MOST_LOGPROBS", most - 1)
    with pytest.raises(openai.BadRequestError, match="log-probabilities"):
        client.responses.create(**asked, max_output_tokens=10**9)


def test_models(client, tiny_folder):
    assert [model.id for model in client.models.list()] == [
        tiny_folder.name,
        "triage",
        "gpt-x",
        "mine",
        "jev-latest",
    ]
    assert client.models.retrieve("triage").id == "triage"
    with pytest.raises(openai.NotFoundError):
        client.chat.completions.create(model=str(tiny_folder), messages=MESSAGES)
