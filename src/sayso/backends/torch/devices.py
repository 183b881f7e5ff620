"""Chooses a device, and the precision that suits it, and sets the threads."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from sayso import fork_safety
from sayso.backends.threads import default_threads
from sayso.errors import SaysoError
from sayso.messages import describe_error, with_setting

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_ON_CPU = "device='cpu'", "--device cpu"
# An H100 would prefer cuDNN's kernel, which plans anew for each shape, and nearly every tree has a new one.
_ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_default_threads = cache(default_threads)  # torch's own default ignores a container's CPU quota


@contextmanager
def own_threads(threads: int | None) -> Iterator[None]:
    """A model's own number of threads, for as long as it computes."""
    usual = torch.get_num_threads()
    if "torch" in fork_safety.inherited_modules:  # OpenMP would wait for ever for its parent's threads
        threads = 1
    threads = threads or min(usual, _default_threads())
    try:
        if threads != usual:
            torch.set_num_threads(threads)
        yield
    finally:
        if threads != usual:
            torch.set_num_threads(usual)


@contextmanager
def inference(threads: int | None, device: str) -> Iterator[None]:
    cuda = device.startswith("cuda")
    kernels = sdpa_kernel(_ATTENTION_KERNELS) if cuda else nullcontext()
    # ZeroGPU's parent only emulates CUDA, and inference tensors do not survive the move to its child's GPU.
    mode = torch.no_grad if cuda and not torch.cuda.is_initialized() else torch.inference_mode
    with own_threads(threads), mode(), kernels:
        yield


def choose_device(device: str | None) -> str:
    """The device asked for, or else a GPU if there is one."""
    gpus, apple = torch.cuda.device_count(), torch.backends.mps.is_available()
    if device is None:
        return "cuda" if gpus and torch.cuda.is_available() else "mps" if apple else "cpu"
    named = re.fullmatch(r"cpu|mps|cuda(?::(0|[1-9][0-9]{0,3}))?", str(device))
    if not named:
        raise SaysoError(f"There is no device {device!r}.", "Choose from cpu, cuda, cuda:N and mps.")
    if named[0] == "mps" and not apple:
        raise SaysoError(
            "PyTorch finds no Apple GPU (mps) on this machine.", with_setting("Use {}.", *_ON_CPU)
        )
    if named[0].startswith("cuda") and int(named[1] or 0) >= gpus:
        no_gpu = with_setting("Use {}, or a CUDA build of PyTorch.", *_ON_CPU)
        raise SaysoError(
            f"The device {named[0]!r} is not available: PyTorch finds {gpus} CUDA GPUs.",
            f"Use cuda:0 to cuda:{gpus - 1}." if gpus else no_gpu,
        )
    if named[0].startswith("cuda"):
        _start_cuda()
    return named[0]


def _start_cuda() -> None:
    """GPUs are counted without CUDA, so a driver that is too old shows only here.

    On ZeroGPU, only a forked child may start CUDA. The `spaces` package answers `current_device` and
    `get_device_capability` in the parent, where `init` would fail.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.current_device()
    except RuntimeError as error:
        fix = with_setting("Install a build of PyTorch that suits the driver, or use {}.", *_ON_CPU)
        raise SaysoError(f"PyTorch cannot start CUDA ({describe_error(error)}).", fix) from error


def choose_precision(precision: str, device: str, *, overflows: bool = False) -> str:
    """bf16 where the hardware has it; else fp16 on a GPU, unless the model `overflows` it; else fp32."""
    if precision in DTYPES:
        return precision
    if precision != "auto":
        raise SaysoError(f"The torch runtime has no {precision}.", f"Choose from auto, {', '.join(DTYPES)}.")
    if _has_bf16(device):
        return "bf16"
    return "fp32" if device == "cpu" or overflows else "fp16"


def _has_bf16(device: str) -> bool:
    if device == "mps":
        return bool(torch.backends.mps.is_macos_or_newer(14, 0))
    if device == "cpu":
        found: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()  # older releases lack it
        return bool(found.get("avx512_bf16") or found.get("amx_bf16"))
    return bool(torch.cuda.get_device_capability(device) >= (8, 0))  # Ampere, and every ROCm GPU
