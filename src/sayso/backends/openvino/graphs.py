"""The decoder as OpenVINO graphs, cut at each attention so that the cache stays outside them.

Stage `i` finishes block `i - 1` from its attention's output, and starts block `i` as far as its
queries, keys and values.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from sayso.arrays import Floats
from sayso.backends.openvino.library import ops, ov
from sayso.backends.openvino.matmul import Products, floats
from sayso.backends.openvino.quantization import peak
from sayso.checkpoint.decoder import DecoderConfig
from sayso.checkpoint.tensors import StoredTensor


def _input(*shape: int) -> Any:
    return ops.parameter(list(shape), np.float32)


class Graphs:
    """Builds one checkpoint's graphs at one precision."""

    def __init__(
        self, architecture: DecoderConfig, weights: Mapping[str, StoredTensor], products: Products
    ) -> None:
        self._a, self._weights, self._products = architecture, weights, products

    def stage(self, index: int) -> Any:
        """(state, [attended], [cos, sin]) -> (state, [queries, keys, values])."""
        a = self._a
        state = _input(-1, a.width)
        inputs = [state]
        if index > 0:
            inputs.append(_input(-1, a.heads * a.head_size))
            state = self._finish_block(index - 1, state, inputs[1])
        if index == a.layers:
            return ov.Model([self._norm(state, "model.norm")], inputs)
        tables = [_input(1, -1, 1, a.head_size) for _ in range(2)]
        cos, sin = (ops.squeeze(table, 0) for table in tables)
        projected = self._start_block(f"model.layers.{index}", state, cos, sin)
        projected = [ops.unsqueeze(part, 0) for part in projected]
        return ov.Model([ops.result(output) for output in (state, *projected)], [*inputs, *tables])

    def output_layer(self, weight: Any) -> Any:
        state = _input(-1, self._a.width)
        logits = self._products(state, [weight], self._a.logit_scale, self._gain("model.norm"))
        return ov.Model(logits, [state])

    def _start_block(self, block: str, state: Any, cos: Any, sin: Any) -> list[Any]:
        a = self._a
        names = [f"{block}.self_attn.{part}_proj" for part in "qkv"]
        norm = f"{block}.input_layernorm"
        projected = self._linear(self._products, self._norm(state, norm), *names, gain=self._gain(norm))
        heads = ops.reshape(projected, [-1, a.heads + 2 * a.kv_heads, a.head_size], False)
        queries, keys, values = ops.variadic_split(heads, 1, [a.heads, a.kv_heads, a.kv_heads]).outputs()
        if f"{block}.self_attn.q_norm.weight" in self._weights:
            queries = self._norm(queries, f"{block}.self_attn.q_norm")
            keys = self._norm(keys, f"{block}.self_attn.k_norm")

        def rotate(x: Any) -> Any:  # the first half of `sin` comes negated
            first, second = ops.split(x, 2, 2).outputs()
            return ops.add(ops.multiply(x, cos), ops.multiply(ops.concat([second, first], 2), sin))

        return [ops.multiply(rotate(queries), floats(a.attention_scale)), rotate(keys), values]

    def _finish_block(self, layer: int, state: Any, attended: Any) -> Any:
        a, block = self._a, f"model.layers.{layer}"
        # The last block is sensitive, and runs only on the rows that are read.
        rounds = self._products.precision == "w8a8"
        products = Products("int8") if rounds and layer == a.layers - 1 else self._products
        state = ops.add(
            state, self._linear(products, attended, f"{block}.self_attn.o_proj", scale=a.residual_scale)
        )
        norm, names = f"{block}.post_attention_layernorm", [f"{block}.mlp.gate_proj", f"{block}.mlp.up_proj"]
        if a.fused_mlp:
            halves = np.split(self._weights[f"{block}.shared_mlp.input_linear.weight"].mapped(), 2)
        else:
            halves = [self._weights[f"{name}.weight"].mapped() for name in names]
        both = products(self._norm(state, norm), halves, gain=self._gain(norm))
        gate, up = (self._biased(y, [name]) for y, name in zip(both, names, strict=True))
        if rounds and layer == self._peaked_layer:
            # Not int8, whose sums vary with the number of rows: later layers would round the difference.
            products = Products("fp32")
        inner = ops.multiply(ops.swish(gate), up)
        return ops.add(state, self._linear(products, inner, self._down(layer), scale=a.residual_scale))

    def _down(self, layer: int) -> str:
        return f"model.layers.{layer}." + (
            "shared_mlp.output_linear" if self._a.fused_mlp else "mlp.down_proj"
        )

    @cached_property
    def _peaked_layer(self) -> int:
        """One early layer has a few huge weights, which make the huge activations (Yu et al., 2024)."""
        early = range(-(-self._a.layers // 2))
        return max(early, key=lambda layer: peak(self._weights[f"{self._down(layer)}.weight"].mapped()))

    def _norm(self, x: Any, name: str) -> Any:
        square = ops.reduce_mean(ops.power(x, floats(2)), [-1], True)
        inverse = ops.power(ops.sqrt(ops.add(square, floats(self._a.epsilon))), floats(-1))
        return ops.multiply(floats(self._gain(name)), ops.multiply(x, inverse))

    def _gain(self, norm: str) -> Floats:
        return self._weights[f"{norm}.weight"].read()

    def _linear(
        self, products: Products, x: Any, *names: str, scale: float = 1.0, gain: Floats | None = None
    ) -> Any:
        """The named layers as one product, with their outputs side by side."""
        weights = [self._weights[f"{name}.weight"].mapped() for name in names]
        (y,) = products(x, [np.concatenate(weights) if len(weights) > 1 else weights[0]], scale, gain)
        return self._biased(y, names, scale)

    def _biased(self, y: Any, names: Sequence[str], scale: float = 1.0) -> Any:
        if not any(f"{name}.bias" in self._weights for name in names):
            return y
        biases = np.concatenate([self._weights[f"{name}.bias"].read() for name in names])
        return ops.add(y, floats(biases[None] * scale))
