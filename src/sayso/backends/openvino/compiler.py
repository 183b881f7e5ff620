"""Compiles graphs for this CPU, and calls them."""

import platform
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sayso.arrays import Floats
from sayso.backends.build_cache import BuildCache, code_digest
from sayso.backends.openvino.library import core, ov
from sayso.backends.threads import default_threads
from sayso.checkpoint.interface import Checkpoint
from sayso.fork_safety import inherited_modules

_CODE = code_digest(Path(__file__).parent, Path(__file__).parents[1] / "graph")
_KERNELS = 500  # a graph keeps this many: enough for every padded size, and a bound on attention's shapes


def has_bf16() -> bool:
    return "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def cpu_settings(threads: int | None, *, bf16: bool = False) -> dict[str, Any]:
    """Without bf16, activations stay in fp32: Arm's default, fp16, overflows on some models."""
    return {
        "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,
        # A forked child would be handed an idle stream of its parent's, whose thread is gone.
        **({"NUM_STREAMS": 0} if "openvino" in inherited_modules else {}),
        "INFERENCE_NUM_THREADS": threads or default_threads(),
    }


def padded_size(rows: int) -> int:
    """Each new number of rows costs a graph its kernels, in time and memory, so only a few are used."""
    step = 1 if rows <= 2 else 4 if rows <= 16 else 8
    return -(-rows // step) * step


def padded(rows: Floats) -> Floats:
    missing = padded_size(len(rows)) - len(rows)
    return np.concatenate([rows, np.zeros((missing, *rows.shape[1:]), np.float32)]) if missing else rows


class CompiledGraph:
    """A graph that reads its inputs in place. Its outputs are valid until it is called again."""

    def __init__(self, model: Any, saved: object = None) -> None:
        self._request = model.create_infer_request()
        self._saved = saved  # an imported model reads its weights from there, and does not keep it alive
        # The Python wrapper around `infer` costs more than a small graph does.
        self._infer = partial(ov._pyopenvino.InferRequest.infer, self._request)

    def __call__(self, *inputs: Floats) -> list[Floats]:
        held = [np.ascontiguousarray(array) for array in inputs]
        tensors = {i: ov.Tensor(array, shared_memory=True) for i, array in enumerate(held)}
        return list(self._infer(tensors, True, False).values())


class GraphCompiler:
    def __init__(self, checkpoint: Checkpoint, precision: str, threads: int | None) -> None:
        self.cache = BuildCache()
        if precision == "int8":  # at the others, nothing is slow to build
            self.cache = BuildCache.of(checkpoint, (precision, _CODE, ov.__version__, _cpu()))
        bf16 = precision in ("int8", "bf16") and has_bf16()
        bounded = {"CPU_RUNTIME_CACHE_CAPACITY": _KERNELS}
        self._fp32 = cpu_settings(threads) | bounded
        self._config = cpu_settings(threads, bf16=bf16) | bounded

    def compile_fp32(self, graph: Any) -> CompiledGraph:
        return CompiledGraph(core.compile_model(graph, "CPU", self._fp32))

    def compile_cached(self, name: str, build: Callable[[], Any]) -> CompiledGraph:
        """A part of the model. `build` is called only if the cache does not have it."""
        if (saved := self.cache.read(name)) is not None:
            with suppress(RuntimeError):  # a checksum does not show that OpenVINO can use it
                model = core.import_model(ov.Tensor(saved, shared_memory=True), "CPU", self._config)
                return CompiledGraph(model, saved)
        model = core.compile_model(build(), "CPU", self._config)
        if self.cache.folder is not None:
            exported = np.frombuffer(model.export_model().getbuffer(), np.uint8)
            self.cache.write(name, exported.nbytes, [exported])
        return CompiledGraph(model)


def _cpu() -> list[object]:
    """What a compiled graph is specific to. Virtual machines give different CPUs one name, so flags count too."""
    facts = [core.get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        facts.append(next((line for line in lines if line.startswith(("flags", "Features"))), ""))
    return [platform.platform(), *facts]
