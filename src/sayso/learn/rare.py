"""Finds the options that a head might hide: it gains accuracy by never giving one that it has seldom seen."""

import numpy as np
from scipy.special import betaincinv

from sayso.arrays import Scores
from sayso.learn.heads import FieldData
from sayso.learn.promise import RISK

_RARE = 0.5  # of the share that each option would have, were they all as common
_LOSS = 0.05  # of recall, that a head may cost
_LEAST_RECALL, _GOOD_RECALL = 0.25, 0.8
_PRIOR_LABELS = 3  # of each option
_CHOSEN_WEIGHT = 30
_FLAG_ODDS = 0.1


def rare_options(data: FieldData, logits: Scores) -> dict[int, float | None]:
    """A guard's `rare`: the uncommon options that the cross-validated `logits` cannot show to be found."""
    # Chosen rows favour rare options, so together they weigh only as much as a few random ones.
    weights = np.where(data.chosen, min(_CHOSEN_WEIGHT / max(data.chosen.sum(), 1), 1), 1.0)
    counts = np.bincount(data.labels, weights, data.scores.shape[1]).astype(np.float64)
    odds = _least_odds(counts)
    answers, own = logits.argmax(axis=1), data.scores.argmax(axis=1)
    rare: dict[int, float | None] = {}
    for option in np.flatnonzero(counts < _RARE * counts.mean()).tolist():
        others = data.labels != option
        cases = ~others & ~data.chosen  # a chosen one was often chosen because it could be found
        if found := int((answers[cases] == option).sum()):
            least = betaincinv(found, cases.sum() - found + 1, RISK)  # Clopper and Pearson's bound
            if least >= np.clip((own[cases] == option).mean() - _LOSS, _LEAST_RECALL, _GOOD_RECALL):
                continue
        # A model that gives it to most other texts too must at least find a text more like it than those.
        if 2 * (own[others] == option).sum() > others.sum():
            usual = np.median(logits[others, option] - logits[others].max(axis=1))
            odds[option] = max(odds[option], 2 * np.exp(usual))
        rare[option] = float(odds[option]) if data.own_answers else None
    return rare


def _least_odds(counts: Scores) -> Scores:
    """For each option: a head may overrule the model on the evidence of a text, but not on its rarity alone.

    So these are about the odds that it has before a text is read. The more that one option dominates, the more
    hiding would pay, and the more evidence it takes.
    """
    shares = (counts + _PRIOR_LABELS) / (counts + _PRIOR_LABELS).sum()
    usual = shares @ shares  # the share of a typical row's option
    return np.asarray(shares / usual * (_FLAG_ODDS if len(counts) == 2 else 1 - usual**2))
