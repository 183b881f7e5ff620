"""Through the unmodified typesafe-sdk."""

import httpx2
import pytest
import typesafe_sdk
from typesafe_sdk import TypeSafeAPIError, TypeSafeClient

import sayso
from sayso.server.routes.hosted import choice_confidence, expected_level, score_confidence
from tests.server.serving import QUESTIONS, STATE, serving


@pytest.fixture
def client(server, monkeypatch):
    monkeypatch.setenv("TYPESAFE_BASE_URL", server.url)
    monkeypatch.setenv("TYPESAFE_API_KEY", "anything")
    with TypeSafeClient(timeout=60) as client:
        yield client


def test_the_answers_are_those_of_isolated_questions_in_process(client, tiny_model):
    response = client.system_one(state=STATE, questions=QUESTIONS)
    expected = tiny_model.decide(STATE, QUESTIONS, isolate=True)
    team, refund, anger = (response.answers[name] for name in QUESTIONS)
    assert team.choice == expected["team"].value
    assert team.probabilities == pytest.approx(expected["team"].probabilities, abs=1e-4)
    assert team.confidence == pytest.approx(2 * expected["team"].probability - 1, abs=1e-3)
    assert refund.noul == pytest.approx(expected["refund"].probabilities[True], abs=1e-4)
    probabilities = expected["anger"].probabilities
    assert anger.score == pytest.approx(probabilities[1] + 2 * probabilities[2], abs=1e-3)
    assert list(anger.legend.values()) == ["calm", "annoyed", "furious"]
    assert sum(anger.probabilities.values()) == pytest.approx(1, abs=1e-12)
    assert response.usage.input_tokens == expected.usage.tokens_run + expected.usage.tokens_cached
    assert response.request_id.startswith("req_")


def test_an_answer_depends_neither_on_its_key_nor_on_the_other_questions(client):
    together = client.system_one(state=STATE, questions=QUESTIONS).answers["refund"]
    for key in ("type", "questions", "properties", "x y"):
        alone = client.system_one(state=STATE, questions={key: QUESTIONS["refund"]}).answers[key]
        assert alone.noul == pytest.approx(together.noul, abs=1e-4)


def test_the_shared_layout_is_opt_in(client, tiny_model):
    shared, isolated = (tiny_model.decide(STATE, QUESTIONS, isolate=i)["refund"] for i in (False, True))
    assert abs(shared.probabilities[True] - isolated.probabilities[True]) > 1e-3
    expected = pytest.approx(shared.probabilities[True], abs=1e-4)
    asked = client.system_one(state=STATE, questions=QUESTIONS, extra_body={"isolate": False})
    assert asked.answers["refund"].noul == expected
    with serving(tiny_model, isolate=False) as server:
        answers = server.post("/v1/systemone", json={"state": STATE, "questions": QUESTIONS}).json()[
            "answers"
        ]
    assert answers["refund"]["noul"] == expected


def test_a_zstd_body_with_objects_for_text(server):
    encodings = []
    hooks = {"request": [lambda request: encodings.append(request.headers.get("content-encoding"))]}
    levels = [{"level": "low"}, ["high"]]
    questions = {
        "size": typesafe_sdk.Score(instructions={"task": "rate"}, criteria=levels),
        "late": typesafe_sdk.Noul(criteria={"true": "It is late."}),
    }
    http = httpx2.Client(event_hooks=hooks)
    with TypeSafeClient(api_key="a", base_url=server.url, http_client=http, timeout=60) as client:
        response = client.system_one(state={"ticket": "The parcel is late. " * 60}, questions=questions)
    assert encodings == ["zstd"]
    assert list(response.answers["size"].legend.values()) == levels


def test_a_fitted_folder_is_served_under_its_name(client, server, fit_folder):
    assert {"triage", "mine", "gpt-x", "jev-latest"} < {model.name for model in client.models.list().models}
    body = server.post("/v1/systemone", json={"model": "mine", "state": STATE, "questions": QUESTIONS}).json()
    expected = sayso.load(fit_folder).decide(STATE, isolate=True)["refund"]
    assert body["model"] == "triage"
    assert body["answers"]["refund"]["noul"] == pytest.approx(expected.probabilities[True], abs=1e-3)
    assert [(a["calibrated"], a["abstained"]) for a in body["answers"].values()] == [
        (False, False),
        (True, False),
        (False, False),
    ]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ({"extra_body": {"questions": {"q": {"type": "noul"}}}}, 422, "questions.q: it asks nothing"),
        ({"questions": {"q": {"type": "box", "instructions": "Where?"}}}, 422, "'box'"),
        ({"extra_body": {"state": 5}}, 422, "state: Give a string, an object or an array"),
        ({"extra_body": {"isolated": True}}, 422, "isolated: This parameter is not supported"),
        ({"extra_body": {"assets": {"a": {"format": "png"}}}}, 422, "Images are not supported"),
        ({"model": "jev-9"}, 404, "give the server an alias of that name"),
        ({"state": "7 " * 110_000}, 400, "the limit is"),
    ],
)
def test_errors_reach_the_client_in_words(client, arguments, status, words):
    with pytest.raises(TypeSafeAPIError, match=words) as raised:
        client.system_one(**{"state": STATE, "questions": QUESTIONS} | arguments)
    assert raised.value.status == status
    assert raised.value.request_id
    if status == 400:
        assert raised.value.body["detail"]["error_type"] == "max_tokens_exceeded"


def test_a_cut_is_asked_for_and_reported(server):
    body = {"state": "7 " * 2500, "questions": {"refund": QUESTIONS["refund"]}, "truncate": True}
    assert server.post("/v1/systemone", json=body).json()["usage"]["tokens_cut"] > 0


def test_the_protocols_formulas():
    assert choice_confidence([0.47, 0.28, 0.25]) == pytest.approx(0.205)
    assert score_confidence([0, 0.56, 0.44]) == pytest.approx(0.34)
    assert expected_level([0, 0.56, 0.44]) == pytest.approx(1.44)
    assert choice_confidence([1.0]) == score_confidence([1.0]) == 1
    assert score_confidence([0.5, 0, 0.5]) == 0
