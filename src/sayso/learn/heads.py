"""Estimates one field's head from arrays. Nothing here knows what model the numbers came from.

Every method is a small logistic model: a weighted sum of *terms*, each of which is a logit per option, plus
a bias per option. A head's terms include what linear predictors make of rows that they have not seen, so
their weights, and the probabilities, are set by how they do on new states.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from sayso.arrays import Flags, Floats, Ints, Scores
from sayso.decide.head import Head, softmax
from sayso.learn.linear import fit_discriminant, fit_ridge, folds, scale_features
from sayso.learn.logistic import Prior, solve_logistic

Method = Literal["temperature", "bias", "head"]

_MIN_FOR_BIAS, _MIN_FOR_DISCRIMINANT, _MIN_FOR_EARLY = 6, 50, 200  # labels
_MIN_TYPICAL = 20

NO_LABEL = -1


@dataclass(frozen=True)
class Trust:
    """What is expected of the model's own scores before any label. A pair is a mean and a deviation."""

    weight: tuple[float, float]
    label_bias: tuple[float, float]  # the weight of the mean score of each option
    bias_deviation: float
    min_for_head: int  # labels
    calibrated: bool = False
    """If so, a head starts from the model's own answers, and few labels choose worse than it among simpler methods."""


RAW = Trust((0.45, 0.35), (0.05, 0.15), 0.8, 12)
"""A language model's own scores are about twice too sure, and its liking for an option means little."""
ADAPTED = Trust((0.9, 0.3), (0.8, 0.25), 0.5, 6, calibrated=True)


@dataclass(frozen=True, eq=False)
class FieldData:
    """One field's training set."""

    scores: Scores  # [rows, options]: the model's own log-probabilities; zeros if it has none
    features: Floats  # [rows, blocks, width]; there may be no blocks
    labels: Ints  # [rows]
    groups: Ints  # [rows]: rows with the same number are never split apart
    ordered: bool = False
    early_blocks: int = 0  # how many of the first blocks come cheaper than the scores do
    trust: Trust = RAW
    own_answers: bool = True  # whether the model answers without a fit
    chosen: Flags = field(default_factory=lambda: np.zeros(1, bool))  # [rows]: not drawn at random
    unfamiliar: Flags = field(default_factory=lambda: np.zeros(1, bool))  # [rows]: unlike the other rows

    def __post_init__(self) -> None:
        for name in ("chosen", "unfamiliar"):
            object.__setattr__(self, name, np.broadcast_to(getattr(self, name), len(self)))

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Ints) -> "FieldData":
        arrays = "scores", "features", "labels", "groups", "chosen", "unfamiliar"
        return replace(self, **{name: getattr(self, name)[rows] for name in arrays})

    def typical(self) -> Ints:
        """The rows that stand for new states: the random ones, unless they are too few to."""
        return np.flatnonzero(~self.chosen | ((~self.chosen).sum() < _MIN_TYPICAL))


@dataclass(frozen=True, eq=False)
class Estimate:
    head: Head
    method: Method
    blocks: int  # how many of the first blocks the head reads
    logits: Scores  # [rows, options], cross-validated

    def apply(self, data: FieldData) -> Scores:
        return self.head.logits(data.scores, data.features[:, : self.blocks])


@dataclass(frozen=True, eq=False)
class _Term:
    """Logits, and a normal prior on their weight, which is never below `minimum`."""

    logits: Scores  # [rows, options]
    mean: float
    deviation: float
    minimum: float = 0.0


@dataclass(frozen=True, eq=False)
class _CandidateHead:
    method: Method
    terms: Sequence[_Term]
    head: Callable[[Scores, Scores], Head]  # from the terms' weights and the bias
    blocks: int = 0


def estimate_head(data: FieldData, step: Callable[[], None] = lambda: None) -> Estimate:
    """The method with the least cross-validated log loss, fitted on every row. `step` follows each one tried."""
    tried = []
    for candidate in _candidates(data):
        tried.append((candidate, *_solve(candidate, data)))
        step()
    candidate, solved, logits = min(tried, key=lambda each: _log_loss(each[2], data.labels))
    head = candidate.head(*np.split(solved, [len(candidate.terms)]))
    return Estimate(head, candidate.method, candidate.blocks, logits)


