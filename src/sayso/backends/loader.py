"""Chooses the runtime for a checkpoint, and opens it."""

from __future__ import annotations

import importlib.util
import platform
from concurrent.futures import ThreadPoolExecutor

from sayso.checkpoint.bundle import Bundle
from sayso.checkpoint.chat import ChatTemplate
from sayso.checkpoint.encoder import is_encoder, read_encoder
from sayso.checkpoint.source import Checkpoint
from sayso.checkpoint.tokenizer import Tokenizer
from sayso.errors import SaysoError, missing_extra
from sayso.runtime.engine import Engine
from sayso.runtime.protocol import Runtime

RUNTIMES = ("auto", "openvino", "torch")
PRECISIONS = ("auto", "w8a8", "int8", "bf16", "fp16", "fp32")
MAX_THREADS = 4096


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
    return Engine(checkpoint, tokenizer, chat, runtime)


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
    """OpenVINO where it implements the checkpoint and the settings, else torch."""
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
    purpose = "The torch runtime"
    if name != "torch":
        from sayso.checkpoint.decoder import UnsupportedError

        try:
            if device not in (None, "cpu"):
                raise UnsupportedError(f"the device {device!r}")
            if precision == "fp16":
                raise UnsupportedError("fp16")
            from sayso.backends.openvino.runtime import OpenVinoRuntime

            return OpenVinoRuntime(checkpoint, cpu_precision() if precision == "auto" else precision, threads)
        except UnsupportedError as reason:
            refusal = f"The openvino runtime does not support {reason}"
            if name == "openvino" or precision in ("w8a8", "int8"):
                raise SaysoError(f"{refusal}.", "Use runtime='torch', at bf16, fp16 or fp32.") from None
            purpose = f"{refusal}, so {checkpoint.name}"
    need_torch(purpose)
    from sayso.backends.torch.loading import open_torch_runtime

    return open_torch_runtime(checkpoint, precision, device, threads)


def cpu_precision() -> str:
    """OpenVINO's integer kernels are for x86. On Arm, 8-bit weights are widened as they are used."""
    return "w8a8" if platform.machine().lower() in ("x86_64", "amd64") else "int8"


def _open_encoder(
    checkpoint: Checkpoint, name: str, precision: str, device: str | None, threads: int | None
) -> Runtime:
    if precision == "w8a8":
        raise SaysoError("w8a8 is for language models.", "An encoder takes auto, int8, bf16, fp16 or fp32.")
    encoder = read_encoder(checkpoint)
    if name != "torch" and device in (None, "cpu") and precision != "fp16":
        from sayso.backends.openvino.encoder_runtime import EncoderRuntime

        return EncoderRuntime(encoder, precision, threads)
    if name == "openvino":
        raise SaysoError("The openvino runtime runs on the CPU, and not in fp16.", "Use runtime='torch'.")
    need_torch("An encoder on a GPU, in fp16 or on the torch runtime")
    from sayso.backends.torch.encoder_runtime import TorchEncoderRuntime

    return TorchEncoderRuntime(checkpoint, encoder, precision, device, threads)


def need_torch(purpose: str) -> None:
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        raise missing_extra("torch", purpose)
