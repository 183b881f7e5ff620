"""From hidden states to each option's logit. `weights` holds the tensors that `new_readout` makes."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

FIXED = ("readout.yes_no_spread", "readout.choice_spread")  # each is a mean and a standard deviation
_RANK = 32


def new_readout(yes_no: Tensor, choice: Tensor) -> dict[str, Tensor]:
    """From some hidden states of each kind, [rows, width]. Untrained, options are matched by plain cosine."""
    width = yes_no.shape[1]
    return {
        "readout.yes_no_spread": torch.stack([yes_no.mean(0), yes_no.std(0)]),
        "readout.choice_spread": torch.stack([choice.mean(0), choice.std(0)]),
        "readout.yes": torch.zeros(width),
        "readout.yes_bias": torch.tensor(-1.0),
        "readout.a": torch.randn(width, _RANK) / width**0.5,
        "readout.b": torch.zeros(_RANK, width),
        "readout.state_offset": torch.zeros(width),
        "readout.option_bias": torch.zeros(width),
        "readout.log_sharpness": torch.tensor([2.3, 1.6]),  # of a Choice, and of a scale
        "readout.slope": torch.tensor(4.0),
        "readout.curvature": torch.tensor(0.5),
    }


def yes_no_logits(weights: Mapping[str, Tensor], states: Tensor) -> Tensor:
    """[states, 2]: no, and then yes."""
    states = _standardised(states, weights["readout.yes_no_spread"])
    yes = _linear(states, weights["readout.yes"]) + weights["readout.yes_bias"]
    return functional.pad(yes[:, None], (1, 0))


def option_logits(weights: Mapping[str, Tensor], states: Tensor, options: Tensor, ordered: bool) -> Tensor:
    """[states, options]. Both were run under the same question, and centring takes that question's share out."""
    states, options = (_standardised(x, weights["readout.choice_spread"]) for x in (states, options))
    bias = _linear(options, weights["readout.option_bias"])  # lets "other" win when nothing is near
    states, options = (x + x @ weights["readout.a"] @ weights["readout.b"] for x in (states, options))
    centre = options.mean(0)
    states = functional.normalize(states + weights["readout.state_offset"] - centre)
    options = functional.normalize(options - centre)
    logits = weights["readout.log_sharpness"][int(ordered)].exp() * states @ options.T + bias
    if not ordered:
        return logits
    # A scale also has an axis, from its low levels to its high ones. A state's place on it is a Gaussian's mean.
    places = torch.linspace(-1, 1, len(options))
    along = states @ functional.normalize(places @ options, dim=0)
    return (
        logits + weights["readout.slope"] * along[:, None] * places - weights["readout.curvature"] * places**2
    )


def _standardised(x: Tensor, spread: Tensor) -> Tensor:
    return (x - spread[0]) / spread[1]


def _linear(x: Tensor, weight: Tensor) -> Tensor:
    """Scaled so that a step of the optimiser moves it equally far at any width."""
    return x @ weight * (4 / len(weight) ** 0.5)
