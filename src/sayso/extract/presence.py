"""Whether the text gives an open field: the decider's answer, weighed by the schema and by how the pointing went.

Each thing multiplies the odds. A model that hesitates has not found the value, nor has one that finds another field's.
"""

from collections.abc import Iterable
from dataclasses import replace

from sayso.decide.answers import Answer
from sayso.extract.fields import Open
from sayso.extract.pointing import Pointed
from sayso.extract.results import Span
from sayso.extract.source import Source, is_distinctive

_REQUIRED_ODDS = 20.0
_SHAPE_ODDS = 4.0  # the text has a span of a distinctive shape, such as an email address
_USUAL_PROBABILITY, _USUAL_SUPPORT = 0.78, 0.58  # these tell nothing either way
_LEAST_EVIDENCE = 0.05
_TAKEN_ODDS = 0.1
_BEYOND_DOUBT = 0.75


def may_be_empty(field: Open) -> bool:
    return field.slot.method == "array" and not field.schema.get("minItems")


def before_pointing(answer: Answer, field: Open, source: Source) -> Answer:
    """It hopes for the best evidence, so that a field is pointed at if that could make it present."""
    odds = _evidence(field, Pointed(1.0, 1.0)) if _points(field) else 1.0
    odds *= _SHAPE_ODDS if is_distinctive(field.slot) and source.offers(field.slot) else 1.0
    return _weighed(answer, odds * (1.0 if field.presence or may_be_empty(field) else _REQUIRED_ODDS))


def after_pointing(answer: Answer, field: Open, first: Pointed | None) -> Answer:
    """`first` is the first part that was pointed at, if any was."""
    if not _points(field):
        return answer
    return _weighed(answer, (_evidence(field, first) if first else 1.0) / _evidence(field, Pointed(1.0, 1.0)))


def among_rivals(answer: Answer, span: Span, claims: Iterable[tuple[Span, Answer]]) -> Answer:
    """Asked for a return date that the text lacks, a model points at the departure. `claims` are all fields'.

    Two that are beyond doubt may share a value, as a billing and a shipping address do.
    """
    own = answer.probabilities[True]
    rivals = (claim.probabilities[True] for other, claim in claims if other == span)
    taken = own < _BEYOND_DOUBT and max(rivals, default=0.0) > max(own, 0.5)
    return _weighed(answer, _TAKEN_ODDS) if taken else answer


def doubt(answer: Answer) -> float:
    """The share that a required value's probability loses, since the text may not give it at all."""
    return max(1 - answer.probabilities[True] / _BEYOND_DOUBT, 0.0)


def _evidence(field: Open, pointed: Pointed) -> float:
    """Among few targets one is always likely, and a list has many right ones. There, support tells more."""
    is_free = field.presence and field.slot.method == "text" and not is_distinctive(field.slot)
    sureness = pointed.probability / _USUAL_PROBABILITY if is_free else pointed.support / _USUAL_SUPPORT
    return max(sureness**2, _LEAST_EVIDENCE)


def _points(field: Open) -> bool:
    return any(slot.is_pointed for slot in field.slot.walk())


def _weighed(answer: Answer, odds: float) -> Answer:
    yes, no = answer.probabilities[True] * odds, answer.probabilities[False]
    return replace(answer, value=yes > no, probabilities={False: no / (yes + no), True: yes / (yes + no)})
