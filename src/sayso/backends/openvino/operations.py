"""The graph operations in OpenVINO."""

from collections.abc import Sequence

import numpy as np

from sayso.arrays import Floats
from sayso.backends.graph.operations import Node
from sayso.backends.openvino.library import ops
from sayso.backends.openvino.quantization import int8_weight


class OpenVinoOperations:
    def __init__(self, precision: str) -> None:
        self._precision = precision

    def constant(self, values: Floats | float) -> Node:
        return ops.constant(np.asarray(values, np.float32))

    def rows(self, table: Floats, indices: Node) -> Node:
        return ops.gather(self.constant(table), indices, 0)

    def linear(self, x: Node, weight: Floats, bias: Floats | None = None) -> Node:
        int8 = self._precision == "int8"
        stored = int8_weight(weight, symmetric=True) if int8 else self.constant(weight)
        y = ops.matmul(x, stored, False, True)
        return y if bias is None else ops.add(y, self.constant(bias[None]))

    def add(self, x: Node, y: Node) -> Node:
        return ops.add(x, y)

    def multiply(self, x: Node, y: Node) -> Node:
        return ops.multiply(x, y)

    def layer_norm(self, x: Node, gain: Floats, bias: Floats, epsilon: float) -> Node:
        normed = ops.mvn(x, np.array([-1]), True, epsilon, "inside_sqrt")
        return ops.add(ops.multiply(normed, self.constant(gain[None])), self.constant(bias[None]))

    def gelu(self, x: Node) -> Node:
        return ops.gelu(x, "erf")

    def reshape(self, x: Node, shape: Sequence[int]) -> Node:
        return ops.reshape(x, list(shape), False)

    def transpose(self, x: Node, order: Sequence[int]) -> Node:
        return ops.transpose(x, list(order))

    def split(self, x: Node, sizes: Sequence[int], axis: int) -> Sequence[Node]:
        return list(ops.variadic_split(x, axis, list(sizes)).outputs())

    def concat(self, parts: Sequence[Node], axis: int) -> Node:
        return ops.concat(list(parts), axis)

    def attention(self, queries: Node, keys: Node, values: Node, mask: Node, scale: float) -> Node:
        return ops.scaled_dot_product_attention(queries, keys, values, mask, self.constant(scale))

    def rms_norm(self, x: Node, gain: Floats, epsilon: float) -> Node:
        square = ops.reduce_mean(ops.power(x, self.constant(2)), [-1], True)
        inverse = ops.power(ops.sqrt(ops.add(square, self.constant(epsilon))), self.constant(-1))
        return ops.multiply(self.constant(gain), ops.multiply(x, inverse))

    def silu(self, x: Node) -> Node:
        return ops.swish(x)
