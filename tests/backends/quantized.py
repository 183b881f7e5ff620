"""A folder's checkpoint, with some of its matrices held as a GGUF file would hold them."""

from dataclasses import dataclass

import gguf
import numpy as np

from sayso.checkpoint.source import find_checkpoint
from sayso.checkpoint.tensors import QuantizedTensor


@dataclass(frozen=True, eq=False)
class Blocks(QuantizedTensor):
    stored: np.ndarray

    def blocks(self):
        return self.stored

    def mapped(self):
        return gguf.dequantize(self.stored, gguf.GGMLQuantizationType[self.quantization])


def quantized(tensor, kind):
    return Blocks("F32", tensor.shape, kind, gguf.quantize(tensor.read(), gguf.GGMLQuantizationType[kind]))


def stored_as(folder, **kinds):
    """The checkpoint, with each named projection in its type."""
    checkpoint = find_checkpoint(folder)
    for name, tensor in checkpoint.tensors.items():
        if kind := kinds.get(name.split(".")[-2].removesuffix("_proj")):
            checkpoint.tensors[name] = quantized(tensor, kind)
    return checkpoint
