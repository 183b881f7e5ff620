"""The trainable twin of sayso/decide/adapter/readout.py, which explains it, and its starting weights."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

_RANK = 32
_RIDGE = 2.3  # for each row


def new_readout(yes_no: Tensor, gold: Tensor, offset: Tensor, names: Tensor) -> dict[str, Tensor]:
    """`yes_no` [rows, width] and `gold` give a ridge regression. `offset` leads from states to options on average.

    `names` has some logits of options' names, whose scale differs from model to model.
    """
    rows, width = yes_no.shape
    normed = functional.normalize(yes_no) * width**0.5
    spread = torch.stack([normed.mean(0), normed.std(0)])
    x, share = (normed - spread[0]) / spread[1], gold.float().mean()
    ridge = torch.linalg.solve(x.T @ x + _RIDGE * rows * torch.eye(width), x.T @ (gold - share))
    return {
        "readout.yes_no_spread": spread,
        "readout.yes": ridge / (share * (1 - share)),  # the logistic function's slope there
        "readout.yes_bias": share.logit()[None],
        "readout.a": torch.randn(width, _RANK) / width**0.5,
        "readout.b": torch.zeros(_RANK, width),
        "readout.state_offset": offset,
        "readout.option_bias": torch.zeros(width),
        "readout.log_scales": torch.tensor([[6.0, 0.6 / names.std()], [3.0, 0.3 / names.std()]]).log(),
        "readout.axis": torch.tensor([2.0, 0.3]),
        "readout.verify": torch.zeros(width),
        "readout.log_mix": torch.tensor([[0.55, 0.7], [0.55, 0.7]]).log(),
    }


def yes_no_logits(weights: Mapping[str, Tensor], states: Tensor) -> Tensor:
    """[states, 2]"""
    yes = _standardised(weights, states) @ weights["readout.yes"] + weights["readout.yes_bias"]
    return functional.pad(yes[:, None], (1, 0))


def verified_logits(weights: Mapping[str, Tensor], matched: Tensor, cues: Tensor, ordered: bool) -> Tensor:
    """[states, options], as `matched` is. `cues` is [states, options, width]."""
    of_matched, of_verified = weights["readout.log_mix"][int(ordered)].exp()
    verified = _standardised(weights, cues) @ (weights["readout.yes"] + weights["readout.verify"])
    return of_matched * matched + of_verified * verified


def _standardised(weights: Mapping[str, Tensor], x: Tensor) -> Tensor:
    mean, deviation = weights["readout.yes_no_spread"]
    return (functional.normalize(x, dim=-1) * x.shape[-1] ** 0.5 - mean) / deviation


def option_logits(
    weights: Mapping[str, Tensor], states: Tensor, options: Tensor, names: Tensor, ordered: bool
) -> Tensor:
    """[states, options]"""
    sharpness, name_weight = weights["readout.log_scales"][int(ordered)].exp()
    centre = options.mean(0)
    meant, meanings = (
        functional.normalize(x + x @ weights["readout.a"] @ weights["readout.b"])
        for x in (states - centre + weights["readout.state_offset"], options - centre)
    )
    logits = sharpness * meant @ meanings.T + name_weight * (states - centre) @ names.T
    logits = logits + functional.normalize(options) @ weights["readout.option_bias"]
    if not ordered:
        return logits
    slope, curvature = weights["readout.axis"]
    places = torch.linspace(-1, 1, len(options))
    along = meant @ functional.normalize(places @ meanings, dim=0)
    return logits + slope * along[:, None] * places - curvature * places**2
