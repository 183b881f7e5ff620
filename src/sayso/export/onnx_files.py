"""Writes graphs as ONNX: a small file for each bucket, and one file of weights that they all share."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from sayso.arrays import Floats
from sayso.backends.graph.operations import Node, scaled
from sayso.checkpoint.manifest import WEIGHTS, tensor_name
from sayso.export.graphs import Graph

_OPSET, _IR_VERSION = 17, 8  # ONNX Runtime has read these since 1.13
_INLINE = 1024  # bytes
_PAGE = 4096  # weights begin on a page, so that they can be mapped


def write_onnx(graphs: Mapping[str, Graph], folder: Path, precision: str) -> None:
    """`graphs` go by their files' names. In fp16 only the weights' storage is halved."""
    with (folder / WEIGHTS).open("wb") as file:
        weights = _WeightsFile(file)
        for name, graph in graphs.items():
            (folder / name).write_bytes(
                _model(graph, _OnnxOperations(weights, precision)).SerializeToString()
            )


def _model(graph: Graph, g: "_OnnxOperations") -> Any:
    for name, node in graph.build(g, {name: name for name in graph.inputs}).items():
        g.nodes.append(helper.make_node("Identity", [g.reshape(node, graph.outputs[name])], [name]))
    inputs = [helper.make_tensor_value_info(n, TensorProto.INT32, shape) for n, shape in graph.inputs.items()]
    outputs = [
        helper.make_tensor_value_info(n, TensorProto.FLOAT, shape) for n, shape in graph.outputs.items()
    ]
    return helper.make_model(
        helper.make_graph(g.nodes, "sayso", inputs, outputs, list(g.tensors.values())),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="sayso",
    )


class _WeightsFile:
    """Tensors are named by their content, so each is stored once."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._tensors: dict[str, Any] = {}

    def tensor(self, values: NDArray[Any]) -> Any:
        name = tensor_name(values)
        if values.nbytes <= _INLINE:
            return numpy_helper.from_array(values, name)
        if name not in self._tensors:
            self._file.write(bytes(-self._file.tell() % _PAGE))
            place = {"location": WEIGHTS, "offset": self._file.tell(), "length": values.nbytes}
            self._file.write(np.ascontiguousarray(values).data)
            self._tensors[name] = TensorProto(
                name=name,
                dims=values.shape,
                data_type=helper.np_dtype_to_tensor_dtype(values.dtype),
                data_location=TensorProto.EXTERNAL,
                external_data=[onnx.StringStringEntryProto(key=k, value=str(v)) for k, v in place.items()],
            )
        return self._tensors[name]


class _OnnxOperations:
    def __init__(self, weights: _WeightsFile, precision: str) -> None:
        self._weights, self._precision = weights, precision
        self.nodes: list[Any] = []
        self.tensors: dict[str, Any] = {}

    def constant(self, values: Floats) -> Node:
        return self._stored(np.asarray(values, np.float32))

    def rows(self, table: Floats, indices: Node) -> Node:
        return self._node("Gather", self._matrix(table), indices)

    def linear(self, x: Node, weight: Floats, bias: Floats | None = None) -> Node:
        biases = [] if bias is None else [self.constant(bias)]
        return self._node("Gemm", x, self._matrix(weight), *biases, transB=1)

    def add(self, x: Node, y: Node) -> Node:
        return self._node("Add", x, y)

    def multiply(self, x: Node, y: Node) -> Node:
        return self._node("Mul", x, y)

    def layer_norm(self, x: Node, gain: Floats, bias: Floats, epsilon: float) -> Node:
        return self._node("LayerNormalization", x, self.constant(gain), self.constant(bias), epsilon=epsilon)

    def rms_norm(self, x: Node, gain: Floats, epsilon: float) -> Node:
        square = self._node("ReduceMean", self._node("Pow", x, self._number(2)), axes=[-1])
        normed = self._node("Div", x, self._node("Sqrt", self.add(square, self._number(epsilon))))
        return self.multiply(normed, self.constant(gain))

    def gelu(self, x: Node) -> Node:
        erf = self._node("Erf", self._node("Div", x, self._number(2**0.5)))
        return scaled(self, self.multiply(x, self.add(erf, self._number(1))), 0.5)

    def silu(self, x: Node) -> Node:
        return self.multiply(x, self._node("Sigmoid", x))

    def reshape(self, x: Node, shape: Sequence[int]) -> Node:
        return self._node("Reshape", x, self._stored(np.array(shape, np.int64)))

    def transpose(self, x: Node, order: Sequence[int]) -> Node:
        return self._node("Transpose", x, perm=order)

    def split(self, x: Node, sizes: Sequence[int], axis: int) -> Sequence[Node]:
        parts = [f"v{len(self.nodes)}_{part}" for part in range(len(sizes))]
        self.nodes.append(
            helper.make_node("Split", [x, self._stored(np.array(sizes, np.int64))], parts, axis=axis)
        )
        return parts

    def concat(self, parts: Sequence[Node], axis: int) -> Node:
        return self._node("Concat", *parts, axis=axis)

    def attention(self, queries: Node, keys: Node, values: Node, mask: Node, scale: float) -> Node:
        scores = self._node("MatMul", scaled(self, queries, scale), self.transpose(keys, [0, 1, 3, 2]))
        return self._node("MatMul", self._node("Softmax", self.add(scores, mask), axis=3), values)

    def to_float(self, x: Node) -> Node:
        return self._node("Cast", x, to=TensorProto.FLOAT)

    def sum(self, x: Node, axis: int) -> Node:
        return self._node("ReduceSum", x, self._stored(np.array([axis], np.int64)), keepdims=0)

    def log_sum_exp(self, x: Node) -> Node:
        largest = self._node("ReduceMax", x, axes=[1])  # not every runtime's ReduceLogSumExp guards its sum
        total = self.sum(self._node("Exp", self._node("Sub", x, largest)), 1)
        return self.add(self._node("Log", total), self.reshape(largest, [-1]))

    def _matrix(self, values: Floats) -> Node:
        if self._precision == "fp16":
            return self.to_float(self._stored(values.astype(np.float16)))
        return self.constant(values)

    def _number(self, value: float) -> Node:
        return self.constant(np.array(value, np.float32))

    def _stored(self, values: NDArray[Any]) -> Node:
        tensor = self._weights.tensor(values)
        self.tensors[tensor.name] = tensor
        return tensor.name

    def _node(self, kind: str, *inputs: Node, **attributes: Any) -> Node:
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name
