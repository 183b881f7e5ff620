"""Reads tensors from safetensors files, one at a time, so that loading never holds a model twice."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from sayso.arrays import Floats
from sayso.errors import SaysoError

FLOAT_TYPES: dict[str, Any] = {"F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}


@dataclass(frozen=True)
class StoredTensor:
    """Where a tensor lies."""

    path: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    def mapped(self) -> NDArray[Any]:
        """The tensor as it is stored. Only the rows that are used take memory."""
        return np.asarray(np.memmap(self.path, FLOAT_TYPES[self.dtype], "r", self.offset, self.shape))

    def read(self) -> Floats:
        return self.mapped().astype(np.float32)


def index_safetensors(files: Iterable[Path]) -> dict[str, StoredTensor]:
    """Every tensor in the files, by name."""
    index = {}
    for path in files:
        try:
            with safe_open(path, "np"), path.open("rb") as file:  # the library checks sizes and offsets
                length = int.from_bytes(file.read(8), "little")
                header = json.loads(file.read(length))
        except (SafetensorError, OSError) as error:
            raise SaysoError(f"{path} is damaged ({error}).", "Restore or download it again.") from error
        header.pop("__metadata__", None)
        for name, entry in header.items():
            offset = 8 + length + entry["data_offsets"][0]
            index[name] = StoredTensor(path, offset, entry["dtype"], tuple(entry["shape"]))
    return index
