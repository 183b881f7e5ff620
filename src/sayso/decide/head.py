"""What a fit does to one field's numbers. Stored fits rely on this arithmetic, so it never changes."""

from dataclasses import dataclass

import numpy as np

from sayso.arrays import Floats, Scores


@dataclass(frozen=True, eq=False)
class Scaler:
    """Standardises each feature, then gives each block of features unit length.

    The unit length keeps a state unlike any example, such as an empty one, from getting extreme logits.
    """

    centre: Floats  # [blocks, width]
    spread: Floats  # [blocks, width]

    def __call__(self, features: Floats) -> Floats:
        """[rows, blocks, width] -> [rows, blocks * width]"""
        scaled = (features - self.centre) / self.spread
        scaled /= np.sqrt(np.square(scaled).sum(axis=2, keepdims=True)) + np.float32(1e-6)
        return scaled.reshape(len(features), -1)


@dataclass(frozen=True, eq=False)
class Head:
    """logits = scale * scores + bias + weights @ scaler(features)"""

    scale: float  # 0 if the model's own scores are not used
    bias: Scores  # [options]
    scaler: Scaler | None = None
    weights: Floats | None = None  # [options, blocks * width]

    def logits(self, scores: Scores, features: Floats) -> Scores:
        """[rows, options] and [rows, blocks, width] -> [rows, options]"""
        logits = self.scale * scores + self.bias
        if self.scaler is not None and self.weights is not None:
            # einsum, since BLAS would wake a second pool of threads to spin beside the runtime's.
            logits += np.einsum("rf,of->ro", self.scaler(features), self.weights)
        return logits


def softmax(logits: Scores) -> Scores:
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def tempered(logits: Scores, temperature: float) -> Scores:
    """`softmax` at any temperature, however near 0."""
    with np.errstate(over="ignore"):
        return softmax((logits - logits.max()) / temperature)
