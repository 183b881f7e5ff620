"""What a model with no adapter takes from the method: its wording, and matching options by meaning.

Fits rely on this arithmetic, so it never changes.
"""

import numpy as np

from sayso.arrays import Floats, Scores
from sayso.checkpoint.chat import ChatTemplate
from sayso.decide.adapter.readout import unit
from sayso.decide.adapter.wording import PromptFormat
from sayso.decide.prompt import around_state

# It makes the token after "Answer:" a better guess than the one after the chat template's end.
_EXAMPLE = """Text: The shop was shut, so I kept my cash.
Question: Did they pay?
Answer: no
Question: Which category is this?
Answer: shopping
Question: Was it closed?
Answer: yes

"""

NAME_WEIGHT = 0.5
"""Of the log-probability of an option's name, beside the matcher's logit."""
_SHARPNESS = 10.0


def untrained_format(chat: ChatTemplate) -> PromptFormat:
    start, reply_start = around_state(chat, [{"role": "system", "content": "Be brief."}])
    return PromptFormat(start + "Answer each question about its text.", reply_start, _EXAMPLE)


class CosineMatcher:
    """`OptionMatcher` with no weights: the cosine of a state and each option, centred on the options' mean."""

    def __init__(self, options: Floats) -> None:
        self._centre = options.mean(0)
        self._meanings = unit(options - self._centre)

    def logits(self, hidden: Floats) -> Scores:
        return np.asarray(_SHARPNESS * np.einsum("ow,w", self._meanings, unit(hidden - self._centre)), float)
