"""A linear layer as graph operations, at each precision."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from sayso.arrays import Floats
from sayso.backends.openvino.compiler import cpu_settings
from sayso.backends.openvino.library import ops, ov
from sayso.backends.openvino.quantization import Basis, dequantized, quantize_asymmetric


def floats(values: Any) -> Any:
    return ops.constant(np.asarray(values, np.float32))


@dataclass(frozen=True)
class Products:
    precision: str
    convolve: bool = False
    """Whether integer products are written as 1x1 convolutions. The numbers are the same either way."""

    @classmethod
    def fastest(cls, core: Any, precision: str) -> "Products":
        """OpenVINO's integer matrix product is fast only where it has a `brgemm` kernel for the CPU.

        Elsewhere, as on AVX2, it packs the weights again at each call, and its convolution does not.
        """
        if precision != "w8a8":
            return cls(precision)
        x = ops.parameter([-1, 64], np.float32)
        trial = ov.Model(cls(precision)(x, [np.eye(64, dtype=np.float32)]), [x])
        compiled = core.compile_model(trial, "CPU", cpu_settings(threads=1))
        compiled(np.ones((2, 64), np.float32))
        kernels = [op.rt_info["primitiveType"].astype(str) for op in compiled.get_runtime_model().get_ops()]
        return cls(precision, not any("brgemm" in name and name.lower().endswith("i8") for name in kernels))

    def __call__(
        self, x: Any, weights: Sequence[NDArray[Any]], scale: float = 1.0, gain: Floats | None = None
    ) -> list[Any]:
        """`scale * x @ weight.T` for each weight. `gain` is that of the norm which gave `x`."""
        if self.precision != "w8a8":
            return [self._in_floats(x, weight, scale) for weight in weights]
        basis = Basis(weights, gain)
        codes, tops = _rounded(x, basis)
        return [ops.multiply(self._in_integers(codes, *basis.quantise(w), scale), tops) for w in weights]

    def _in_floats(self, x: Any, weight: NDArray[Any], scale: float) -> Any:
        if self.precision == "int8":
            quantized, zero_points, scales = quantize_asymmetric(weight)
            return ops.matmul(x, dequantized(quantized, zero_points, scales * scale), False, True)
        if self.precision == "bf16":
            bits = np.array(weight, ml_dtypes.bfloat16).view(np.uint16)
            stored = ops.constant(ov.Tensor(bits, list(bits.shape), ov.Type.bf16), shared_memory=False)
            y = ops.matmul(x, ops.convert(stored, "f32"), False, True)
        else:
            y = ops.matmul(x, floats(weight), False, True)
        return y if scale == 1 else ops.multiply(y, floats(scale))

    def _in_integers(self, x: Any, codes: NDArray[np.int8], steps: Floats, scale: float) -> Any:
        outputs, width = codes.shape
        steps = steps * np.float32(scale / 127)
        offsets = -128 * steps * codes.sum(1, np.int32, keepdims=True)  # undoes the input's shift
        shape = (outputs, -1, 1, 1) if self.convolve else (outputs, -1)
        stored = ops.convert(ops.constant(codes.reshape(shape)), "f32")
        weight = ops.multiply(stored, floats(steps.reshape(shape)))
        if not self.convolve:
            return ops.add(ops.matmul(x, weight, False, True), floats(offsets.T))
        image = ops.transpose(ops.reshape(x, [1, 1, -1, width], False), [0, 3, 1, 2])
        y = ops.convolution(image, weight, [1, 1], [0, 0], [0, 0], [1, 1])
        y = ops.add(y, floats(offsets.reshape(1, -1, 1, 1)))
        return ops.reshape(ops.transpose(y, [0, 2, 3, 1]), [-1, outputs], False)


def _rounded(x: Any, basis: Basis) -> tuple[Any, Any]:
    """Codes, and a top per row, such that x' ≈ (codes - 128) * top / 127. No row affects another."""
    runs = ops.reshape(ops.multiply(x, floats(1 / basis.balance[None])), [-1, len(basis.rotation)], False)
    x = ops.reshape(ops.matmul(runs, floats(basis.rotation), False, True), [-1, len(basis.balance)], False)
    tops = ops.maximum(ops.reduce_max(ops.absolute(x), [1], True), floats(1e-20))
    shifted = ops.add(ops.multiply(x, ops.divide(floats(127), tops)), floats(128))
    return ops.fake_quantize(shifted, *map(floats, (0, 255, 0, 255)), 256), tops
