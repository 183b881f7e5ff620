"""When a fitted field answers with an option other than its likeliest. Stored fits rely on this arithmetic."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sayso.arrays import Flags, Ints, Scores
from sayso.decide.head import softmax

CLOSE = 1 / 3
"""An answer is unsure where a rare option's odds against it are this high."""
UNSURE = -1.0
"""The confidence of an answer that is below every threshold."""


@dataclass(frozen=True)
class Guard:
    """Keeps options from being hidden by commoner ones. They are named by their positions among the scores."""

    rare: Mapping[int, float | None] = field(default_factory=dict)
    """The options with too few labels. Where the model's own answer is one, it stands unless the fit puts its odds
    against the likeliest option below this number. None means that it stands wherever it is `CLOSE`."""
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
        odds, own = probabilities / probabilities.max(axis=1, keepdims=True), scores.argmax(axis=1)
        common = ~np.isin(likeliest, list(self.rare))
        rare, close, flagged = np.zeros((3, *logits.shape), bool)
        for option, least in self.rare.items():
            close[:, option] = common & (odds[:, option] >= CLOSE)
            rare[:, option] = (
                close[:, option] if least is None else common & (own == option) & (odds[:, option] >= least)
            )
        for option, cutoff in self.flagged.items():
            flagged[:, option] = probabilities[:, option] >= cutoff
        chosen = likeliest
        for claims in (rare, flagged):
            chosen = np.where(claims.any(axis=1), np.where(claims, probabilities, -1).argmax(axis=1), chosen)
        contested = flagged.sum(axis=1) > 1
        sure = (chosen == likeliest) & ~contested & ~close.any(axis=1)
        return chosen, np.where(sure, probabilities.max(axis=1), UNSURE), contested
