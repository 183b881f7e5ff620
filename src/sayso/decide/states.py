"""A state as text, and as tokens that fit the context."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from sayso.checkpoint.tokenizer import CHARACTERS_PER_TOKEN, Tokenizer
from sayso.errors import ContextError, SaysoError
from sayso.messages import with_setting

MAX_DEPTH = 32
_SAMPLE = 500_000  # characters


def state_text(state: Any) -> str:
    """Text as it is; an object as a line per key; anything else as JSON.

    Fitted heads were trained on exactly this, so it never changes.
    """
    if isinstance(state, str):
        return state
    _check_depth(state)
    if isinstance(state, Mapping) and state:
        return "\n".join(f"{key}: {v if isinstance(v, str) else _json(v)}" for key, v in state.items())
    return _json(state)


def state_tokens(
    tokenizer: Tokenizer, text: str, context: int, prompt: int, truncate: bool
) -> tuple[list[int], int]:
    """The state's tokens beside a prompt of `prompt` tokens, and how many were cut."""
    room = context - prompt
    if room < 1:
        raise ContextError(
            f"The schema's prompt takes {prompt:,} tokens, and the model's context is {context:,}.",
            "Use fewer fields or shorter descriptions.",
        )
    size = max(room * CHARACTERS_PER_TOKEN, _SAMPLE)
    if truncate:  # a stretch at a time, since the tokenizer takes over 100 bytes for each character
        kept: list[int] = []
        total = 0
        for stretch in _stretches(text, size):
            tokens = tokenizer.encode_rest(tokenizer.escape(stretch))
            kept += tokens[: room - len(kept)]
            total += len(tokens)
        return kept, total - len(kept)
    sample = text[:size]
    tokens = tokenizer.encode_rest(tokenizer.escape(sample))
    length = f"{len(tokens):,}"
    if len(sample) < len(text):
        length = f"about {len(tokens) * len(text) // len(sample):,}"
        if len(tokens) <= room:
            tokens = tokenizer.encode_rest(tokenizer.escape(text))
            length = f"{len(tokens):,}"
    if len(tokens) > room:
        raise ContextError(
            f"The state has {length} tokens, but only {room:,} fit beside the schema in the model's context "
            f"of {context:,}.",
            with_setting(
                "Shorten it, or ask for it to be cut with {}.", "truncate=True", "--truncate", "Shorten it."
            ),
        )
    return tokens, 0


def _stretches(text: str, size: int) -> Iterator[str]:
    """`text` in pieces of up to `size` characters, parted before a space if there is one, as tokens are."""
    start = 0
    while len(text) - start > size:
        space = text.rfind(" ", start + size // 2, start + size)
        stop = start + size if space < 0 else space
        yield text[start:stop]
        start = stop
    yield text[start:]


def _json(value: Any) -> str:
    def plain(other: Any) -> Any:
        if isinstance(other, Mapping):
            return dict(other)
        if type(other).__module__ == "numpy":
            return other.tolist()
        raise TypeError(f"it holds a value of type {type(other).__name__}")

    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False, default=plain)
    except (TypeError, ValueError) as error:
        raise SaysoError(f"A state must be text or JSON data ({error}).", "Convert it first.") from None


def _check_depth(state: Any) -> None:
    level = [state]
    for _ in range(MAX_DEPTH + 1):
        nested = {id(item): item for item in level if isinstance(item, Mapping | list | tuple)}
        if not nested:
            return
        level = [
            part
            for item in nested.values()
            for part in (item.values() if isinstance(item, Mapping) else item)
        ]
    raise SaysoError(f"The state is nested more than {MAX_DEPTH} levels deep.", "Flatten it.")
