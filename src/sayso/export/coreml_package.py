"""Writes graphs as a Core ML package, with a function for each bucket. They share their weights."""

import contextlib
import io
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sayso.arrays import Floats
from sayso.backends.coreml.session import import_coremltools
from sayso.backends.graph.operations import Node, scaled
from sayso.checkpoint.manifest import PACKAGE
from sayso.export.graphs import Graph
from sayso.storage import scratch_folder

ct = import_coremltools()
mil = ct.converters.mil.mil
mb = mil.Builder


def write_coreml(graphs: Mapping[str, Graph], folder: Path, precision: str) -> None:
    """`graphs` go by their functions' names. A package with several needs iOS 18 or macOS 15."""
    # coremltools draws progress bars, whoever is listening.
    with contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
        if len(graphs) == 1:
            _save(graphs["main"], folder / PACKAGE, precision, ct.target.iOS16)
        else:
            _save_several(graphs, folder, precision)
    # Some parts began as temporary files, which only their owner can read.
    mode = folder.stat().st_mode & 0o777
    for path in (folder / PACKAGE).rglob("*"):
        path.chmod(mode if path.is_dir() else mode & 0o666)


def _save_several(graphs: Mapping[str, Graph], folder: Path, precision: str) -> None:
    with scratch_folder(folder / PACKAGE) as scratch:
        functions = ct.utils.MultiFunctionDescriptor()
        for name, graph in graphs.items():
            _save(graph, part := scratch / f"{name}.mlpackage", precision, ct.target.iOS18)
            functions.add_function(str(part), "main", name)
        functions.default_function_name = next(iter(graphs))
        ct.utils.save_multifunction(functions, str(folder / PACKAGE))


def _save(graph: Graph, path: Path, precision: str, target: Any) -> None:
    inputs = {name: mb.TensorSpec(shape, mil.types.int32) for name, shape in graph.inputs.items()}
    with mil.Function(inputs, opset_version=target) as function:
        found = graph.build(_MilOperations(), function.inputs)
        function.set_outputs(
            [mb.reshape(x=found[n], shape=shape, name=n) for n, shape in graph.outputs.items()]
        )
    program = mil.Program()
    program.add_function("main", function)
    ct.convert(
        program,
        convert_to="mlprogram",
        minimum_deployment_target=target,
        compute_precision=ct.precision.FLOAT16 if precision == "fp16" else ct.precision.FLOAT32,
        skip_model_load=True,
        # Otherwise a copy goes to the temporary folder, where a killed export leaves it.
        package_dir=str(path),
    )


class _MilOperations:
    def constant(self, values: Floats) -> Node:
        return mb.const(val=np.asarray(values, np.float32)[()])

    def rows(self, table: Floats, indices: Node) -> Node:
        return mb.gather(x=table, indices=indices, axis=0)

    def linear(self, x: Node, weight: Floats, bias: Floats | None = None) -> Node:
        return mb.linear(x=x, weight=weight, bias=bias)

    def add(self, x: Node, y: Node) -> Node:
        return mb.add(x=x, y=y)

    def multiply(self, x: Node, y: Node) -> Node:
        return mb.mul(x=x, y=y)

    def layer_norm(self, x: Node, gain: Floats, bias: Floats, epsilon: float) -> Node:
        return mb.layer_norm(x=x, axes=[-1], gamma=gain, beta=bias, epsilon=np.float32(epsilon))

    def rms_norm(self, x: Node, gain: Floats, epsilon: float) -> Node:
        """Each row is first divided by its largest number, whose square would overflow half precision."""
        least = np.float32(max(epsilon**0.5, 1e-4))
        largest = mb.maximum(x=mb.reduce_max(x=mb.abs(x=x), axes=[-1], keep_dims=True), y=least)
        x, floor = mb.real_div(x=x, y=largest), mb.real_div(x=np.float32(epsilon**0.5), y=largest)
        square = self.add(
            mb.reduce_mean(x=self.multiply(x, x), axes=[-1], keep_dims=True), self.multiply(floor, floor)
        )
        return self.multiply(mb.real_div(x=x, y=mb.sqrt(x=square)), gain)

    def gelu(self, x: Node) -> Node:
        return mb.gelu(x=x, mode="EXACT")

    def silu(self, x: Node) -> Node:
        return mb.silu(x=x)

    def reshape(self, x: Node, shape: Sequence[int]) -> Node:
        return mb.reshape(x=x, shape=list(shape))

    def transpose(self, x: Node, order: Sequence[int]) -> Node:
        return mb.transpose(x=x, perm=list(order))

    def split(self, x: Node, sizes: Sequence[int], axis: int) -> Sequence[Node]:
        return list(mb.split(x=x, split_sizes=list(sizes), axis=axis))

    def concat(self, parts: Sequence[Node], axis: int) -> Node:
        return mb.concat(values=list(parts), axis=axis)

    def attention(self, queries: Node, keys: Node, values: Node, mask: Node, scale: float) -> Node:
        scores = mb.matmul(x=scaled(self, queries, scale), y=keys, transpose_y=True)
        return mb.matmul(x=mb.softmax(x=self.add(scores, mask), axis=-1), y=values)

    def to_float(self, x: Node) -> Node:
        return mb.cast(x=x, dtype="fp32")

    def sum(self, x: Node, axis: int) -> Node:
        return mb.reduce_sum(x=x, axes=[axis], keep_dims=False)

    def log_sum_exp(self, x: Node) -> Node:
        largest = mb.reduce_max(x=x, axes=[1], keep_dims=True)  # exp alone overflows half precision past 11
        total = self.sum(mb.exp(x=mb.sub(x=x, y=largest)), 1)
        return self.add(mb.log(x=total), self.reshape(largest, [-1]))
