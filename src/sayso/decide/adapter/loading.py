"""Which decision adapter a model gets, and what its file must hold."""

import functools
import json
import os
from dataclasses import replace
from pathlib import Path

from sayso.checkpoint.adapter import Adapter, read_adapter
from sayso.checkpoint.interface import Checkpoint
from sayso.decide.adapter.likeness import Likeness
from sayso.decide.adapter.readout import weight_shapes
from sayso.decide.adapter.wording import PromptFormat
from sayso.errors import SaysoError
from sayso.messages import show, with_setting
from sayso.runtime.engine import Engine
from sayso.runtime.protocol import AdaptableRuntime
from sayso.storage import user_path

AdapterChoice = str | os.PathLike[str] | Adapter | None
"""A file, "auto", or None, which may be spelled "none"."""

SHIPPED = Path(__file__).with_name("granite-4.0-350m.safetensors")
LIKENESS = SHIPPED.with_suffix(".json")  # of the model that it was trained on


@functools.cache
def shipped_adapter() -> Adapter:
    return read_adapter(SHIPPED)


def is_shipped(adapter: Adapter) -> bool:
    return adapter.name == shipped_adapter().name


def read_choice(choice: AdapterChoice) -> Adapter | str | None:
    """Reads a file. It needs no model, so a wrong path is reported before one is loaded."""
    if choice is None or choice == "none":
        return None
    if isinstance(choice, Adapter):
        return choice
    if choice == "auto":
        return "auto"
    if not isinstance(choice, str | os.PathLike) or not os.path.isfile(path := user_path(choice)):  # noqa: PTH113
        fix = with_setting("Give {}, or an adapter's safetensors file.", "'auto', None", "auto, none")
        shown = os.fspath(choice) if isinstance(choice, os.PathLike) else choice
        raise SaysoError(f"There is no adapter {show(shown)}.", fix)
    return read_adapter(path)


def with_adapter(engine: Engine, choice: Adapter | str | None) -> Engine:
    """The runtime gets the shipped one only at the first decision: that can be slow, and generating needs none."""
    if isinstance(choice, Adapter):
        check_adapter(engine, choice)
        engine.add_adapter(choice)
        return replace(engine, adapter=choice)
    wanted = choice is not None and isinstance(engine.runtime, AdaptableRuntime)
    if wanted and _is_trained_on(shipped_adapter(), engine.checkpoint):
        return replace(engine, adapter=shipped_adapter())
    return engine


def check_adapter(engine: Engine, adapter: Adapter) -> None:
    """Raise unless this engine can decide with it."""
    checkpoint, info = engine.checkpoint, engine.runtime.info
    if not _is_trained_on(adapter, checkpoint):
        raise SaysoError(
            f"The adapter was trained on {adapter.model}, and {checkpoint.name} has other weights.",
            "Use the model that it was trained on.",
        )
    if not isinstance(engine.runtime, AdaptableRuntime):
        raise SaysoError(
            f"The runtime {show(info.name)} cannot apply an adapter to {checkpoint.name}.",
            "Use another runtime.",
        )
    if fault := _fault(adapter, info.layers, info.width):
        raise SaysoError(
            f"The adapter is not one for deciding: {fault}.", "Restore the file, or train the adapter again."
        )


def _is_trained_on(adapter: Adapter, checkpoint: Checkpoint) -> bool:
    """An adapter for the default model also suits that model's GGUF files."""
    if not checkpoint.is_converted or adapter.fingerprint == checkpoint.fingerprint:
        return adapter.fingerprint == checkpoint.fingerprint
    default = Likeness(**json.loads(LIKENESS.read_bytes()))
    return adapter.fingerprint == default.fingerprint and default.is_converted_to(checkpoint)


def _fault(adapter: Adapter, layers: int, width: int) -> str | None:
    prompt, depth = adapter.header.get("prompt"), adapter.header.get("yes_no_depth")
    try:
        parts = vars(PromptFormat(**prompt))  # type: ignore[arg-type]
    except TypeError:
        return "its header has no prompt that this version can read"
    if not all(isinstance(part, str) for part in parts.values()) or not parts["before_question"]:
        return "its prompt is not text"
    if type(depth) is not int or not 1 <= depth <= layers:
        return f"its yes_no_depth is not a number from 1 to {layers}"
    tensors = adapter.tensors
    rank = tensors["readout.b"].size // width if "readout.b" in tensors else 0
    for name, shape in weight_shapes(width, rank).items():
        if name not in tensors or tensors[name].shape != shape:
            return f"it has no {name} of the shape {shape}"
    return None
