"""Whether the text gives an open field: the decider's answer, weighed by the schema and by how the pointing went.

Each thing multiplies the odds. A model that would rather write words of its own than copy has not found the value.
"""

from dataclasses import replace

from sayso.decide.answers import Answer
from sayso.extract.fields import Open
from sayso.extract.source import Source, is_distinctive

_REQUIRED_ODDS = 20.0
_SHAPE_ODDS = 4.0  # the text has a span of a distinctive shape, such as an email address
_USUAL_SUPPORT = 3.0  # as odds; it tells nothing either way
_LEAST_EVIDENCE, _MOST_EVIDENCE = 0.05, 3.0
_BEYOND_DOUBT = 0.75


def may_be_empty(field: Open) -> bool:
    return field.slot.method == "array" and not field.schema.get("minItems")


def before_pointing(answer: Answer, field: Open, source: Source) -> Answer:
    """It hopes for the best evidence, so that a field is pointed at if that could make it present."""
    odds = _MOST_EVIDENCE if _points(field) else 1.0
    odds *= _SHAPE_ODDS if is_distinctive(field.slot) and source.offers(field.slot) else 1.0
    return _weighed(answer, odds * (1.0 if field.presence or may_be_empty(field) else _REQUIRED_ODDS))


def after_pointing(answer: Answer, field: Open, support: float | None) -> Answer:
    """`support` is None if nothing was pointed at."""
    if not _points(field):
        return answer
    evidence = 1.0 if support is None else (support / max(1 - support, 1e-9) / _USUAL_SUPPORT) ** 0.5
    return _weighed(answer, min(max(evidence, _LEAST_EVIDENCE), _MOST_EVIDENCE) / _MOST_EVIDENCE)


def doubt(answer: Answer) -> float:
    """The share that a required value's probability loses, since the text may not give it at all."""
    return max(1 - answer.probabilities[True] / _BEYOND_DOUBT, 0.0)


def _points(field: Open) -> bool:
    return any(slot.is_pointed for slot in field.slot.walk())


def _weighed(answer: Answer, odds: float) -> Answer:
    yes, no = answer.probabilities[True] * odds, answer.probabilities[False]
    return replace(answer, value=yes > no, probabilities={False: no / (yes + no), True: yes / (yes + no)})
