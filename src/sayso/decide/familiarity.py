"""Whether a text is like a fit's examples. The fit holds none of them."""

from dataclasses import dataclass

import numpy as np

from sayso.arrays import Flags, Floats


@dataclass(frozen=True, eq=False)
class Familiarity:
    """A linear classifier of the examples against texts at large. Stored fits rely on this arithmetic."""

    layers: tuple[int, ...]  # whose hidden states are averaged over a state's tokens
    weights: Floats  # [layers * width]
    limit: float

    def unfamiliar(self, means: Floats) -> Flags:
        """[rows, layers, width] -> [rows]. An empty state, whose mean is 0, is like no example."""
        # einsum, since BLAS would wake a second pool of threads to spin beside the runtime's.
        strangeness = np.einsum("rf,f->r", signs(means), self.weights)
        return np.asarray((strangeness > self.limit) | ~means.any(axis=(1, 2)))


def signs(means: Floats) -> Floats:
    """Unit rows that keep only each feature's sign, so that neither a few huge features nor a text's length rule."""
    size = means.shape[1] * means.shape[2]
    return np.where(means > 0, np.float32(size**-0.5), np.float32(-(size**-0.5))).reshape(-1, size)
