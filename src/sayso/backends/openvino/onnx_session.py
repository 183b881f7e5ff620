"""Runs the buckets of an ONNX bundle. OpenVINO reads ONNX, so the plain install runs it."""

import re
from collections.abc import Callable
from typing import Any

from sayso.arrays import Floats
from sayso.backends.graph.session import Inputs, Session
from sayso.checkpoint.bundle import Bundle, damaged
from sayso.checkpoint.manifest import WEIGHTS, tensor_name
from sayso.errors import SaysoError

_TENSOR_NAME = re.compile(r"w[0-9a-f]{24}")


def onnx_sessions(bundle: Bundle, threads: int | None) -> Callable[[int], Session]:
    """What compiles a bucket on demand. All are read now, so the folder may be changed or removed afterwards."""
    from sayso.backends.openvino.compiler import cpu_settings
    from sayso.backends.openvino.library import core

    if (bundle.folder / WEIGHTS).is_symlink():
        raise SaysoError(
            f"The {WEIGHTS} of {bundle.name} is a link, which an ONNX graph may not follow.",
            "Copy the folder with its real files, as cp -RL does.",
        )
    manifest = bundle.manifest
    tensors: dict[str, Any] = {}
    try:
        graphs = {bucket: _read_graph(bundle, bucket, tensors) for bucket in manifest.buckets}
    except RuntimeError as error:
        raise damaged(bundle.folder, str(error).strip().splitlines()[-1]) from error

    def open_session(bucket: int) -> Session:
        try:
            model = core.compile_model(graphs[bucket], "CPU", cpu_settings(threads))
            shapes = {port.any_name: tuple(port.shape) for port in model.inputs}
        except RuntimeError as error:
            raise damaged(bundle.folder, str(error).strip().splitlines()[-1]) from error
        request, name = model.create_infer_request(), manifest.graph(bucket)

        def call(inputs: Inputs) -> dict[str, Floats]:
            if any(shapes.get(key) != array.shape for key, array in inputs.items()):
                raise damaged(bundle.folder, f"{name} does not take the inputs that the manifest describes")
            return {port.any_name: array for port, array in request.infer(dict(inputs)).items()}

        return call

    return open_session


def _read_graph(bundle: Bundle, bucket: int, tensors: dict[str, Any]) -> Any:
    """Swaps the weights that OpenVINO maps for copies in `tensors`, which the buckets share."""
    from sayso.backends.openvino.library import core, ops, ov

    graph = core.read_model(str(bundle.folder / bundle.manifest.graph(bucket)))
    for node in graph.get_ops():
        if node.get_type_name() == "Constant" and _TENSOR_NAME.fullmatch(name := node.get_friendly_name()):
            if name not in tensors:
                values = node.data.copy()
                if not bundle.manifest.digests and tensor_name(values) != name:  # format 1 has no other check
                    raise damaged(bundle.folder, f"a tensor of its {WEIGHTS} has changed")
                tensors[name] = values
            ov.utils.replace_node(node, ops.constant(tensors[name], shared_memory=True))
    return graph
