"""Chooses the next token from a row of logits."""

from collections.abc import Sequence

import numpy as np

from sayso.arrays import Floats, ints
from sayso.generate.guide import Guide
from sayso.generate.settings import GenerateSettings

_NEGLIGIBLE = 1e-3  # of the allowed probability: what may stay unjudged under top-p


def apply_penalties(
    scores: Floats, prompt: Sequence[int], output: Sequence[int], settings: GenerateSettings
) -> None:
    """In place: the repetition penalty (Keskar et al., 2019), then OpenAI's two, which spare the prompt, and bias."""
    if (penalty := settings.repetition_penalty) != 1:
        tokens = np.unique(ints([*prompt, *output]))
        scores[tokens] = np.where(scores[tokens] < 0, scores[tokens] * penalty, scores[tokens] / penalty)
    if settings.frequency_penalty or settings.presence_penalty:
        tokens, counts = np.unique(ints(output), return_counts=True)
        scores[tokens] -= counts * settings.frequency_penalty + settings.presence_penalty
    if bias := settings.logit_bias:
        scores[list(bias)] += list(bias.values())


def choose(
    logits: Floats, guide: Guide, settings: GenerateSettings, random: np.random.Generator
) -> int | None:
    """The constraint comes first, then temperature, top-k, top-p and min-p. None if nothing is allowed."""
    sampling = settings.temperature > 0
    truncated = sampling and bool(settings.top_k or settings.top_p < 1 or settings.min_p)
    lazy = guide.batch is not None
    logits = guide.masked(logits)
    if logits.max() == -np.inf:
        return None
    scores = logits
    if sampling:
        scores = (logits - logits.max()) / np.float32(max(settings.temperature, 1e-30))
    if truncated:
        scores = _truncate(_judge_enough(scores, guide, settings) if lazy else scores, settings)
    if sampling:  # the best score after Gumbel noise is an exact sample, among any subset of the tokens
        scores = scores + random.gumbel(size=len(scores)).astype(np.float32)
    if lazy and not truncated:
        return next((int(tokens[ok][0]) for tokens, ok in guide.best(scores) if ok.any()), None)
    return int(scores.argmax()) if scores.max() > -np.inf else None


def _judge_enough(scores: Floats, guide: Guide, settings: GenerateSettings) -> Floats:
    """Judge tokens from the likeliest down, until the rest would be truncated anyway."""
    judged = np.full_like(scores, -np.inf)
    unjudged, found, mass = float(np.exp(scores.astype(np.float64)).sum()), 0, 0.0
    for tokens, allowed in guide.best(scores):
        judged[tokens[allowed]] = scores[tokens[allowed]]
        weights = np.exp(scores[tokens].astype(np.float64))
        unjudged, found, mass = unjudged - weights.sum(), found + allowed.sum(), mass + weights[allowed].sum()
        below_min_p = settings.top_p == 1 and weights[-1] < settings.min_p * np.exp(judged.max())
        if found and (found >= (settings.top_k or np.inf) or below_min_p or unjudged <= _NEGLIGIBLE * mass):
            break
    return judged


def _truncate(scores: Floats, settings: GenerateSettings) -> Floats:
    ranked = np.sort(scores[scores > -np.inf])[::-1][: settings.top_k or None]
    if not len(ranked):
        return scores
    weights = np.exp((ranked - ranked[0]).astype(np.float64))
    before = np.cumsum(weights) - weights
    kept = (before < settings.top_p * weights.sum()) & (weights >= settings.min_p)
    kept[0] = True  # even with a top_p of 0
    return np.where(scores >= ranked[kept][-1], scores, np.float32(-np.inf))
