"""Writes a model as an ONNX or Core ML bundle. The names here are public; the modules below are not."""

from sayso.export.checking import Agreement
from sayso.export.exporting import Exported, export

__all__ = ["Agreement", "Exported", "export"]
