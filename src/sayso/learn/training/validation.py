"""How a network does on held-out rows, once each type of question has its best temperature."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar

from sayso.arrays import Scores
from sayso.learn.training.batches import Target


@dataclass(frozen=True)
class Validation:
    accuracy: float  # against the likeliest option, where the target is a teacher's probabilities
    loss: float
    temperatures: dict[str, float]  # for the types that were asked


def validate_scores(targets: Sequence[Target], scores: Sequence[Scores]) -> Validation:
    """Being too sure is cured by a temperature, so it is no reason to stop training."""
    pairs: dict[str, list[tuple[Scores, Scores]]] = {}
    for target, found in zip(targets, scores, strict=True):
        assert target.probabilities is not None
        pairs.setdefault(target.type, []).append((found - found.max(), target.probabilities))
    right = sum(found.argmax() == target.argmax() for same in pairs.values() for found, target in same)
    fitted = {kind: _temperature(same) for kind, same in sorted(pairs.items())}
    loss = sum(loss for _, loss in fitted.values()) / len(targets)
    return Validation(float(right / len(targets)), loss, {kind: found for kind, (found, _) in fitted.items()})


def _temperature(pairs: Sequence[tuple[Scores, Scores]]) -> tuple[float, float]:
    """The temperature, and the summed log loss at it. A weak prior keeps it sane when every answer is right."""
    scores, probabilities = (np.concatenate(part) for part in zip(*pairs, strict=True))
    starts = np.cumsum([0, *(len(found) for found, _ in pairs[:-1])])

    def loss(log: float) -> float:
        logits = scores / np.exp(log)
        return float(np.log(np.add.reduceat(np.exp(logits), starts)).sum() - probabilities @ logits)

    log = float(minimize_scalar(lambda log: loss(log) + 2 * log**2, bounds=(-3, 4), method="bounded").x)
    return round(float(np.exp(log)), 4), loss(log)
