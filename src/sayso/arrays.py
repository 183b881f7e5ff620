"""The NumPy array types that the packages hand to each other."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Floats = NDArray[np.float32]
Scores = NDArray[np.float64]  # log-probabilities and logits, once they have left a runtime


def ints(values: Sequence[int] | Ints) -> Ints:
    return np.asarray(values, dtype=np.int64)
