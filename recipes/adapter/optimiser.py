"""Muon (Jordan et al., 2024) for the LoRA's matrices, and Adam for the readout."""

from collections.abc import Mapping

import torch
from torch import Tensor

_MOMENTUM, _SQUARES_DECAY = 0.9, 0.99
_READOUT_RATES = {
    "yes_no_spread": 0,
    "yes": 1.5e-4,
    "yes_bias": 5e-3,
    "a": 3e-4,
    "b": 3e-4,
    "state_offset": 1e-2,
    "option_bias": 1e-2,
    "log_scales": 1e-2,
    "axis": 2e-2,
    "verify": 2e-4,
    "log_mix": 5e-3,
}


class Optimiser:
    """Its whole state is `moments`, which a run saves in order to resume."""

    def __init__(self, weights: Mapping[str, Tensor], rate: float) -> None:
        self._weights, self._rate = weights, rate
        self.moments = {
            f"{kind}.{n}": torch.zeros_like(w) for n, w in weights.items() for kind in ("mean", "square")
        }

    @torch.no_grad()
    def step(self, number: int, schedule: float) -> None:
        """`number` counts from 1, and `schedule` multiplies every learning rate."""
        torch.nn.utils.clip_grad_norm_(self._weights.values(), 1.0)
        for name, weight in self._weights.items():
            if (gradient := weight.grad) is None:  # the batch had no question of the kind that uses it
                continue
            in_lora, weight.grad = name.startswith("layers."), None
            mean = self.moments[f"mean.{name}"].lerp_(gradient, 1 - _MOMENTUM)
            if in_lora:
                update = _orthogonalised(gradient.lerp(mean, _MOMENTUM))
            else:
                square = self.moments[f"square.{name}"].lerp_(gradient.square(), 1 - _SQUARES_DECAY)
                deviation = (square / (1 - _SQUARES_DECAY**number)).sqrt()
                update = mean / (1 - _MOMENTUM**number) / (deviation + 1e-8)
            rate = self._rate if in_lora else _READOUT_RATES[name.removeprefix("readout.")]
            weight.sub_(update, alpha=rate * schedule)


def _orthogonalised(update: Tensor) -> Tensor:
    """With equal singular values, and entries about as large as Adam's. One side is short, so this is exact."""
    if update.shape[0] > update.shape[1]:
        return _orthogonalised(update.T).T
    values, vectors = torch.linalg.eigh((update @ update.T).double())
    inverse_root = (vectors * (values + 1e-6 * values[-1] + 1e-30).rsqrt()) @ vectors.T
    return inverse_root.float() @ update * (0.25 * update.shape[1] ** 0.5)
