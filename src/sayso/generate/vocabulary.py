"""A model's tokens as users get them, with the constraints that compile against them."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sayso.checkpoint.folder import FolderCheckpoint
from sayso.checkpoint.source import find_checkpoint
from sayso.checkpoint.tokenizer import Tokenizer
from sayso.errors import SaysoError
from sayso.generate.token_bytes import TokenBytes
from sayso.storage import scratch_folder

if TYPE_CHECKING:
    from sayso.generate.constraint import Constraint
    from sayso.generate.grammars import Grammars
    from sayso.schema import Value


class Vocabulary(TokenBytes):
    """A model's tokens. Get one from `model.vocabulary`, or from `Vocabulary.of` without loading a model."""

    @classmethod
    def of(cls, source: Any) -> Vocabulary:
        """From a transformers tokenizer, or from a model's name or folder."""
        if isinstance(source, str | os.PathLike):
            return cls(Tokenizer(find_checkpoint(source)))
        if not hasattr(source, "backend_tokenizer"):
            raise SaysoError(
                "Vocabulary.of takes a model's name or folder, or a fast transformers tokenizer."
            )
        with scratch_folder() as folder:
            source.save_pretrained(folder)
            return cls(Tokenizer(FolderCheckpoint(type(source).__name__, folder)))

    def constraint(
        self,
        *,
        json_schema: Any = None,
        regex: str | re.Pattern[str] | None = None,
        grammar: str | None = None,
        choices: Sequence[Value] | None = None,
    ) -> Constraint:
        """Compile one of: a JSON Schema or pydantic model, a regex, a Lark grammar, a list of choices."""
        return self.grammars.compile(json_schema, regex, grammar, choices)

    @cached_property
    def grammars(self) -> Grammars:
        from sayso.generate.grammars import Grammars

        return Grammars(self, self._tokenizer)
