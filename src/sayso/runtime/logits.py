"""What every job does with the numbers that a runtime returns."""

import numpy as np
from numpy.typing import ArrayLike

from sayso.arrays import Floats
from sayso.errors import SaysoError
from sayso.messages import with_setting


def check_finite(values: ArrayLike) -> None:
    if not np.isfinite(values).all():
        fix = with_setting("Check its weights, or try {}.", "precision='fp32'", "--precision fp32")
        raise SaysoError("The model's output is not finite.", fix)


def log_softmax(logits: Floats) -> Floats:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))
