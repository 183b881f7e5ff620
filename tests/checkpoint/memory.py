"""A checkpoint with no files behind it."""

from dataclasses import dataclass, field

from sayso.checkpoint.interface import Checkpoint
from sayso.checkpoint.tensors import ArrayTensor


@dataclass(frozen=True)
class MemoryCheckpoint(Checkpoint):
    config: dict = field(default=None)
    tensors: dict = field(default=None)
    fingerprint: str = ""
    tokenizer_json: str = ""
    tokenizer_config: dict = field(default=None)
    chat_template: str | None = None
    markers: dict | None = None


def in_memory(source, arrays=None, **config):
    """A copy of a checkpoint in fp32, with some of its arrays or settings changed."""
    arrays = {name: stored.read() for name, stored in source.tensors.items()} | (arrays or {})
    return MemoryCheckpoint(
        "memory",
        config=source.config | config,
        tensors={name: ArrayTensor("F32", array.shape, array) for name, array in arrays.items()},
        fingerprint=source.fingerprint,
        tokenizer_json=source.tokenizer_json,
        tokenizer_config=source.tokenizer_config,
        chat_template=source.chat_template,
        markers=source.markers,
    )
