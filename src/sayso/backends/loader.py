"""Chooses the runtime for a checkpoint, and opens it."""

from __future__ import annotations

import importlib.util
from concurrent.futures import ThreadPoolExecutor

from sayso.backends.native.runtime import NativeRuntime
from sayso.backends.native.saved_prefixes import SavedPrefixCache
from sayso.checkpoint.bundle import Bundle
from sayso.checkpoint.chat import ChatTemplate
from sayso.checkpoint.encoder import is_encoder, read_encoder
from sayso.checkpoint.interface import Checkpoint, UnsupportedError
from sayso.checkpoint.tokenizer import Tokenizer
from sayso.errors import SaysoError, missing_extra
from sayso.messages import with_setting
from sayso.runtime.engine import Engine
from sayso.runtime.prefix_cache import PrefixCache
from sayso.runtime.protocol import Runtime

RUNTIMES = ("auto", "native", "openvino", "torch")
NATIVE_PRECISIONS = ("w8a8", "w4a8")
PRECISIONS = ("auto", *NATIVE_PRECISIONS, "int8", "bf16", "fp16", "fp32")
MAX_THREADS = 4096

_USE_TORCH = with_setting("Use {}, at bf16, fp16 or fp32.", "runtime='torch'", "--runtime torch")


def open_engine(
    checkpoint: Checkpoint,
    runtime: str | Runtime = "auto",
    precision: str = "auto",
    device: str | None = None,
    threads: int | None = None,
) -> Engine:
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(Tokenizer, checkpoint)
        if isinstance(runtime, str):
            runtime = open_runtime(checkpoint, runtime, precision, device, threads)
        elif not isinstance(runtime, Runtime):
            raise SaysoError(f"runtime must be one of {', '.join(RUNTIMES)}, or have `info` and `run`.")
        elif (precision, device, threads) != ("auto", None, None):
            raise SaysoError(
                "A runtime object brings its own precision, device and threads.", "Leave them out."
            )
        tokenizer = reading.result()
    chat = ChatTemplate(checkpoint, tokenizer)
    if not _fits(tokenizer, chat, runtime.info.vocabulary):
        raise SaysoError(
            f"The tokenizer of {checkpoint.name} has {tokenizer.size:,} tokens, but the model has only "
            f"{runtime.info.vocabulary:,}.",
            "Use the tokenizer that the model was trained with.",
        )
    prefixes = SavedPrefixCache(runtime) if isinstance(runtime, NativeRuntime) else PrefixCache()
    return Engine(checkpoint, tokenizer, chat, runtime, prefixes)


def _fits(tokenizer: Tokenizer, chat: ChatTemplate, vocabulary: int) -> bool:
    """A tokenizer may outgrow its model only by control tokens that no prompt holds, such as an image's."""
    beyond = set(range(vocabulary, tokenizer.size))
    if not beyond:
        return True
    turns = [{"role": role, "content": "a"} for role in ("system", "user", "assistant", "user")]
    used = {*tokenizer.end_tokens, *tokenizer.encode_prompt(chat.render(turns))}
    return beyond <= tokenizer.control.keys() - used


def open_runtime(
    checkpoint: Checkpoint,
    name: str = "auto",
    precision: str = "auto",
    device: str | None = None,
    threads: int | None = None,
) -> Runtime:
    """The first of native, OpenVINO and torch that implements the checkpoint and the settings."""
    if name not in RUNTIMES:
        raise SaysoError(f"There is no runtime {name!r}.", f"Choose from {', '.join(RUNTIMES)}.")
    if precision not in PRECISIONS:
        raise SaysoError(f"There is no precision {precision!r}.", f"Choose from {', '.join(PRECISIONS)}.")
    if threads is not None and (type(threads) is not int or threads < 1):
        raise SaysoError(f"threads must be a whole number, 1 or more, not {threads!r}.")
    if threads is not None and threads > MAX_THREADS:
        raise SaysoError(f"threads can be at most {MAX_THREADS:,}.", "Leave it out to use one per core.")
    if isinstance(checkpoint, Bundle):
        from sayso.backends.bundle import open_bundle

        return open_bundle(checkpoint, name, precision, device, threads)
    if is_encoder(checkpoint):
        return _open_encoder(checkpoint, name, precision, device, threads)
    return _open_language_model(checkpoint, name, precision, device, threads)


