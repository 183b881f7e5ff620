"""Imports OpenVINO without its telemetry. Import it from here, never directly."""

import importlib
import sys
from typing import Any

from sayso.errors import missing_extra

_CONVERTER = "openvino.tools.ovc"


def _import_quietly() -> Any:
    # The model converter sends a usage event when imported, and `openvino` does without it if it is
    # missing. Hiding it for the moment changes none of the user's settings.
    hide = "openvino" not in sys.modules
    modules: dict[str, Any] = sys.modules
    if hide:
        modules[_CONVERTER] = None
    try:
        module: Any = importlib.import_module("openvino")
    except ModuleNotFoundError as error:
        raise missing_extra(
            "openvino", "This runs on OpenVINO, which has no wheel for some platforms, and so"
        ) from error
    finally:
        if hide:
            del modules[_CONVERTER]
    if hide:
        module.convert_model = _convert_model  # a program that uses OpenVINO itself still finds it
    return module


def _convert_model(*args: Any, **kwargs: Any) -> Any:
    return importlib.import_module(_CONVERTER).convert_model(*args, **kwargs)


ov = _import_quietly()
ops = ov.opset13

core = ov.Core()
"""The only one: never make another. Each installs a signal stack and restores the previous one when it is freed, so
after two are freed out of order, any signal crashes the process."""
