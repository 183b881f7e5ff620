"""The decoder as OpenVINO graphs, cut at each attention so that the cache stays outside them.

Stage `i` finishes block `i - 1` from its attention's output, and starts block `i` as far as its
queries, keys and values.
"""

from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from sayso.runtime.openvino.architecture import Architecture
from sayso.runtime.openvino.library import ops, ov
from sayso.runtime.weights import Stored

_ROWS = 256  # weights are quantised this many rows at a time, which keeps the work in the CPU's cache


def _floats(values: Any) -> Any:
    return ops.constant(np.asarray(values, np.float32))


def _input(*shape: int) -> Any:
    return ops.parameter(list(shape), np.float32)


def attention_graph(head_size: int) -> Any:
    """Queries that share a key head come as extra rows, so keys and values are never repeated."""
    queries, keys, values = (_input(-1, -1, head_size) for _ in range(3))  # [key heads, rows or slots, size]
    mask = _input(1, -1, -1)  # additive
    scores = ops.add(ops.matmul(queries, keys, False, True), mask)
    return ov.Model([ops.matmul(ops.softmax(scores, 2), values, False, False)], [queries, keys, values, mask])


def quantise(weight: NDArray[Any]) -> tuple[NDArray[np.uint8], NDArray[np.uint8], NDArray[np.float32]]:
    """Codes, and a zero and a step per row, such that weight ≈ (codes - zero) * step."""
    codes = np.empty(weight.shape, np.uint8)
    zeros, steps = np.empty((len(weight), 1), np.uint8), np.empty((len(weight), 1), np.float32)
    for start in range(0, len(weight), _ROWS):
        rows = slice(start, start + _ROWS)
        block = weight[rows].astype(np.float32)
        low, high = block.min(1, keepdims=True, initial=0), block.max(1, keepdims=True, initial=0)
        # 254 steps leave room for rounding the zero, so no code needs clipping.
        steps[rows] = np.maximum((high - low) / 254, 1e-20)
        zeros[rows] = zero = np.ceil(-low / steps[rows])
        block *= 1 / steps[rows]
        block += zero + 0.5
        codes[rows] = block
    return codes, zeros, steps


class Graphs:
    """Builds one checkpoint's graphs at one precision."""

    def __init__(self, architecture: Architecture, weights: Mapping[str, Stored], precision: str) -> None:
        self._a, self._weights, self._precision = architecture, weights, precision

    def stage(self, index: int) -> Any:
        """(state, [attended], [cos, sin]) -> (state, [queries, keys, values])."""
        a = self._a
        state = _input(-1, a.width)
        inputs = [state]
        if index > 0:
            inputs.append(_input(-1, a.heads * a.head_size))
            state = self._finish_block(f"model.layers.{index - 1}", state, inputs[1])
        if index == a.layers:
            return ov.Model([self._norm(state, "model.norm")], inputs)
        cos, sin = _input(-1, 1, a.head_size), _input(-1, 1, a.head_size)
        projected = self._start_block(f"model.layers.{index}", state, cos, sin)
        return ov.Model([ops.result(output) for output in (state, *projected)], [*inputs, cos, sin])

    def head(self, weight: Stored) -> Any:
        state = _input(-1, self._a.width)
        return ov.Model([self._product(state, weight.mapped(), self._a.logit_scale)], [state])

    def _start_block(self, block: str, state: Any, cos: Any, sin: Any) -> list[Any]:
        a = self._a
        names = [f"{block}.self_attn.{part}_proj" for part in "qkv"]
        projected = self._linear(self._norm(state, f"{block}.input_layernorm"), *names)
        heads = ops.reshape(projected, [-1, a.heads + 2 * a.kv_heads, a.head_size], False)
        queries, keys, values = ops.variadic_split(heads, 1, [a.heads, a.kv_heads, a.kv_heads]).outputs()
        if f"{block}.self_attn.q_norm.weight" in self._weights:
            queries = self._norm(queries, f"{block}.self_attn.q_norm")
            keys = self._norm(keys, f"{block}.self_attn.k_norm")

        def rotate(x: Any) -> Any:  # the first half of `sin` comes negated
            first, second = ops.split(x, 2, 2).outputs()
            return ops.add(ops.multiply(x, cos), ops.multiply(ops.concat([second, first], 2), sin))

        return [ops.multiply(rotate(queries), _floats(a.attention_scale)), rotate(keys), values]

    def _finish_block(self, block: str, state: Any, attended: Any) -> Any:
        scale = self._a.residual_scale
        state = ops.add(state, self._linear(attended, f"{block}.self_attn.o_proj", scale=scale))
        normed = self._norm(state, f"{block}.post_attention_layernorm")
        if fused := self._weights.get(f"{block}.shared_mlp.input_linear.weight"):
            gate, up = (self._product(normed, half) for half in np.split(fused.mapped(), 2))
            down = f"{block}.shared_mlp.output_linear"
        else:
            gate, up = (self._linear(normed, f"{block}.mlp.{part}_proj") for part in ("gate", "up"))
            down = f"{block}.mlp.down_proj"
        return ops.add(state, self._linear(ops.multiply(ops.swish(gate), up), down, scale=scale))

    def _norm(self, x: Any, name: str) -> Any:
        square = ops.reduce_mean(ops.power(x, _floats(2)), [-1], True)
        inverse = ops.power(ops.sqrt(ops.add(square, _floats(self._a.epsilon))), _floats(-1))
        return ops.multiply(_floats(self._weights[f"{name}.weight"].read()), ops.multiply(x, inverse))

    def _linear(self, x: Any, *names: str, scale: float = 1.0) -> Any:
        """The named layers as one product, with their outputs side by side."""
        weights = [self._weights[f"{name}.weight"].mapped() for name in names]
        y = self._product(x, np.concatenate(weights) if len(weights) > 1 else weights[0], scale)
        biases = [self._weights.get(f"{name}.bias") for name in names]
        if not any(biases):
            return y
        parts = [b.read() if b else np.zeros(len(w)) for b, w in zip(biases, weights, strict=True)]
        return ops.add(y, _floats(np.multiply(np.concatenate(parts)[None], scale)))

    def _product(self, x: Any, weight: NDArray[Any], scale: float = 1.0) -> Any:
        if self._precision == "int8":
            codes, zeros, steps = quantise(weight)
            centred = ops.subtract(*(ops.convert(ops.constant(part), "f32") for part in (codes, zeros)))
            return ops.matmul(x, ops.multiply(centred, _floats(steps * scale)), False, True)
        if self._precision == "bf16":
            bits = np.array(weight, ml_dtypes.bfloat16).view(np.uint16)
            stored = ops.constant(ov.Tensor(bits, list(bits.shape), ov.Type.bf16), shared_memory=False)
            y = ops.matmul(x, ops.convert(stored, "f32"), False, True)
        else:
            y = ops.matmul(x, _floats(weight), False, True)
        return y if scale == 1 else ops.multiply(y, _floats(scale))
