"""Runs one bucket of an ONNX bundle."""

from sayso.arrays import Floats
from sayso.backends.graph.session import Inputs, Session
from sayso.checkpoint.bundle import Bundle, damaged
from sayso.checkpoint.manifest import WEIGHTS
from sayso.errors import SaysoError


def onnx_session(bundle: Bundle, bucket: int, threads: int | None) -> Session:
    """OpenVINO reads ONNX, so the plain install runs it."""
    from sayso.backends.openvino.compiler import cpu_settings
    from sayso.backends.openvino.library import ov

    name = bundle.manifest.graph(bucket)
    if (bundle.folder / WEIGHTS).is_symlink():
        raise SaysoError(
            f"The {WEIGHTS} of {bundle.name} is a link, which an ONNX graph may not follow.",
            "Copy the folder with its real files, as cp -RL does.",
        )
    try:
        model = ov.Core().compile_model(str(bundle.folder / name), "CPU", cpu_settings(threads))
        shapes = {port.any_name: tuple(port.shape) for port in model.inputs}
    except RuntimeError as error:
        raise damaged(bundle.folder, str(error).strip().splitlines()[-1]) from error
    request = model.create_infer_request()

    def call(inputs: Inputs) -> dict[str, Floats]:
        if any(shapes.get(key) != array.shape for key, array in inputs.items()):
            raise damaged(bundle.folder, f"{name} does not take the inputs that the manifest describes")
        return {port.any_name: array for port, array in request.infer(dict(inputs)).items()}

    return call