def means_native(name: str, precision: str) -> bool:
    """Whether it is the native runtime that is tried. Its precisions choose it even where openvino is named."""
    return name == "native" or precision in NATIVE_PRECISIONS or (precision == "auto" and name != "openvino")


def _allows_torch(name: str, precision: str) -> bool:
    return name in ("auto", "torch") and precision not in (*NATIVE_PRECISIONS, "int8")


def check_fallback(checkpoint: Checkpoint, name: str, precision: str, reason: UnsupportedError) -> None:
    """Raise unless torch can stand in for the runtime that refused a language model."""
    tried = "native" if means_native(name, precision) else "openvino"
    refusal = f"The {tried} runtime does not support {reason}"
    if not _allows_torch(name, precision):
        raise SaysoError(f"{refusal}.", _USE_TORCH) from None
    need_torch(f"{refusal}, so {checkpoint.name}")


def _open_language_model(
    checkpoint: Checkpoint, name: str, precision: str, device: str | None, threads: int | None
) -> Runtime:
    if name == "native" and precision not in ("auto", *NATIVE_PRECISIONS):
        raise SaysoError(
            f"The native runtime runs at w8a8 or w4a8, not at {precision}.", "Leave out one or the other."
        )
    native = means_native(name, precision)
    if name == "torch":
        need_torch("The torch runtime")
    elif not (native or has_openvino()) and _allows_torch(name, precision):
        need_torch(f"OpenVINO is not installed, so {precision}")
    else:
        try:
            if device not in (None, "cpu"):
                raise UnsupportedError(f"the device {device!r}")
            if precision == "fp16":
                raise UnsupportedError("fp16")
            if native:
                return NativeRuntime(checkpoint, threads, precision)
            from sayso.backends.openvino.runtime import OpenVinoRuntime

            return OpenVinoRuntime(checkpoint, "int8" if precision == "auto" else precision, threads)
        except UnsupportedError as reason:
            check_fallback(checkpoint, name, precision, reason)
    from sayso.backends.torch.loading import open_torch_runtime

    return open_torch_runtime(checkpoint, precision, device, threads)


def _open_encoder(
    checkpoint: Checkpoint, name: str, precision: str, device: str | None, threads: int | None
) -> Runtime:
    if precision in NATIVE_PRECISIONS:
        raise SaysoError(
            f"{precision} is for language models.", "An encoder takes auto, int8, bf16, fp16 or fp32."
        )
    if name == "native":
        raise SaysoError(
            "The native runtime is for language models.", "An encoder runs on openvino or torch."
        )
    encoder = read_encoder(checkpoint)
    on_openvino = name == "openvino" or (name == "auto" and has_openvino())
    if on_openvino and device in (None, "cpu") and precision != "fp16":
        from sayso.backends.openvino.encoder_runtime import EncoderRuntime

        return EncoderRuntime(encoder, precision, threads)
    if name == "openvino":
        raise SaysoError("The openvino runtime runs on the CPU, and not in fp16.", _USE_TORCH)
    need_torch("An encoder on a GPU, in fp16 or without OpenVINO")
    from sayso.backends.torch.encoder_runtime import TorchEncoderRuntime

    return TorchEncoderRuntime(checkpoint, encoder, precision, device, threads)


def has_openvino() -> bool:
    """It has no wheel for some platforms, where sayso installs without it."""
    return importlib.util.find_spec("openvino") is not None


def need_torch(purpose: str) -> None:
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        raise missing_extra("torch", purpose)
