"""One bucket's graph as a function from named arrays to named arrays, in each format."""

import importlib
import importlib.util
import logging
import sys
import warnings
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sayso.arrays import Floats
from sayso.errors import SaysoError, missing_extra
from sayso.runtime.bundle.folder import Bundle, damaged
from sayso.runtime.bundle.manifest import COMPUTE_UNITS, PACKAGE, WEIGHTS

Inputs = Mapping[str, NDArray[np.int32]]
Session = Callable[[Inputs], dict[str, Floats]]

_KEPT_CALLS = 4


def onnx_session(bundle: Bundle, bucket: int, threads: int | None) -> Session:
    """OpenVINO reads ONNX, so the plain install runs it."""
    from sayso.runtime.openvino.compiler import cpu_settings
    from sayso.runtime.openvino.library import ov

    name = bundle.manifest.graph(bucket)
    if (bundle.folder / WEIGHTS).is_symlink():
        raise SaysoError(
            f"The {WEIGHTS} of {bundle.name} is a link, which an ONNX graph may not follow. Copy the folder "
            "with its real files, as cp -RL does."
        )
    try:
        model = ov.Core().compile_model(str(bundle.folder / name), "CPU", cpu_settings(threads))
        shapes = {port.any_name: tuple(port.shape) for port in model.inputs}
    except RuntimeError as error:
        raise damaged(bundle.folder, str(error).strip().splitlines()[-1]) from error
    request = model.create_infer_request()

    def call(inputs: Inputs) -> dict[str, Floats]:
        if any(shapes.get(key) != array.shape for key, array in inputs.items()):
            raise damaged(bundle.folder, f"{name} does not take the inputs that the manifest describes")
        return {port.any_name: array for port, array in request.infer(dict(inputs)).items()}

    return call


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
                f"Core ML cannot load {bundle.name} ({' '.join(str(error).split())[:300]}). It needs macOS "
                f"{15 if several else 13} or later. Try device='cpu', or export again."
            ) from error
        self._recent: deque[object] = deque(maxlen=_KEPT_CALLS)

    def __call__(self, inputs: Inputs) -> dict[str, Floats]:
        given = dict(inputs)
        outputs = self._model.predict(given)
        # Core ML lets go of a call's arrays later, from a thread of its own, and crashes if that frees them.
        self._recent.append((given, outputs))
        return {name: np.array(array, np.float32) for name, array in outputs.items()}
