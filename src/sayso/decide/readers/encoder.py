"""What the readers of marker encoders and sentence encoders share."""

from abc import abstractmethod
from typing import Any

import numpy as np

from sayso.arrays import Floats, Scores
from sayso.decide.prompt import Branch, Prompt, write_encoder_prompt
from sayso.decide.readers.reader import FieldGroup, Reader
from sayso.errors import SchemaError
from sayso.runtime.logits import check_finite
from sayso.schema import Schema


class EncoderReader(Reader[FieldGroup]):
    """An encoder has no KV cache and no token tree, so a group needs no planning."""

    def write_prompt(self, schema: Schema, isolate: bool) -> Prompt:
        return write_encoder_prompt(schema)

    def plan(self, group: FieldGroup) -> FieldGroup:
        if group.likelihood:
            raise SchemaError("An encoder gives no likelihood to an option's text.", "Leave out scoring.")
        return group

    def prompt_tokens(self, plan: FieldGroup) -> list[Any]:
        return [[plan.isolate, *map(self.branch_tokens, plan.prompt.branches)]]

    @abstractmethod
    def branch_tokens(self, branch: Branch) -> list[list[int]]:
        """What the model reads of one question."""


def log_probabilities(logits: Floats) -> Scores:
    check_finite(logits)
    wide = logits.astype(np.float64)
    return np.asarray(wide - np.logaddexp.reduce(wide))
