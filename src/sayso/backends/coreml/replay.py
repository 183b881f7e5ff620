"""Runs a saved Core ML package without Core ML, an operation at a time, on coremltools' own definitions.

Each result is rounded to the precision that the package gives it. Sums inside one operation are in fp32,
which an accelerator's may not be.
"""

import contextlib
import io
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import special

from sayso.arrays import Floats
from sayso.backends.coreml.session import import_coremltools
from sayso.backends.graph.session import Inputs
from sayso.checkpoint.bundle import Bundle, damaged
from sayso.checkpoint.manifest import PACKAGE

# coremltools has no definition of these, or one that takes a Python call for each number.
_BY_HAND: dict[str, Callable[[Any], Any]] = {
    "silu": lambda op: op.x.val * special.expit(op.x.val),
    "gelu": lambda op: op.x.val * special.ndtr(op.x.val),
    "reduce_mean": lambda op: op.x.val.mean(tuple(op.axes.val), keepdims=bool(op.keep_dims.val)),
}


class Replay:
    def __init__(self, bundle: Bundle, bucket: int) -> None:
        ct = import_coremltools()
        from coremltools.converters.mil.frontend.milproto.load import load
        from coremltools.converters.mil.mil.types import nptype_from_builtin

        name = bundle.manifest.graph(bucket)
        try:
            package = ct.models.MLModel(str(bundle.folder / PACKAGE), skip_model_load=True)
            spec = package.get_spec()
            for other in set(spec.mlProgram.functions) - {name}:
                del spec.mlProgram.functions[other]
            with contextlib.redirect_stderr(io.StringIO()):
                self._function = load(spec, spec.specificationVersion, package.weights_dir).functions[name]
        except Exception as error:  # the library raises plain Exception
            raise damaged(bundle.folder, error) from error
        finally:
            bundle.verify()  # a bucket loads on demand, and by then the folder may hold another bundle
        self._type = nptype_from_builtin
        self._steps = [op for op in self._function.operations if op.op_type != "const"]
        self._last_use = {value: op for op in self._steps for value in op.get_flattened_inputs()}
        for op in self._function.operations:
            if op.op_type == "const":
                self._last_use.pop(op.outputs[0], None)
                self._set(op.outputs[0], op.outputs[0].val)

    def __call__(self, inputs: Inputs) -> dict[str, Floats]:
        for name, value in self._function.inputs.items():
            self._set(value, inputs[name])
        outputs = self._function.outputs
        with np.errstate(all="ignore"):  # an overflow shows in the result, as it would on a device
            for op in self._steps:
                found = _BY_HAND[op.op_type](op) if op.op_type in _BY_HAND else op.value_inference()
                for value, array in zip(op.outputs, found if len(op.outputs) > 1 else [found], strict=True):
                    self._set(value, np.asarray(array).astype(self._type(value.dtype), copy=False))
                for value in op.get_flattened_inputs():
                    if self._last_use.get(value) is op and value not in outputs:
                        value._sym_val = None
        return {value.name: np.array(value.val, np.float32) for value in outputs}

    @staticmethod
    def _set(value: Any, array: Any) -> None:
        if isinstance(array, np.bool_):
            array = bool(array)
        elif getattr(array, "dtype", None) == np.float16:  # NumPy's own fp16 matmuls are very slow
            array = array.astype(np.float32)
        value._sym_val = SimpleNamespace(val=array)
