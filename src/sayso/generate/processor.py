"""Any constraint as a logits processor for transformers' own `generate`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sayso.arrays import Floats
from sayso.errors import SaysoError
from sayso.generate.constraint import Constraint, DeadEndError
from sayso.generate.guide import Guide
from sayso.generate.vocabulary import Vocabulary

_Row = tuple[int, tuple[int, ...]]  # which prompt, and the tokens written after it


class LogitsProcessor:
    """Pass it as `generate(..., logits_processor=[processor])`. Make a new one for each call.

    `constraint` is one for every prompt, or a list with one for each. transformers cannot take tokens
    back and does not say when it cut a text, so look for an end token in each output.
    """

    def __init__(self, constraint: Constraint | Sequence[Constraint], vocabulary: Vocabulary) -> None:
        constraints = [constraint] if isinstance(constraint, Constraint) else list(constraint)
        if not constraints or not all(isinstance(one, Constraint) for one in constraints):
            raise SaysoError("Give a constraint, or a list with one for each prompt.")
        if not vocabulary.end_tokens:
            raise SaysoError(
                "This tokenizer names no end token, so transformers could never stop.", "Set eos_token."
            )
        self._starts = [Guide(one, vocabulary).fork() for one in constraints]
        self._vocabulary = vocabulary
        self._prompts: Any = None
        # A row has no guide once it has ended, or if it is a beam that only fills a place.
        self._guides: dict[_Row, Guide | None] = {}

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        """[rows, tokens], [rows, vocabulary] -> [rows, vocabulary]. Rows come grouped by prompt."""
        if len(input_ids) % len(self._starts):
            raise SaysoError(
                f"There are {len(self._starts)} constraints for {len(input_ids)} rows.", "Give one a prompt."
            )
        if self._prompts is None or not self._prompts.equal(input_ids[:, : self._prompts.shape[1]]):
            self._prompts, self._guides = input_ids.clone(), {}
        per_prompt = len(input_ids) // len(self._starts)
        written = input_ids[:, self._prompts.shape[1] :].tolist()
        rows = [(row // per_prompt, tuple(tokens)) for row, tokens in enumerate(written)]
        self._guides = {row: self._guide(row) for row in set(rows)}
        numbers = scores.detach().float().cpu().numpy()
        allowed = np.stack(
            [self._allowed(self._guides[row], own) for row, own in zip(rows, numbers, strict=True)]
        )
        # A beam with no way on just drops out. But if all of a prompt's rows are stuck, nothing valid is left.
        for start in range(0, len(rows), per_prompt):
            if not allowed[start : start + per_prompt].any():
                raise DeadEndError(self._vocabulary.decode(written[start]))
        return scores.masked_fill(scores.new_tensor(~allowed).bool(), -np.inf)

    def _guide(self, row: _Row) -> Guide | None:
        """Beams change rows between steps, so a row is known by its tokens."""
        prompt, tokens = row
        known = len(tokens) - 1 if tokens and (prompt, tokens[:-1]) in self._guides else 0
        parent = self._guides[prompt, tokens[:-1]] if known else self._starts[prompt]
        if parent is None:
            return None
        guide = parent.fork()
        for token in tokens[known:]:
            if token in self._vocabulary.end_tokens or not guide.allows_token(token):
                return None
            guide.advance(token)
        return guide

    def _allowed(self, guide: Guide | None, scores: Floats) -> Any:
        allowed = np.zeros(len(scores), np.bool_)
        if guide is None:
            allowed[list(self._vocabulary.end_tokens)] = True
        elif guide.batch is None:
            allowed = guide.masked(scores) > -np.inf
        else:
            allowed[next((tokens[ok] for tokens, ok in guide.best(scores) if ok.any()), [])] = True
        return allowed
