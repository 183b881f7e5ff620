"""When a fitted field answers with an option other than its likeliest. Stored fits rely on this arithmetic."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sayso.arrays import Flags, Ints, Scores
from sayso.decide.head import softmax

LIKELY = 0.25
"""At this fitted probability, a rare option goes before a common one."""
UNSURE = -1.0
"""The confidence of an answer that is below every threshold."""


@dataclass(frozen=True)
class Guard:
    """Keeps options from being hidden by commoner ones. They are named by their positions among the scores."""

    rare: Mapping[int, float | None] = field(default_factory=dict)
    """The options with too few labels, each with the lead in the model's own scores at which it stands, if any."""
    flagged: Mapping[int, float] = field(default_factory=dict)
    """The options with a recall promise, each with the least fitted probability at which it is the answer."""

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data, with nothing for a guard that does nothing."""
        return {name: sorted(map(list, options.items())) for name, options in vars(self).items() if options}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Guard":
        return cls(dict(data.get("rare", ())), dict(data.get("flagged", ())))

    @property
    def reads_scores(self) -> bool:
        return any(least is not None for least in self.rare.values())

    def choose(self, scores: Scores, logits: Scores) -> tuple[Ints, Scores, Flags]:
        """For each row of [rows, options]: its answer, its confidence, and whether two promises claim it."""
        probabilities, likeliest = softmax(logits), logits.argmax(axis=1)
        rare, flagged = np.zeros((2, *logits.shape), bool)
        for option, least in self.rare.items():
            rare[:, option] = probabilities[:, option] >= LIKELY
            if least is not None:
                rare[:, option] |= lead(scores, option) >= least
        rare[np.isin(likeliest, list(self.rare))] = False
        for option, cutoff in self.flagged.items():
            flagged[:, option] = probabilities[:, option] >= cutoff
        chosen = likeliest
        for claims in (rare, flagged):
            chosen = np.where(claims.any(axis=1), np.where(claims, probabilities, -1).argmax(axis=1), chosen)
        contested = flagged.sum(axis=1) > 1
        sure = (chosen == likeliest) & ~contested
        return chosen, np.where(sure, probabilities.max(axis=1), UNSURE), contested


def lead(scores: Scores, option: int) -> Scores:
    """How far the option's score is above the best of the others, in each row."""
    return np.asarray(scores[:, option] - np.delete(scores, option, axis=1).max(axis=1))
