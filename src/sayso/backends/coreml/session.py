"""Runs the buckets of a Core ML bundle, and keeps its compiled model between loads."""

import importlib
import importlib.util
import logging
import os
import platform
import shutil
import sys
import warnings
import weakref
from collections import deque
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

from sayso.arrays import Floats
from sayso.backends.graph.session import Inputs
from sayso.checkpoint.bundle import Bundle
from sayso.checkpoint.cache import cache_folder, entry_name, evict_others
from sayso.checkpoint.digests import file_digest
from sayso.checkpoint.manifest import COMPUTE_UNITS, PACKAGE
from sayso.errors import SaysoError, missing_extra
from sayso.messages import describe_error, with_setting
from sayso.storage import scratch_folder

_KEPT_CALLS = 4
_MOST_COMPILED = 3
_COMPILED, _DIGEST = "model.mlmodelc", "digest"
_NATIVE_PARTS = ["libmilstoragepython", "libmodelpackage"]
if sys.platform == "darwin":
    _NATIVE_PARTS.append("libcoremlpython")


def import_coremltools() -> Any:
    """Without its warnings about other libraries' versions, and about the parts that only macOS has."""
    if importlib.util.find_spec("coremltools") is None:
        raise missing_extra("coreml", "Core ML")
    logger = logging.getLogger("coremltools")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            ct = importlib.import_module("coremltools")
            for part in _NATIVE_PARTS:
                importlib.import_module(f"coremltools.{part}")
    except ImportError as error:
        raise SaysoError(
            f"coremltools lacks a native part ({describe_error(error)}), as it does where it has no wheel for "
            f"the platform: here, Python {platform.python_version()} on {platform.system()} {platform.machine()}.",
            "Use macOS or x86-64 Linux with a Python that coremltools has a wheel for, or use ONNX.",
        ) from error
    finally:
        logger.setLevel(level)
    return ct


def has_core_ml() -> bool:
    return sys.platform == "darwin"


def core_ml_sessions(bundle: Bundle, device: str) -> dict[int, "CoreMlSession"]:
    """Every bucket, loaded now: Core ML can take long to prepare one, which no request should wait for."""
    ct, manifest = import_coremltools(), bundle.manifest
    several, units = len(manifest.buckets) > 1, ct.ComputeUnit[COMPUTE_UNITS[device]]

    def load(compiled: Path) -> dict[int, CoreMlSession]:
        functions = {bucket: manifest.graph(bucket) if several else None for bucket in manifest.buckets}
        return {
            bucket: CoreMlSession(ct.models.CompiledMLModel(str(compiled), units, function))
            for bucket, function in functions.items()
        }

    try:
        kept = _kept_path(bundle)
        if kept is not None and _is_intact(kept):
            with suppress(Exception):  # whatever is wrong with it, it is compiled again
                os.utime(kept)
                return load(kept / _COMPILED)
        with ExitStack() as stack:
            folder = stack.enter_context(scratch_folder(kept)) / "new"
            folder.mkdir()
            ct.models.utils.compile_model(str(bundle.folder / PACKAGE), str(folder / _COMPILED))
            if kept is not None:
                return load(_keep(folder, kept) / _COMPILED)
            sessions = load(folder / _COMPILED)
            weakref.finalize(sessions[manifest.buckets[0]], stack.pop_all().close)
            return sessions
    except Exception as error:  # the library raises plain Exception
        raise SaysoError(
            f"Core ML cannot load {bundle.name} ({describe_error(error)}). It needs macOS "
            f"{15 if several else 13} or later.",
            with_setting("Try {}, or export again.", "device='cpu'", "--device cpu"),
        ) from error


def _kept_path(bundle: Bundle) -> Path | None:
    """Core ML keeps what it prepares for a device by the compiled model's path, so that path must not change."""
    home = cache_folder("coreml")
    if home is None or not os.access(home, os.W_OK):
        return None
    return home / entry_name((_folder_digest(bundle.folder / PACKAGE), platform.platform()))


def _folder_digest(folder: Path) -> str:
    return " ".join(file_digest(path) for path in sorted(folder.rglob("*")) if path.is_file())


def _is_intact(kept: Path) -> bool:
    record = kept / _DIGEST
    return record.is_file() and record.read_bytes() == _folder_digest(kept / _COMPILED).encode()


def _keep(folder: Path, kept: Path) -> Path:
    (folder / _DIGEST).write_text(_folder_digest(folder / _COMPILED))
    shutil.rmtree(kept, ignore_errors=True)
    with suppress(OSError):  # another process has just compiled it too
        folder.rename(kept)
        evict_others(kept, _MOST_COMPILED)
    return kept


class CoreMlSession:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._recent: deque[object] = deque(maxlen=_KEPT_CALLS)

    def __call__(self, inputs: Inputs) -> dict[str, Floats]:
        given = dict(inputs)
        outputs = self._model.predict(given)
        # Core ML lets go of a call's arrays later, from a thread of its own, and crashes if that frees them.
        self._recent.append((given, outputs))
        return {name: np.array(array, np.float32) for name, array in outputs.items()}
