"""A string, chat messages or token ids as the tokens that the model reads."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from sayso.checkpoint.chat import Message
from sayso.decide.states import encode_within
from sayso.errors import ContextError, SaysoError
from sayso.runtime.engine import Engine
from sayso.runtime.protocol import RuntimeInfo

Prompt: TypeAlias = str | Sequence[Message] | Sequence[int]

_ROLES = ("system", "user", "assistant", "tool")


def prompt_tokens(engine: Engine, prompt: Any) -> list[int]:
    info = engine.runtime.info
    if isinstance(prompt, np.ndarray):
        prompt = prompt.tolist()
    if isinstance(prompt, str):
        prompt = [{"role": "user", "content": prompt}]
    if isinstance(prompt, bytes) or not isinstance(prompt, Sequence) or not prompt:
        raise SaysoError(
            "A prompt is a string, a list of chat messages or a list of token ids, and not empty."
        )
    if all(isinstance(token, Integral) for token in prompt):
        tokens = [int(token) for token in prompt]
        check_tokens(info, tokens)
        if len(tokens) > _room(info):
            raise _too_long(info, f"{len(tokens):,}")
        return tokens
    messages = [_message(index, message) for index, message in enumerate(prompt)]
    return encode_rendered(engine, engine.chat.render(messages))


def encode_rendered(engine: Engine, prompt: str) -> list[int]:
    """What a chat template gave, as tokens that leave room in the context."""
    info = engine.runtime.info
    tokens = encode_within(engine.tokenizer.encode_prompt, prompt, _room(info), partial(_too_long, info))
    if not tokens:
        raise SaysoError(
            "The prompt is empty, and this model has no token to begin with.", "Give it some text."
        )
    return tokens


def check_tokens(info: RuntimeInfo, tokens: Iterable[int]) -> None:
    if bad := [token for token in tokens if not 0 <= token < info.vocabulary]:
        raise SaysoError(f"There is no token {bad[0]}: this model's ids go from 0 to {info.vocabulary - 1}.")


def _room(info: RuntimeInfo) -> int:
    return info.context - info.causal  # a causal model needs a place for its first token


def _too_long(info: RuntimeInfo, length: str) -> ContextError:
    return ContextError(
        f"The prompt has {length} tokens, which leaves no room in the model's context of {info.context:,}.",
        "Shorten it.",
    )


def _message(index: int, message: Any) -> Message:
    if isinstance(message, str):
        raise SaysoError("The prompt is a list of strings.", "For several prompts, use generate_many.")
    if not isinstance(message, Mapping) or message.keys() != {"role", "content"}:
        raise SaysoError(
            f"Message {index} must have a 'role' and a 'content', and nothing else.",
            "For tools and names, use chat.",
        )
    if message["role"] not in _ROLES:
        raise SaysoError(
            f"Message {index} has the role {message['role']!r}.", f"Choose from {', '.join(_ROLES)}."
        )
    if not isinstance(message["content"], str):
        raise SaysoError(f"The content of message {index} must be a string.")
    return message
