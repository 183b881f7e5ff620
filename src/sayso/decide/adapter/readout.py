"""From the hidden state at a cue's end to each option's logit. recipes/adapter/readout.py is its trainable twin.

No sum here goes through BLAS, whose threads would compete with the runtime's.
"""

from collections.abc import Mapping

import numpy as np

from sayso.arrays import Floats, Scores


def weight_shapes(width: int, rank: int) -> dict[str, tuple[int, ...]]:
    """Every tensor of a readout."""
    return {
        "readout.yes_no_spread": (2, width),
        "readout.yes": (width,),
        "readout.yes_bias": (1,),
        "readout.a": (width, rank),
        "readout.b": (rank, width),
        "readout.state_offset": (width,),
        "readout.option_bias": (width,),
        "readout.log_scales": (2, 2),
        "readout.axis": (2,),
        "readout.verify": (width,),
        "readout.log_mix": (2, 2),
    }


def yes_no_logits(weights: Mapping[str, Floats], hidden: Floats) -> Scores:
    """No, and then yes. `hidden` is the residual stream after the adapter's `yes_no_depth` blocks."""
    yes = (_standardised(weights, hidden) * weights["readout.yes"]).sum() + weights["readout.yes_bias"][0]
    return np.array([0, yes], float)


def verified_logits(weights: Mapping[str, Floats], matched: Scores, hidden: Floats, ordered: bool) -> Scores:
    """Mixes a matcher's logits with those of each option's verifying cue, read where a yes/no question is."""
    verified = (_standardised(weights, hidden) * (weights["readout.yes"] + weights["readout.verify"])).sum(1)
    of_matched, of_verified = np.exp(weights["readout.log_mix"][int(ordered)])
    return np.asarray(of_matched * matched + of_verified * verified, float)


def _standardised(weights: Mapping[str, Floats], hidden: Floats) -> Floats:
    mean, deviation = weights["readout.yes_no_spread"]
    standard: Floats = (unit(hidden) * hidden.shape[-1] ** 0.5 - mean) / deviation
    return standard


class OptionMatcher:
    """Scores one question's options against any state, by a dot product or two for each.

    Every hidden state is the last layer's, under that question's cue. `options` has one for each option, run as
    if it were a state. `names` has each option's mean row of the output layer, over its `name_tokens`.
    """

    def __init__(self, weights: Mapping[str, Floats], options: Floats, names: Floats, ordered: bool) -> None:
        self._weights, self._ordered = weights, ordered
        sharpness, name_weight = np.exp(weights["readout.log_scales"][int(ordered)])
        # Centring takes out what the question contributes to them all.
        self._centre = options.mean(0)
        self._meanings = unit(self._projected(options - self._centre))
        self._sharpness, self._names = sharpness, name_weight * names
        self._bias = (unit(options) * weights["readout.option_bias"]).sum(1)  # by which "other" can win
        if ordered:
            # A scale also has an axis from its low levels to its high ones. A state's place is a Gaussian's mean.
            self._places = np.linspace(-1, 1, len(options), dtype=np.float32)
            self._axis = unit((self._places[:, None] * self._meanings).sum(0))

    def logits(self, hidden: Floats) -> Scores:
        centred = hidden - self._centre
        meaning = unit(self._projected(centred + self._weights["readout.state_offset"]))
        logits = self._sharpness * np.einsum("ow,w", self._meanings, meaning) + self._bias
        logits += np.einsum("ow,w", self._names, centred)
        if self._ordered:
            slope, curvature = self._weights["readout.axis"]
            logits += slope * (meaning * self._axis).sum() * self._places - curvature * self._places**2
        return np.asarray(logits, float)

    def _projected(self, x: Floats) -> Floats:
        low = np.einsum("...w,wr", x, self._weights["readout.a"])
        projected: Floats = x + np.einsum("...r,rw", low, self._weights["readout.b"])
        return projected


def unit(x: Floats) -> Floats:
    scaled: Floats = x / np.maximum(np.sqrt(np.square(x).sum(-1, keepdims=True)), np.float32(1e-12))
    return scaled
