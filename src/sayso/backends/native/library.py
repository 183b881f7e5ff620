"""The C library through ctypes, which releases the GIL for each call. The structures mirror csrc/model.h."""

import ctypes
import itertools
import math
import os
import sys
import threading
import weakref
from ctypes import POINTER, Structure, c_bool, c_char_p, c_float, c_int, c_int64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sayso.arrays import Floats
from sayso.backends.native import build
from sayso.checkpoint.decoder import DecoderConfig
from sayso.errors import SaysoError
from sayso.messages import describe_error, show

MAX_SAMPLES = 192
PADDING = 64
PANEL = 16
GROUP = 32
HEAD_PADDING = 8


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class CLinear(Structure):
    _fields_ = (
        *_fields(c_void_p, "weights scales biases input_scales"),
        *_fields(c_int64, "inputs outputs terms rotated"),
        *_fields(c_void_p, "group_scales group_minimums"),
    )


class CLowRank(Structure):
    _fields_ = (*_fields(c_void_p, "a b"), ("rank", c_int64))


class CPacking(Structure):
    _fields_ = (
        *_fields(c_void_p, "rows weights scales feedback"),
        *_fields(c_int64, "outputs inputs samples"),
        ("group_scales", c_void_p),
    )


class CBlock(Structure):
    _fields_ = (
        *_fields(CLinear, "qkv attention_output gate_up down"),
        *_fields(c_void_p, "query_norm key_norm attention_norm mlp_norm"),
        *_fields(c_int64, "window rope_table rotary_size"),
    )


class CModel(Structure):
    _fields_ = (
        ("blocks", POINTER(CBlock)),
        *_fields(c_int64, "width heads kv_heads head_size"),
        *_fields(c_float, "epsilon attention_scale"),
        ("gelu", c_bool),
    )


class CSegment(Structure):
    _fields_ = (("data", c_void_p), *_fields(c_int64, "tokens layer_stride head_stride"))


class CSequence(Structure):
    _fields_ = (
        ("prefix", POINTER(CSegment)),
        ("prefix_segments", c_int64),
        ("tree", CSegment),
        *_fields(c_void_p, "parents positions"),
    )


class CBatch(Structure):
    _fields_ = (
        ("sequences", POINTER(CSequence)),
        *_fields(c_void_p, "rows tiles"),
        *_fields(c_int64, "row_count tile_count max_keys"),
        *_fields(c_void_p, "rope x qkv attended gated adapters"),
        ("max_rank", c_int64),
    )


class CKernel(Structure):
    """The start of csrc/kernel.h's."""

    _fields_ = (("name", c_char_p), ("tile_queries", c_int64))


_KERNEL = POINTER(CKernel)
_PASS = [_KERNEL, c_void_p, POINTER(CModel), POINTER(CBatch)]
_SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "sayso_kernel": (_KERNEL, [c_int]),
    "sayso_pool_create": (c_void_p, [c_int]),
    "sayso_pool_destroy": (None, [c_void_p]),
    "sayso_start_block": (c_bool, [*_PASS, c_int64]),
    "sayso_attend": (c_bool, [*_PASS, c_int64]),
    "sayso_finish_block": (c_bool, [*_PASS, c_int64]),
    "sayso_run_blocks": (c_bool, [*_PASS, c_int64, c_int64]),
    "sayso_linear": (c_bool, [_KERNEL, c_void_p, POINTER(CLinear), c_void_p, c_void_p, c_int64]),
    "sayso_prepare_feedback": (c_bool, [_KERNEL, c_void_p, c_void_p, c_int64, c_int64, c_void_p]),
    "sayso_pack": (c_bool, [_KERNEL, c_void_p, POINTER(CPacking)]),
}


def padded(size: int, multiple: int = PADDING) -> int:
    return -(-size // multiple) * multiple


def address(array: NDArray[Any]) -> int:
    """The caller keeps the array alive while C may use it."""
    if not array.flags.c_contiguous:
        raise ValueError("The kernels take contiguous arrays.")
    return array.ctypes.data


def aligned_zeros(*shape: int) -> Floats:
    """Starts on a cache line, so that no vector straddles two."""
    memory = np.zeros(math.prod(shape) + 16, np.float32)
    return memory[-address(memory) % 64 // 4 :][: math.prod(shape)].reshape(shape)


def c_model(c: DecoderConfig, blocks: Any) -> CModel:
    return CModel(blocks, c.width, c.heads, c.kv_heads, c.head_size, c.epsilon, c.attention_scale, c.gelu)


@cache
def load_library(path: Path) -> ctypes.CDLL:
    fix = f"Install sayso again. In a checkout with ziglang installed, run: {sys.executable} {build.__file__}"
    if not build.is_current(path):
        state = "was built from other source" if path.exists() else "has not been built"
        raise SaysoError(f"sayso's library of kernels, {path}, {state}.", fix)
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        raise SaysoError(f"Cannot load sayso's library of kernels: {describe_error(error)}.", fix) from error
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


def supported_kernels(library: ctypes.CDLL) -> dict[str, CKernel]:
    """Those that this CPU can run, fastest first."""
    pointers = itertools.takewhile(bool, map(library.sayso_kernel, itertools.count()))
    return {pointer.contents.name.decode(): pointer.contents for pointer in pointers}


class Kernels:
    """One instruction set's kernel, on a pool of threads. SAYSO_KERNEL names another than the fastest."""

    def __init__(self, threads: int) -> None:
        self.library, self._threads = load_library(build.LIBRARY), threads
        supported = supported_kernels(self.library)
        self.name = os.environ.get("SAYSO_KERNEL") or next(iter(supported))
        if self.name not in supported:
            raise SaysoError(
                f"SAYSO_KERNEL is {show(self.name)}, which is not a kernel that this CPU can run.",
                f"Unset it, or choose from {', '.join(supported)}.",
            )
        self.kernel = supported[self.name]
        self._pool = _ThreadPool(self.library, threads)

    def run(self, function: str, *arguments: object) -> None:
        """Calls a function of csrc/forward.c that takes the kernel and the pool."""
        if self._pool.owner != os.getpid():  # a fork copies no threads, and may copy a held lock
            self._pool = _ThreadPool(self.library, self._threads)
        pool = self._pool
        with pool.lock:
            if not getattr(self.library, function)(self.kernel, pool.handle, *arguments):
                raise MemoryError


class _ThreadPool:
    def __init__(self, library: ctypes.CDLL, threads: int) -> None:
        self.owner, self.lock = os.getpid(), threading.Lock()
        self.handle = library.sayso_pool_create(threads)
        if not self.handle:
            raise MemoryError
        # At exit, a daemon thread may still be in a pass.
        weakref.finalize(self, _destroy_pool, library, self.handle, self.owner).atexit = False


def _destroy_pool(library: ctypes.CDLL, handle: int, owner: int) -> None:
    if owner == os.getpid():
        library.sayso_pool_destroy(handle)
