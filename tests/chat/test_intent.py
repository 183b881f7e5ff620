import pytest

from sayso.chat.conversation import Conversation
from sayso.chat.intent import asks_about_text, needs_the_request

LONG = "The parcel came late and the box was wet. " * 30


def about_text(*texts, system=""):
    turns = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]
    return asks_about_text(Conversation.of([{"role": "system", "content": system}, *turns]))


@pytest.mark.parametrize(
    "text",
    [
        "Jason is 25 years old.",
        "Extract Jason is 25 years old",
        "Name: Ada\nCity: Bonn",
        "Who wrote this?\n\nSee you soon, Tom",
        "Create a record from this: Lena, Bonn",
        "王芳住在北京，是一名医生。",
        LONG + "Please explain the delay.",
    ],
)
def test_a_text_with_or_without_a_question_is_extracted_from(text):
    assert about_text(text)


@pytest.mark.parametrize(
    "text",
    [
        "Invent a recipe",
        "Could you please write a poem about 3 cats?",
        "Create a character. He is 30.",
        "What is the capital of France?",
        "Question: What is the capital of France?",
        "bob: Task: Create a character. He is 30.",
        "Translate: Ada is 36. She lives in Bonn.",
        "The solar system",
        "Something sweet for a rainy afternoon",
        "Extract the name from the document above.",
        "Erfinde ein Rezept mit 3 Eiern.",
        LONG + "\n\nDraft a reply.",
        " ",
    ],
)
def test_a_request_that_does_not_hold_its_answer_is_generated(text):
    assert not about_text(text)


@pytest.mark.parametrize(
    ("instructions", "fields", "needed"),
    [
        ("", {"answer": {"type": "boolean"}}, True),
        (
            "",
            {"answer": {"type": "boolean", "description": "Is it spam?"}, "spam": {"type": "boolean"}},
            False,
        ),
        ("Say Billing if an invoice comes up.", {"team": {"enum": ["billing", "other"]}}, True),
        ("Choose billing or other. If unsure, guess.", {"team": {"enum": ["billing", "other"]}}, False),
    ],
)
def test_a_decision_is_not_made_without_its_question_or_its_rule(instructions, fields, needed):
    assert needs_the_request(instructions, {"properties": fields}) == needed


def test_instructions_and_earlier_turns_count():
    assert about_text("Can you write me a refund?", system="You are helpful. Classify each ticket.")
    assert not about_text("Extract the name.", system="You extract data. The document: Ada is 36.")
    assert not about_text("What was wet?", system=f"Identify the answer in this report. {LONG}")
    assert about_text("Ada is 36.", system=f"Identify the person. {LONG}")
    assert not about_text("Rents rose 9% in Dublin.", system="You write headlines.")
    assert about_text("I am Ada, from London.", "How old are you?", "36")
    assert not about_text("Invent a recipe.", "For how many?", "For 4 people.")
    assert not about_text("Bo is 20.", '{"name": "Bo"}', "Ada is 36.")
