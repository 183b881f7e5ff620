"""The decoder as OpenVINO graphs, cut at each attention so that the KV cache stays outside them.

Stage `i` finishes block `i - 1` from its attention's output, and starts block `i` as far as its
queries, keys and values.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sayso.arrays import Floats
from sayso.backends.graph.decoder import DecoderNetwork
from sayso.backends.graph.operations import Node, scaled
from sayso.backends.openvino.library import ops, ov
from sayso.backends.openvino.operations import OpenVinoOperations
from sayso.backends.openvino.quantization import int8_weight
from sayso.checkpoint.decoder import DecoderConfig
from sayso.checkpoint.tensors import StoredTensor, float_type


class Stages(DecoderNetwork):
    def __init__(self, config: DecoderConfig, weights: Mapping[str, StoredTensor], precision: str) -> None:
        super().__init__(OpenVinoOperations(precision), config, weights)
        self._precision = precision

    def stage(self, index: int) -> Any:
        """(state, [attended], [cos, sin]) -> (state, [queries, keys, values])."""
        g, c = self._g, self._config
        state = _input(-1, c.width)
        inputs = [state]
        if index > 0:
            inputs.append(_input(-1, c.heads * c.head_size))
            state = self.finish_block(index - 1, state, inputs[1])
        if index == c.layers:
            return ov.Model([self.norm(state, "model.norm")], inputs)
        cos, sin = _input(1, -1, 1, c.head_size), _input(1, -1, 1, c.head_size)
        queries, keys, values = self.qkv(index, state, cos, sin)
        outputs = state, scaled(g, queries, c.attention_scale), keys, values
        return ov.Model([ops.result(output) for output in outputs], [*inputs, cos, sin])

    def output_layer(self, weight: NDArray[Any]) -> Any:
        state = _input(-1, self._config.width)
        return ov.Model([self.matmul(state, weight, None, self._config.logit_scale)], [state])

    def matmul(self, x: Node, weight: NDArray[Any], bias: Floats | None = None, scale: float = 1) -> Node:
        g = self._g
        if self._precision == "int8":
            y = ops.matmul(x, int8_weight(weight, scale), False, True)
        else:
            stored = _in_bf16(weight) if self._precision == "bf16" else g.constant(weight)
            y = scaled(g, ops.matmul(x, stored, False, True), scale)
        return y if bias is None else g.add(y, g.constant(bias[None] * scale))


def _input(*shape: int) -> Node:
    return ops.parameter(list(shape), np.float32)


def _in_bf16(weight: NDArray[Any]) -> Node:
    bits = np.array(weight, float_type("BF16")).view(np.uint16)
    stored = ops.constant(ov.Tensor(bits, list(bits.shape), ov.Type.bf16), shared_memory=False)
    return ops.convert(stored, "f32")
