"""The real default model on every sample that a newcomer meets, with the answers that any reader would give.

Never reword a sample to make it pass, or train on one. A field on which readers would differ is left out, and a
set has the answers that would all do. The answers are model-labelled.
"""

import functools
import re
from pathlib import Path

import pytest

import sayso
from sayso import Choice, Score, YesNo
from sayso.checkpoint.source import DEFAULT_MODEL
from sayso.schema import read_schema

ROOT = Path(__file__).parents[2]

KNOWN_MISSES = {"page-support.urgency", "tweet.3"}
"""What the shipped adapter gets wrong, by the tests' ids. A test that starts to pass must be taken out."""

README = {
    "team": Choice("Which team should handle this?", ["billing", "shipping", "technical"]),
    "refund": YesNo("Does the customer want money back?"),
    "anger": Score("How angry is the customer?", ["calm", "annoyed", "furious"]),
}
TUTORIAL = ROOT / "examples" / "triage.yaml"
FITTED = "the tutorial's schema, fitted"
AIRLINE = {
    "team": Choice("Which team should handle this?", ["baggage", "bookings", "customer care", "loyalty"])
}
PLAIN = {"wants_refund": False, "threatens_to_cancel": False, "language": "English"}
NO_REFUND = "Still no package. I don't want my money back, I want my order."

SAMPLES = {  # each is a schema, a state and its answers
    "demo": (
        "support-triage",
        "You charged my card twice for the March invoice. Refund the second payment today, or I am cancelling.",
        {
            "team": "billing",
            "urgency": {"high", "critical"},
            "mood": {"furious", "annoyed"},
            "wants_refund": True,
            "threatens_to_cancel": True,
            "language": "English",
        },
    ),
    "readme": (README, "You charged me twice. Fix it.", {"team": "billing", "anger": {"annoyed", "furious"}}),
    "parcel": (
        README,
        "Where is my parcel?",
        {"team": "shipping", "refund": False, "anger": {"calm", "annoyed"}},
    ),
    "login": (README, {"subject": "Login", "body": "It crashes."}, {"team": "technical", "refund": False}),
    "twice": (
        "support-triage",
        "You charged me twice.",
        {
            "team": "billing",
            "mood": {"annoyed", "neutral"},
            "threatens_to_cancel": False,
            "language": "English",
        },
    ),
    "parcel-file": ("support-triage", "Where is my parcel?", {"team": "shipping", **PLAIN}),
    "serving": (
        "support-triage",
        "You charged me twice. Fix it.",
        {
            "team": "billing",
            "mood": {"furious", "annoyed"},
            "threatens_to_cancel": False,
            "language": "English",
        },
    ),
    "page-support": (
        "support-triage",
        "My parcel was due on Monday and the tracking page has not moved since. "
        "It is a birthday present, so I need it by Friday. Could you find out where it is?",
        {"team": "shipping", "urgency": {"normal", "high"}, "mood": {"annoyed", "neutral"}, **PLAIN},
    ),
    "page-fraud": (
        "fraud-review",
        "The account's email and phone number were changed at 03:12 from a new device in another country. "
        "Nine minutes later it sent $4,900 to a new payee. Its usual payments are under $80.",
        {
            "fraud_risk": "high",
            "fraud_type": "account takeover",
            "unusual_location": True,
            "unusual_amount": True,
            "account_details_changed": True,
            "action": {"verify identity", "hold for review", "block"},
        },
    ),
    "page-code": (
        "code-security",
        'name = request.args["name"]\ncursor.execute("SELECT * FROM users WHERE name = \'" + name + "\'")',
        {
            "vulnerable": True,
            "vulnerability": "SQL injection",
            "severity": {"high", "critical"},
            "uses_untrusted_input": True,
            "contains_secret": False,
        },
    ),
    "page-categories": (
        "categories-255",
        "Wireless over-ear headphones with noise cancelling and a 30-hour battery.",
        {"product_category": "headphones"},
    ),
    "billed": (
        TUTORIAL,
        "I was billed twice. Please send one payment back.",
        {"team": "billing", "refund": True},
    ),
    "no-refund": (TUTORIAL, NO_REFUND, {"team": "shipping", "refund": False}),
    "policy": (
        TUTORIAL,
        "What is your refund policy for annual plans? I'm thinking of signing up.",
        {"team": "billing", "refund": False},
    ),
    "late": (TUTORIAL, "My parcel is late.", {"team": "shipping", "refund": False}),
    "fitted-no-refund": (FITTED, NO_REFUND, {"team": "shipping", "refund": False}),
    "fitted-scanner": (
        FITTED,
        "The QR scanner opens a black screen.",
        {"team": "technical", "refund": False},
    ),
    "fitted-never-came": (
        FITTED,
        "My parcel never came. Refund it, please.",
        {"team": "shipping", "refund": True},
    ),
    "fitted-twice": (FITTED, "You charged me twice.", {"team": "billing"}),
    "fitted-parcel": (FITTED, "Where is my parcel?", {"team": "shipping", "refund": False}),
    "fitted-card": (FITTED, "My card has not arrived.", {"refund": False}),
    "lost-bag": (AIRLINE, "You lost my bag in Denver, I want my bag fee refunded", {"team": "baggage"}),
}

