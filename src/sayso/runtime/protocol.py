"""What sayso asks of a model. Implement `Runtime` to plug in another tensor library or accelerator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, Protocol, runtime_checkable

from sayso.arrays import Floats, Ints
from sayso.errors import SaysoError
from sayso.messages import show, show_all
from sayso.runtime.tree import Tree

if TYPE_CHECKING:
    from sayso.checkpoint.adapter import Adapter

STEP_TOKENS = 4
"""A pass of up to this many tokens is a decode step, not a prefill. It may run on kernels whose last bits differ."""


class Prefix(Protocol):
    """A handle on the KV cache of some tokens. It never changes, and is freed when dropped."""

    def __len__(self) -> int:
        """The number of tokens."""

    @property
    def nbytes(self) -> int:
        """The memory that holding it keeps in use."""

    def head(self, length: int) -> Prefix:
        """Truncation: the KV cache of its first `length` tokens, where 0 < length <= len(self).

        It rolls back rejected draft tokens, and reuses the start of an earlier prompt.
        """


@dataclass(frozen=True, eq=False)
class Pick:
    """Asks for the logits of a few candidates for the token after `node`."""

    node: int
    tokens: Ints


@dataclass(frozen=True, eq=False)
class Request:
    """A tree to run over a prefix, and what to read from it."""

    tree: Tree
    prefix: Prefix | None = None
    picks: Sequence[Pick] = ()
    normalize: bool = False
    """Return the picks as log-probabilities over the whole vocabulary, not as logits."""
    logits: Sequence[int] = ()
    """The nodes whose full logits are wanted."""
    hidden: Sequence[int] = ()
    """The nodes whose hidden states are wanted, at each of `layers`."""
    layers: Sequence[int] = ()
    """1 is the first block's output. The last layer's state is taken after the final norm."""
    keep: Sequence[int] = ()
    """The nodes whose paths become new prefixes. Every other branch is dropped."""
    adapter: str | None = None
    """One of `RuntimeInfo.adapters`, such as a LoRA, or None for the base weights."""
    adapter_start: int = 0
    """The adapter acts on this node and on every later one. Earlier nodes run on the base weights."""
    hidden_depths: Sequence[int] = ()
    """A hint for early exit: the deepest layer that will be read, for each of `hidden`.

    A node's states at deeper `layers` are then unspecified. A runtime may ignore it.
    """

    @property
    def hidden_reads(self) -> list[tuple[int, int]]:
        """Each of `hidden`, and the deepest layer that is read there."""
        if len(self.hidden_depths):
            return list(zip(self.hidden, self.hidden_depths, strict=True))
        deepest = max(self.layers, default=0)
        return [(node, deepest) for node in self.hidden]

    @property
    def start(self) -> int:
        """The position of the tree's roots."""
        return 0 if self.prefix is None else len(self.prefix)


@dataclass(frozen=True, eq=False)
class Result:
    """What a request asked for, in its order. Arrays are the caller's to change."""

    picks: Sequence[Floats]  # one [len(pick.tokens)] per pick
    logits: Floats  # [len(request.logits), vocabulary]
    hidden: Floats  # [len(request.layers), len(request.hidden), width]
    prefixes: Sequence[Prefix]  # one per kept node


@dataclass(frozen=True)
class RuntimeInfo:
    """Facts about a loaded model. Only `adapters` ever changes, by growing."""

    name: str
    precision: str
    device: str
    vocabulary: int
    context: int
    layers: int
    width: int
    causal: bool = True
    """False for an encoder-decoder. There, a request with no prefix is the whole prompt as a chain,
    and its last node stands for the start of the output."""
    kind: Literal["language", "marker", "sentence", "scorer"] = "language"
    """A runtime of your own is a "language" model, the only kind that has a KV cache and can generate.

    "marker" and "sentence" are encoders: the first scores a marker token before each option, and the second
    embeds the whole text. A "scorer" is an exported language model that scores given continuations.
    """
    guesses: bool = False
    """Turns on speculative decoding, in which a pass also verifies a few draft tokens.

    Set it if those tokens, and truncating the KV cache with `Prefix.head`, cost little.
    """
    adapters: tuple[str, ...] = ()
    """The adapters that a request may name. A name stands for the same weights for as long as the runtime lives."""

    def with_adapter(self, name: str) -> RuntimeInfo:
        return self if name in self.adapters else replace(self, adapters=(*self.adapters, name))

    def check_adapter(self, request: Request) -> None:
        """Refuse a request whose adapter would be ignored."""
        if request.adapter is not None and request.adapter not in self.adapters:
            fix = f"Choose from {show_all(self.adapters)}." if self.adapters else "Run it with no adapter."
            raise SaysoError(f"The runtime {show(self.name)} has no adapter {show(request.adapter)}.", fix)

    @property
    def generates(self) -> bool:
        return self.kind == "language"

    @property
    def description(self) -> str:
        """Its kind, for a message."""
        return {"language": "a language model", "scorer": "an exported scorer"}.get(
            self.kind, f"a {self.kind} encoder"
        )


@runtime_checkable
class Runtime(Protocol):
    """A model that runs token trees. sayso calls it from one thread at a time."""

    @property
    def info(self) -> RuntimeInfo: ...

    def run(self, requests: Sequence[Request]) -> list[Result]:
        """One forward pass over every request. No request sees another's tokens."""


@runtime_checkable
class AdaptableRuntime(Runtime, Protocol):
    """A runtime that can load LoRAs. One that cannot is run on its base weights."""

    def add_adapter(self, adapter: Adapter) -> None:
        """From now on, `info.adapters` has its name. Earlier adapters and prefixes stay as they are."""

    def output_rows(self, tokens: Ints) -> Floats:
        """[tokens, width]: the output layer's weights, with no scale. It may be called during a pass."""
