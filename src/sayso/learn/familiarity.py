"""Learns to tell a fit's texts from others, by ridge regression against a fixed set of texts of many kinds.

That finds far more drift than the distance from the examples does, which mostly says how short or odd a text is.
"""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files

import numpy as np

from sayso.arrays import Flags, Floats, Scores
from sayso.decide.familiarity import Familiarity, signs

MIN_TEXTS = 12

_FALSE_ALARMS = 0.03  # the share of texts like the examples that is expected to be called unfamiliar
_NEAR = 0.15  # a strangeness that is never drift, however alike the examples are
_MAX_TEXTS = 500  # that the regression learns from
_PENALTY, _INTERCEPT = 0.5, 100.0  # beside a row's squared length of 1


@cache
def other_texts() -> list[str]:
    """They are model-written."""
    return files(__package__).joinpath("other_texts.txt").read_text("utf-8").splitlines()


def estimate_familiarity(
    layers: Sequence[int], means: Floats, others: Floats, chosen: Flags
) -> tuple[Familiarity, Flags]:
    """Also which of the texts are unfamiliar when they are left out.

    `means` is [texts, layers, width], in a random order, and `others` is the same for `other_texts`.
    """
    own = min(len(means), _MAX_TEXTS)
    rows = signs(np.concatenate([means[:own], others]))
    targets = np.repeat([0.0, 1.0], [own, len(others)])
    inverse = np.linalg.inv((rows @ rows.T).astype(np.float64) + _INTERCEPT + _PENALTY * np.eye(len(rows)))
    dual = inverse @ targets
    weights, offset = dual.astype(np.float32) @ rows, float(_INTERCEPT * dual.sum())
    left_out = np.r_[-(dual / inverse.diagonal())[:own], signs(means[own:]) @ weights + offset]
    limit = max(_limit(left_out[~chosen] if (~chosen).sum() >= MIN_TEXTS else left_out), _NEAR)
    return Familiarity(tuple(layers), weights, limit - offset), left_out > limit


def _limit(strangeness: Scores) -> float:
    """A conformal quantile or, where the texts are too few to reach it, a normal one."""
    ranked = np.sort(strangeness)[::-1]
    if rank := int(_FALSE_ALARMS * (len(ranked) + 1)):
        return float(ranked[rank - 1])
    return float(max(ranked[0], ranked.mean() + 2.2 * ranked.std()))
