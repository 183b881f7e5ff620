"""A GGUF file's header: its metadata, and where its tensors lie.

The gguf package's reader needs the whole file, and makes two arrays for each token, which takes seconds and
hundreds of megabytes. This one reads a stream, so it can also judge a file that is still on the hub.
"""

import math
import struct
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from gguf import GGML_QUANT_SIZES, GGUF_DEFAULT_ALIGNMENT, GGMLQuantizationType, GGUFReader, GGUFValueType

from sayso.checkpoint.interface import UnsupportedError

MAGIC = b"GGUF"
_VERSIONS = (2, 3)
_MOST_BYTES = 1 << 27  # ten times the largest vocabularies, so that a damaged length cannot fill the memory
_MOST_VALUES = 1 << 22  # of a list, where each takes many times its bytes


@dataclass(frozen=True)
class TensorEntry:
    kind: GGMLQuantizationType
    shape: tuple[int, ...]  # as NumPy orders it
    offset: int  # from the start of the file

    @property
    def row_bytes(self) -> int:
        weights, size = GGML_QUANT_SIZES[self.kind]
        return self.shape[-1] // weights * size

    @property
    def bytes(self) -> int:
        return math.prod(self.shape[:-1]) * self.row_bytes


@dataclass(frozen=True)
class Header:
    metadata: dict[str, Any]
    tensors: dict[str, TensorEntry]


def read_header(stream: IO[bytes], size: int) -> Header:
    """`size` is the whole file's. Raises ValueError if it is damaged."""
    if stream.read(len(MAGIC)) != MAGIC:
        raise ValueError("it does not begin as a GGUF file does")
    reader = _Reader(stream, len(MAGIC))
    version, tensor_count, key_count = reader.unpack("<IQQ")
    if version not in _VERSIONS:
        raise UnsupportedError(
            f"version {version} of the format" if version & 0xFFFF else "big-endian numbers"
        )
    metadata = {reader.text(): reader.value(*reader.unpack("<I")) for _ in range(key_count)}
    listed = [reader.tensor() for _ in range(tensor_count)]

    alignment = metadata.get("general.alignment", GGUF_DEFAULT_ALIGNMENT)
    if type(alignment) is not int or alignment < 1:
        raise ValueError("its alignment is not a positive number")
    start = end = reader.position + -reader.position % alignment
    tensors = {}
    for offset, name, kind, shape in sorted(listed):
        tensors[name] = entry = TensorEntry(kind, shape, start + offset)
        if entry.offset != end + -end % alignment or shape[-1] % GGML_QUANT_SIZES[kind][0]:
            raise ValueError(f"{name} is not where, or of the size, that it should be")
        end = entry.offset + entry.bytes
    if len(metadata) < key_count or len(tensors) < tensor_count:
        raise ValueError("it lists a name twice")
    if tensors and size < end:
        raise ValueError(f"it is cut short: it has {size:,} of {end:,} bytes")
    return Header(metadata, tensors)


@dataclass
class _Reader:
    stream: IO[bytes]
    position: int

    def take(self, count: int) -> bytes:
        self.position += count
        if self.position > _MOST_BYTES:
            raise ValueError("its header has an impossible length")
        if len(data := self.stream.read(count)) < count:
            raise ValueError("it is cut short within its header")
        return data

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def text(self) -> str:
        return self.take(int.from_bytes(self.take(8), "little")).decode()

    def value(self, kind: int) -> Any:
        return self.values(*self.unpack("<IQ")) if kind == GGUFValueType.ARRAY else self.values(kind, 1)[0]

    def values(self, kind: int, count: int) -> list[Any]:
        if count > _MOST_VALUES:
            raise ValueError(f"its header has a list of {count:,} values")
        if kind == GGUFValueType.STRING:
            return [self.text() for _ in range(count)]
        if kind == GGUFValueType.ARRAY:  # llama.cpp refuses them too
            raise UnsupportedError("nested arrays")
        dtype = np.dtype(GGUFReader.gguf_scalar_to_np[GGUFValueType(kind)])
        return list(np.frombuffer(self.take(count * dtype.itemsize), dtype).tolist())

    def tensor(self) -> tuple[int, str, GGMLQuantizationType, tuple[int, ...]]:
        name, (axes,) = self.text(), self.unpack("<I")
        if not 1 <= axes <= 4:
            raise ValueError(f"a tensor has {axes:,} axes")
        *sizes, kind, offset = self.unpack(f"<{axes}QIQ")
        if kind not in GGML_QUANT_SIZES:
            raise UnsupportedError(f"weights of the type numbered {kind}")
        return offset, name, GGMLQuantizationType(kind), tuple(reversed(sizes))
