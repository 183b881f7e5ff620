"""System One's summaries of a question's probabilities. OpenAI's formulas are not public, so it gets these too."""

from collections.abc import Sequence


def choice_confidence(odds: Sequence[float]) -> float:
    """0 for even odds, 1 for certainty."""
    even = 1 / len(odds)
    return 1.0 if len(odds) == 1 else max(0.0, (max(odds) - even) / (1 - even))


def expected_level(odds: Sequence[float]) -> float:
    return sum(level * p for level, p in enumerate(odds))


def score_confidence(odds: Sequence[float]) -> float:
    """One minus the mean distance from the likeliest level, over that of even odds from the middle."""
    count, mode = len(odds), odds.index(max(odds))
    if count == 1:
        return 1.0
    spread = sum(p * abs(level - mode) for level, p in enumerate(odds))
    even = sum(abs(level - (count - 1) / 2) for level in range(count)) / count
    return max(0.0, 1 - spread / even)
