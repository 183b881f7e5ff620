"""Decides about a long text from its windows.

A yes in any window counts, if it stands out from the chance highs of so many. A Choice or Score is a vote, in which
a window weighs as much as it is relevant to the question. The most telling windows are read again in pieces, since one
sentence is diluted by the others.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from sayso.arrays import Scores
from sayso.decide.answers import Answer, Decision, field_answers
from sayso.decide.decider import Decider, DecideSettings
from sayso.decide.head import softmax, tempered
from sayso.decide.long_text import Passage
from sayso.decide.prompt import canonical_options
from sayso.decide.states import state_text
from sayso.decide.survey import PIECE_TOKENS, Survey, whole_or_windows
from sayso.errors import ContextError
from sayso.runtime.driver import Job
from sayso.schema import Choice, Question, Schema, YesNo
from sayso.schema.limits import MAX_FIELDS, MAX_OPTIONS

_SURE_YES = math.log(3)  # log-odds at which one window's yes always counts
_SURELY_RELEVANT = 5.0  # log-odds above which windows have an equal vote
_CLOSER_LOOKS = 2  # windows for each question
_NOT_GIVEN = "not given"

Answers = Mapping[str, Answer]


def decide(decider: Decider, state: Any, schema: Schema, settings: DecideSettings) -> Job[Decision]:
    """A state of any length up to the limit."""
    text = state_text(state)
    whole, windows = decider.job(text, schema, settings), _in_windows(decider, text, schema, settings)
    return (yield from whole_or_windows(decider, text, settings.truncate, whole, windows))


def _in_windows(decider: Decider, text: str, schema: Schema, settings: DecideSettings) -> Job[Decision]:
    fitted, whole = decider.fitted(schema, settings), None
    if fitted:
        with suppress(ContextError):  # a fitted field reads a text whole, as it did in the fit, if it can
            own = Schema({name: schema.questions[name] for name in fitted})
            whole = yield from decider.job(text, own, settings)
    answers = dict(whole.answers) if whole else {}
    rest = {name: question for name, question in schema.questions.items() if name not in answers}
    if whole and not rest:
        return replace(whole, answers=field_answers(schema, answers))
    unfitted = {name: question for name, question in rest.items() if name not in fitted}
    probes = relevance_probes(decider, unfitted, schema.questions, settings)
    survey = Survey.of(decider, text, Schema(rest | dict(probes.values())), settings)
    read = yield from survey.read()

    def evidence(name: str, found: Answers) -> float:
        return relevance(rest[name], found[name], found[probes[name][0]] if name in probes else None)

    closer: dict[str, list[Passage]] = {}
    wanted: dict[Passage, set[str]] = {}
    for name, question in unfitted.items():
        scores = np.array([evidence(name, found) for found in read])
        closer[name] = _closer_look(
            survey, scores, _SURE_YES if isinstance(question, YesNo) else _SURELY_RELEVANT
        )
        for piece in closer[name]:
            wanted.setdefault(piece, set()).update([name, *probes.get(name, ())[:1]])
    pieces = {}
    for piece, names in wanted.items():
        pieces[piece] = yield from survey.ask(piece, names)

    for name, question in rest.items():
        pool = [*read, *(pieces[piece] for piece in closer.get(name, ()))]
        own_answers, scores = [found[name] for found in pool], np.array([evidence(name, f) for f in pool])
        answer = _combined(question, own_answers, scores, len(read), settings.temperature)
        if name in fitted:  # no promise was tested on windows
            flagged = isinstance(question, YesNo) and any(each.value for each in own_answers)
            answer = replace(answer, value=flagged or answer.value, abstained=fitted[name].promised)
        answers[name] = answer
    if whole:
        survey.count(whole.timing, whole.usage)
    cut, unfamiliar = survey.tokens_cut, whole.unfamiliar if whole else 2 * survey.unfamiliar > len(read)
    ordered = field_answers(schema, answers)
    return Decision(
        ordered, *survey.costs(), max(cut, whole.tokens_cut if whole else 0), unfamiliar, len(read)
    )


def relevance_probes(
    decider: Decider, questions: Mapping[str, Question], taken: Schema, settings: DecideSettings
) -> dict[str, tuple[str, Choice]]:
    """Each Choice and Score again, under a new name, with an option for a text that does not say.

    They share their cue's tokens, so they cost almost nothing. Where questions see each other, they would sway them.
    """
    traits, probes = decider.reader.traits, {}
    for name, question in questions.items() if traits.windowed and traits.layout(settings.isolate) else ():
        names = {str(option.shown).lower() for option in question.options}
        fits = 1 < len(names) < MAX_OPTIONS and 2 * len(taken) <= MAX_FIELDS and f"{name}?" not in taken
        if fits and not isinstance(question, YesNo) and _nothing(question) is None:
            probe = Choice(question.instructions.strip() or name, [*question.options, _NOT_GIVEN])
            probes[name] = f"{name}?", probe
    return probes


def relevance(question: Question, answer: Answer, probe: Answer | None = None) -> float:
    """The log-odds that a window says yes, or else that it says anything about the question."""
    if isinstance(question, YesNo):
        return log_odds(answer.probabilities[True])
    if probe is not None:
        return -log_odds(probe.probabilities[_NOT_GIVEN])
    if (nothing := _nothing(question)) is not None:
        return -log_odds(answer.probabilities[question.options[nothing].value])
    return log_odds(max(answer.probabilities.values()))


def log_odds(probability: float) -> float:
    return math.log(max(probability, 1e-12)) - math.log(max(1 - probability, 1e-12))


def _nothing(question: Question) -> int | None:
    """The position of its own option for a text that does not say."""
    names = [
        option.value is None or str(option.shown).lower().replace("_", " ") for option in question.options
    ]
    return next((i for i, name in enumerate(names) if name in (True, _NOT_GIVEN, "not mentioned")), None)


def _closer_look(survey: Survey, scores: Scores, sure: float) -> list[Passage]:
    if scores.max() >= sure:
        return []
    best = [survey.windows[index] for index in np.argsort(-scores, kind="stable")[:_CLOSER_LOOKS]]
    pieces = (piece for window in best for piece in survey.text.pieces(window, PIECE_TOKENS))
    return [piece for piece in dict.fromkeys(pieces) if piece not in best]


def _combined(
    question: Question, answers: Sequence[Answer], scores: Scores, windows: int, temperature: float
) -> Answer:
    """`scores` are each answer's relevance. The first `windows` of them are of whole windows."""
    values = [option.value for option in canonical_options(question)]
    if isinstance(question, YesNo):
        yes = scores.max() - _chance_high(scores[:windows])
        logits = np.array([yes * (value is True) for value in values])
    else:
        table = np.array([[answer.probabilities[value] for value in values] for answer in answers])
        weights = softmax(2 * np.minimum(scores, _SURELY_RELEVANT))
        logits = np.log(np.maximum(np.einsum("w,wo", weights, table), 1e-300))
    found = dict(zip(values, tempered(logits, temperature).tolist(), strict=True))
    probabilities = {option.value: found[option.value] for option in question.options}
    likelihoods = answers[int(scores.argmax())].log_likelihoods
    return Answer(values[int(logits.argmax())], probabilities, log_likelihoods=likelihoods)


def _chance_high(scores: Scores) -> float:
    """How far past 0 the highest of so many would come by chance, were they all of unrelated text."""
    typical = float(np.median(scores))
    # A standard deviation from the median absolute one, which a few yeses do not move.
    spread = 1.48 * float(np.median(np.abs(scores - typical)))
    high = typical + spread * (math.sqrt(2 * math.log(len(scores))) + 0.5)
    return 0.0 if typical > 0 else min(max(high, 0.0), _SURE_YES)