EXTRACTIONS = {  # each is the closed field of a sample's schema, its state and its value
    "manual": (
        ["damaged", "late"],
        "The lamp that I ordered on 3 March 2025 came cracked. Maria Olsen",
        "damaged",
    ),
    "page": (
        ["damaged", "late", "wrong item"],
        "Hello, I ordered a desk lamp on 3 March 2025 (order KL-48213) and paid $39.90. "
        "It arrived with a cracked base. Could you send a new one? Thanks, Maria Olsen",
        "damaged",
    ),
}

TWEETS = {  # whether a bag was lost
    "Flight cancelled and nobody at the desk to rebook us.": False,
    "Three hours on the tarmac, and not even water.": False,
    "Thanks to the crew on 214, lovely trip.": False,
    "I landed in Boston. My suitcase did not.": True,
}


def case(name, *values):
    marks = [pytest.mark.xfail(strict=True, reason="a known miss")] if name in KNOWN_MISSES else []
    return pytest.param(*values, id=name, marks=marks)


@functools.cache
def model():
    return sayso.load(DEFAULT_MODEL)


@functools.cache
def fitted():
    return model().fit(ROOT / "examples" / "answered.csv", TUTORIAL)


@functools.cache
def answers(sample):
    """Each field's answer as a reader sees it."""
    schema, state, _ = SAMPLES[sample]
    decider, questions = (fitted(), fitted().schema) if schema is FITTED else (model(), read_schema(schema))
    values = decider.decide(state, questions).values
    return {
        name: o.shown for name, value in values.items() for o in questions[name].options if o.value == value
    }


@pytest.mark.parametrize(
    ("sample", "field"),
    [case(f"{name}.{field}", name, field) for name, (_, _, right) in SAMPLES.items() for field in right],
)
def test_a_sample(sample, field):
    right = SAMPLES[sample][2][field]
    assert answers(sample)[field] in (right if isinstance(right, set) else {right})


@pytest.mark.parametrize("sample", [case(f"extract.{name}", name) for name in EXTRACTIONS])
def test_an_extractions_closed_field(sample):
    options, state, right = EXTRACTIONS[sample]
    problem = {"enum": options, "description": "What went wrong"}
    schema = {"type": "object", "properties": {"problem": problem}, "required": ["problem"]}
    assert model().extract(state, schema).values == {"problem": right}


@pytest.mark.parametrize("field", [case(f"tutorial.{field}", field) for field in ("team", "refund")])
def test_with_no_labels_the_tutorial_beats_the_commonest_answer(field):
    before = fitted().fit_summary.fields[field].before
    assert before.accuracy > before.commonest_accuracy


@pytest.mark.parametrize("tweet", [case(f"tweet.{number}", tweet) for number, tweet in enumerate(TWEETS)])
def test_asking_about_cancellations_loses_no_bag(tweet):
    lost, cancelled = {"lost_bag": YesNo("Was a bag lost?")}, {"cancelled": YesNo("Was a flight cancelled?")}
    alone, beside = (model().decide(tweet, schema)["lost_bag"] for schema in (lost, lost | cancelled))
    assert alone == beside and alone.value == TWEETS[tweet]


def test_no_sample_is_left_out():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    asked = re.compile(r'(?:(?<!Try: )sayso decide |\.decide\(\s*|"state": )"([^"]+)"')
    found = {text for page in pages for text in asked.findall(page.read_text("utf-8"))}
    found |= set(re.findall(r"TICKET := (.*)", (ROOT / "Makefile").read_text("utf-8")))
    assert found <= {state for _, state, _ in SAMPLES.values() if isinstance(state, str)}

    script = (ROOT / "src/sayso/server/page/draft.js").read_text("utf-8")
    script = re.sub(r'" \+\s+"', "", script).replace("\\n", "\n").replace("\\'", "'")
    on_page = {
        schema for name, (schema, state, _) in SAMPLES.items() if name.startswith("page-") and state in script
    }
    assert on_page == set(sayso.schema.PRESETS)
