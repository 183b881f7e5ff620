"""A 4-bit file's matrices: kept as gguf reads them, beside its others in 8 bits."""

import gguf
import numpy as np
import pytest

from sayso.backends.loader import open_runtime
from sayso.backends.native.grids import read_grid
from sayso.backends.native.linear import Storage
from sayso.checkpoint.source import find_checkpoint
from sayso.runtime import check_runtime
from tests.backends.native.kernel_checks import dequantized
from tests.backends.quantized import Blocks, stored_as


@pytest.mark.parametrize(("kind", "floats"), [("Q4_0", 1), ("Q4_1", 2), ("Q4_K", 2)])
def test_a_grid_is_what_gguf_dequantizes(kind, floats):
    (weights, size), random = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]], np.random.default_rng(0)
    blocks = random.integers(256, size=(3, 512 // weights, size), dtype=np.uint8)
    blocks[..., : 2 * floats] = (
        random.normal(size=(3, 512 // weights, floats)).astype(np.float16).view(np.uint8)
    )
    tensor = Blocks("F32", (3, 512), kind, blocks.reshape(3, -1))
    assert np.allclose(dequantized(read_grid([tensor, tensor])), np.tile(tensor.mapped(), (2, 1)), 1e-6, 1e-4)


def test_a_4_bit_file_is_not_rounded_again(tiny_folder):
    kinds = {"q": "Q4_0", "k": "Q4_0", "v": "Q5_0", "o": "Q4_0", "gate": "Q4_0", "up": "Q4_1", "down": "Q4_1"}
    checkpoint = stored_as(tiny_folder, **kinds)
    runtime, exact = (
        open_runtime(checkpoint, threads=1),
        open_runtime(checkpoint, precision="fp32", threads=1),
    )
    assert runtime.info.precision == "w4a8"
    assert (
        runtime.model.storage == [[Storage.EIGHT_BITS, Storage.CENTERED_GRID, Storage.GRID, Storage.GRID]] * 2
    )
    rounded = open_runtime(find_checkpoint(tiny_folder), precision="w4a8", threads=1)
    assert check_runtime(runtime, exact, 0.1) < check_runtime(rounded, exact, 10) / 4


@pytest.mark.parametrize(("asked", "storage"), [("auto", Storage.EIGHT_BITS), ("w4a8", Storage.FOUR_BITS)])
def test_a_finer_file_gets_4_bits_only_when_asked(tiny_folder, asked, storage):
    runtime = open_runtime(
        stored_as(tiny_folder, down="Q8_0", embed_tokens="Q4_0"), precision=asked, threads=1
    )
    assert runtime.model.storage == [[storage] * 4] * 2
