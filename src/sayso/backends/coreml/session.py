"""Runs one bucket of a Core ML bundle."""

import importlib
import importlib.util
import logging
import sys
import warnings
from collections import deque
from typing import Any

import numpy as np

from sayso.arrays import Floats
from sayso.backends.graph.session import Inputs
from sayso.checkpoint.bundle import Bundle
from sayso.checkpoint.manifest import COMPUTE_UNITS, PACKAGE
from sayso.errors import SaysoError, missing_extra
from sayso.messages import describe_error, with_setting

_KEPT_CALLS = 4


def import_coremltools() -> Any:
    """Without its warnings about other libraries' versions, and about the parts that only macOS has."""
    if importlib.util.find_spec("coremltools") is None:
        raise missing_extra("coreml", "Core ML")
    logger = logging.getLogger("coremltools")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            return importlib.import_module("coremltools")
    finally:
        logger.setLevel(level)


def has_core_ml() -> bool:
    return sys.platform == "darwin"


class CoreMlSession:
    def __init__(self, bundle: Bundle, bucket: int, device: str) -> None:
        ct = import_coremltools()
        several = len(bundle.manifest.buckets) > 1
        try:
            with warnings.catch_warnings(action="ignore"):  # it warns of what the first call raises
                self._model = ct.models.MLModel(
                    str(bundle.folder / PACKAGE),
                    compute_units=ct.ComputeUnit[COMPUTE_UNITS[device]],
                    function_name=bundle.manifest.graph(bucket) if several else None,
                )
            if self._model.__proxy__ is None:
                raise self._model._framework_error or RuntimeError("this macOS is too old for it")
        except Exception as error:  # the library raises plain Exception
            raise SaysoError(
                f"Core ML cannot load {bundle.name} ({describe_error(error)}). It needs macOS "
                f"{15 if several else 13} or later.",
                with_setting("Try {}, or export again.", "device='cpu'", "--device cpu"),
            ) from error
        self._recent: deque[object] = deque(maxlen=_KEPT_CALLS)

    def __call__(self, inputs: Inputs) -> dict[str, Floats]:
        given = dict(inputs)
        outputs = self._model.predict(given)
        # Core ML lets go of a call's arrays later, from a thread of its own, and crashes if that frees them.
        self._recent.append((given, outputs))
        return {name: np.array(array, np.float32) for name, array in outputs.items()}
