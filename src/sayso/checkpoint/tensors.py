"""Tensors that are read one at a time, so that loading never holds a model twice."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from sayso.arrays import Floats
from sayso.errors import SaysoError

FLOAT_TYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}


def float_type(name: str) -> np.dtype[Any]:
    if name == "BF16":
        import ml_dtypes  # noqa: F401 - it teaches NumPy the name, and is slow to import

    return np.dtype(FLOAT_TYPES[name])


@dataclass(frozen=True)
class StoredTensor(ABC):
    """A tensor that has not been read yet."""

    dtype: str  # as safetensors spells it, such as "BF16"
    shape: tuple[int, ...]

    @abstractmethod
    def mapped(self) -> NDArray[Any]:
        """A read-only array in its own dtype. Where the source allows, only the rows that are used take memory."""

    def read(self) -> Floats:
        """A copy in fp32."""
        return self.mapped().astype(np.float32)

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        """Part of `mapped`. A tensor that is computed should compute no more than this."""
        return self.mapped()[start:stop]


@dataclass(frozen=True)
class QuantizedTensor(StoredTensor):
    """A matrix in one of ggml's block formats. `dtype` is what `mapped` dequantizes it to."""

    quantization: str  # as ggml spells it, such as "Q4_K"

    @abstractmethod
    def blocks(self) -> NDArray[np.uint8]:
        """[rows, bytes of a row]: the blocks as they are stored, with the rows in `mapped`'s order."""


@dataclass(frozen=True)
class FileTensor(StoredTensor):
    path: Path
    offset: int

    def mapped(self) -> NDArray[Any]:
        return np.asarray(np.memmap(self.path, float_type(self.dtype), "r", self.offset, self.shape))


@dataclass(frozen=True, eq=False)
class ArrayTensor(StoredTensor):
    array: NDArray[Any]

    def mapped(self) -> NDArray[Any]:
        return self.array


def index_safetensors(files: Iterable[Path], repair: str) -> dict[str, StoredTensor]:
    """Every tensor in the files, by name."""
    index: dict[str, StoredTensor] = {}
    for path in files:
        try:
            with safe_open(path, "np"), path.open("rb") as file:  # the library checks sizes and offsets
                length = int.from_bytes(file.read(8), "little")
                header = json.loads(file.read(length))
        except (SafetensorError, OSError) as error:
            raise SaysoError(f"{path} is damaged ({error}).", repair) from error
        header.pop("__metadata__", None)
        for name, entry in header.items():
            offset = 8 + length + entry["data_offsets"][0]
            index[name] = FileTensor(entry["dtype"], tuple(entry["shape"]), path, offset)
    return index
