"""Finds the options that a head might hide: it gains accuracy by never giving one that it has seldom seen."""

import numpy as np
from scipy.special import betaincinv

from sayso.arrays import Scores
from sayso.decide.guard import lead
from sayso.learn.heads import FieldData
from sayso.learn.promise import RISK

_RARE = 0.5  # of the share that each option would have, were they all as common
_LOSS = 0.05  # of recall, that a head may cost
_LEAST_RECALL, _GOOD_RECALL = 0.25, 0.8


def rare_options(data: FieldData, logits: Scores) -> dict[int, float | None]:
    """A guard's `rare`: the uncommon options that the cross-validated `logits` cannot show to be found."""
    options, usual = data.scores.shape[1], data.take(data.typical())
    uncommon = np.bincount(usual.labels, minlength=options) < _RARE * len(usual) / options
    answers, own = logits.argmax(axis=1), data.scores.argmax(axis=1)
    rare: dict[int, float | None] = {}
    for option in np.flatnonzero(uncommon).tolist():
        cases = data.labels == option
        if found := int((answers[cases] == option).sum()):
            least = betaincinv(found, cases.sum() - found + 1, RISK)  # Clopper and Pearson's bound
            if least >= np.clip((own[cases] == option).mean() - _LOSS, _LEAST_RECALL, _GOOD_RECALL):
                continue
        rare[option] = _least_lead(usual, option) if data.own_answers else None
    return rare


def _least_lead(data: FieldData, option: int) -> float:
    """0, which keeps every answer of the model's own, unless it gives this option more often than chance would."""
    others = np.sort(lead(data.scores, option)[data.labels != option])[::-1]
    allowed = len(others) // data.scores.shape[1] + 1
    return max(float(others[allowed]), 0.0) if allowed < len(others) else 0.0
