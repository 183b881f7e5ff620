"""A state as text, and as tokens that fit the context."""

import json
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate
from typing import Any

import numpy as np

from sayso.checkpoint.tokenizer import CHARACTERS_PER_TOKEN, Tokenizer
from sayso.decide.frames import single_state
from sayso.errors import ContextError, SaysoError
from sayso.messages import describe_error, with_setting

MAX_DEPTH, MAX_VALUES = 32, 100_000  # of a state that is JSON data
_PROBE, _SAMPLE = 20_000, 500_000  # characters
TRUNCATE_FIX = with_setting(
    "Shorten it, or ask for it to be cut with {}.", "truncate=True", "--truncate", "Shorten it."
)


class ObjectText(str):
    """An object's text, which knows where each of its entries begins and ends."""

    entries: list[tuple[int, int]]


def state_text(state: Any) -> str:
    """Text as it is; an object as a line per key; anything else as JSON.

    Fitted heads were trained on exactly this, so it never changes.
    """
    if isinstance(state, str):
        return state
    if isinstance(state := single_state(state), str):
        return state
    _check_size(state)
    if isinstance(state, Mapping) and state:
        lines = [f"{key}: {v if isinstance(v, str) else _json(v)}" for key, v in state.items()]
        text, ends = ObjectText("\n".join(lines)), accumulate(len(line) + 1 for line in lines)
        text.entries = [(end - 1 - len(line), end - 1) for line, end in zip(lines, ends, strict=True)]
        return text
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

    def encode(part: str) -> list[int]:
        return tokenizer.encode_rest(tokenizer.escape(part))

    def too_long(length: str) -> ContextError:
        return ContextError(
            f"The state has {length} tokens, but only {room:,} fit beside the schema in the model's context "
            f"of {context:,}.",
            TRUNCATE_FIX,
        )

    if not truncate:
        return encode_within(encode, text, room, too_long), 0
    kept: list[int] = []
    total = 0
    # The tokenizer takes over 100 bytes for each character, so it gets one chunk at a time.
    for tokens in map(encode, _chunks(text, max(room * CHARACTERS_PER_TOKEN, _SAMPLE))):
        kept += tokens[: room - len(kept)]
        total += len(tokens)
    return kept, total - len(kept)


def encode_within(
    encode: Callable[[str], list[int]], text: str, room: int, too_long: Callable[[str], ContextError]
) -> list[int]:
    """The text's tokens, if at most `room`. A huge text is refused as soon as its start fills the room."""
    count = read = margin = 0
    for chunk in _chunks(text, _PROBE) if len(text) > max(2 * room, _PROBE) else ():
        count, read = count + len(encode(chunk)), read + len(chunk)
        margin += CHARACTERS_PER_TOKEN  # the chunk's end may cut a word into more tokens than it has whole
        if count > room + margin and read < len(text):
            raise too_long(f"about {count * len(text) // read:,}")
    tokens = encode(text)
    if len(tokens) > room:
        raise too_long(f"{len(tokens):,}")
    return tokens


def _chunks(text: str, size: int) -> Iterator[str]:
    """`text` in pieces of up to `size` characters, split before a space if there is one, as tokens are."""
    start = 0
    while len(text) - start > size:
        space = text.rfind(" ", start + size // 2, start + size)
        stop = start + size if space < 0 else space
        yield text[start:stop]
        start = stop
    yield text[start:]


def _plain(other: Any) -> Any:
    if isinstance(other, Mapping):
        return dict(other)
    if type(other).__module__ == "numpy":
        return other.tolist()
    raise TypeError(f"it holds a value of type {type(other).__name__}")


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_plain).encode


def _json(value: Any) -> str:
    try:
        return _encode(value)
    except (TypeError, ValueError) as error:
        cause = f"A state must be text or JSON data ({describe_error(error)})."
        raise SaysoError(cause, "Convert it first.") from None


def _check_size(state: Any) -> None:
    """Each level is counted before it is visited, so the work is bounded however large the state is."""
    level, values = [state], 0
    for _ in range(MAX_DEPTH + 1):
        nested = [item for item in level if isinstance(item, list | tuple | Mapping)]
        values += sum(map(len, nested)) + sum(item.size for item in level if isinstance(item, np.ndarray))
        if values > MAX_VALUES:
            raise ContextError(f"The state holds more than {MAX_VALUES:,} values.", "Shorten it.")
        if not nested:
            return
        level = [part for item in nested for part in (item.values() if isinstance(item, Mapping) else item)]
    raise SaysoError(f"The state is nested more than {MAX_DEPTH} levels deep.", "Flatten it.")