def _candidates(data: FieldData) -> Iterator[_CandidateHead]:
    options, distinct, trust = data.scores.shape[1], len(np.unique(data.groups)), data.trust
    own = _Term(data.scores, *trust.weight, minimum=0.02)
    temperature = _CandidateHead("temperature", [own], lambda w, bias: Head(float(w[0]), bias))
    if distinct < _MIN_FOR_BIAS or options < 2:
        yield temperature
        return
    # The model's mean score for each option is its label bias, which shows without any label.
    mean_scores = data.scores.mean(axis=0)
    centred = replace(own, logits=data.scores - mean_scores)
    label_bias = _Term(np.broadcast_to(mean_scores, data.scores.shape), *trust.label_bias, -np.inf)
    learns = distinct >= trust.min_for_head and data.features.shape[1] and len(np.unique(data.labels)) > 1
    if not trust.calibrated:
        yield temperature
    if not (trust.calibrated and learns):
        yield _CandidateHead(
            "bias",
            [centred, label_bias],
            lambda w, bias: Head(float(w[0]), bias + (w[1] - w[0]) * mean_scores),
        )
    if not learns:
        return
    yield _head_candidate(data, data.features.shape[1], [centred, label_bias])
    # Only the model's own scores can speak for an option that has no labels.
    if data.early_blocks and distinct >= _MIN_FOR_EARLY and len(np.unique(data.labels)) == options:
        yield _head_candidate(data, data.early_blocks, [])


def _head_candidate(data: FieldData, blocks: int, own: list[_Term]) -> _CandidateHead:
    options, mean_scores = data.scores.shape[1], data.scores.mean(axis=0)
    scaled, targets = scale_features(data.features[:, :blocks]), np.eye(options)[data.labels]
    ridge = fit_ridge(scaled, targets, data.groups)
    predictors = [(ridge, 3.0, 5.0)]  # each with the mean and deviation of its weight's prior
    if own and data.trust.calibrated and len(data) < _MIN_FOR_EARLY:
        # Few labels go furthest on what the model gets wrong.
        misses = fit_ridge(scaled, targets - softmax(data.scores), data.groups, np.ones(1))
        share = min(len(data) / 40, 1)
        predictors = [(ridge, 1.5 * share, 4.0 * share), (misses, 2.0, 3.0)]
    if options > 2 and len(data) >= _MIN_FOR_DISCRIMINANT:
        predictors.append((fit_discriminant(scaled, targets, data.groups), 0.0, 10.0))
    if options > 2 and data.ordered:  # the trend across the levels, which every label informs
        levels = np.arange(options) - (options - 1) / 2
        predictors.append((ridge.mixed(np.outer(levels, levels) / (levels @ levels)), 0.0, 5.0))

    def head(w: Scores, bias: Scores) -> Head:
        scale, shift = (float(w[0]), (w[1] - w[0]) * mean_scores) if own else (0.0, 0.0)
        dual = np.tensordot(w[len(own) :], [predictor.dual for predictor, *_ in predictors], 1)
        offset = w[len(own) :] @ [predictor.offset for predictor, *_ in predictors]
        return Head(scale, bias + shift + offset, scaled.scaler, scaled.weights(dual))

    terms = [_Term(predictor.left_out, *prior) for predictor, *prior in predictors]
    return _CandidateHead("head", [*own, *terms], head, blocks)


def _solve(candidate: _CandidateHead, data: FieldData) -> tuple[Scores, Scores]:
    """Its weights and biases from every row, and each row's logits from the folds that it is not in."""
    terms, options = np.stack([term.logits for term in candidate.terms]), data.scores.shape[1]
    bias = 0.0, 1e-6 if candidate.method == "temperature" else data.trust.bias_deviation, -np.inf
    prior = Prior(*np.array([(t.mean, t.deviation, t.minimum) for t in candidate.terms] + [bias] * options).T)
    whole, logits = solve_logistic(terms, data.labels, prior), data.scores.copy()
    for inside, outside in folds(data.groups):
        found = solve_logistic(terms[:, inside], data.labels[inside], prior, whole)
        logits[outside] = np.tensordot(found[: len(terms)], terms[:, outside], 1) + found[len(terms) :]
    return whole, logits


def _log_loss(logits: Scores, labels: Ints) -> float:
    return float(np.sum(np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(labels)), labels]))
