"""Runs token trees on the compiled graphs."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from sayso.arrays import Floats, Ints
from sayso.backends.graph.decoder import read_graph_decoder
from sayso.backends.graph.operations import rope_tables
from sayso.backends.kv_cache import Placement
from sayso.backends.openvino.attention import CachedAttention
from sayso.backends.openvino.compiler import CompiledGraph, GraphCompiler, padded, padded_size
from sayso.backends.openvino.lora import changed_stages, merged_weights
from sayso.backends.openvino.stages import Stages
from sayso.backends.readout import Readout, Wanted
from sayso.backends.token_tables import TokenTables
from sayso.checkpoint.adapter import Adapter
from sayso.checkpoint.decoder import check_weights
from sayso.checkpoint.interface import Checkpoint
from sayso.runtime.protocol import Request, Result, RuntimeInfo

_BLOCK = 160  # rows that go through the layers together; every stage keeps buffers of this size


class OpenVinoRuntime:
    """Llama, Mistral, Qwen2, Qwen3 and attention-only Granite on a CPU, with no PyTorch."""

    def __init__(self, checkpoint: Checkpoint, precision: str, threads: int | None) -> None:
        self._config = c = read_graph_decoder(checkpoint.config)
        weights = checkpoint.tensors
        check_weights(c, weights)
        self.info = RuntimeInfo(
            "openvino", precision, "cpu", c.vocabulary, c.context, c.layers, c.width, guesses=True
        )
        self._compiler = GraphCompiler(checkpoint, precision, threads)
        self._graphs = Stages(c, weights, precision)
        self._tables = TokenTables(weights, c, self._compiler.cache)
        self._checkpoint, self._workers = checkpoint, min(threads or 4, 4)
        self._stages = self._compile_stages(self._graphs, range(c.layers + 1), "stage")
        self._adapted_stages: dict[str, dict[int, CompiledGraph]] = {}  # by adapter: those that it changes
        self._attention = CachedAttention(c, self._compiler)

    def add_adapter(self, adapter: Adapter) -> None:
        """The base graphs stay as they are, so the stages that it changes are built again, from the checkpoint."""
        self._checkpoint.verify()
        graphs = Stages(self._config, merged_weights(self._checkpoint.tensors, adapter), self.info.precision)
        stages = self._compile_stages(graphs, changed_stages(adapter), f"adapter-{adapter.name}-stage")
        self._adapted_stages[adapter.name] = stages
        self.info = self.info.with_adapter(adapter.name)

    def output_rows(self, tokens: Ints) -> Floats:
        return self._tables.output[tokens]

    def run(self, requests: Sequence[Request]) -> list[Result]:
        for request in requests:
            self.info.check_adapter(request)
        placement = Placement(requests, lambda _, shape: np.zeros(shape, np.float32), group=1)
        states, wanted = placement.wanted_rows(self._config.layers)
        depth = self._config.layers if any(request.keep for request in requests) else max(wanted, default=0)
        adapted = placement.adapted_rows()
        for block in _blocks(len(placement.tokens)):
            here = {layer: [t for t in targets if t[0] in block] for layer, targets in wanted.items()}
            for layer, found in self._forward(placement, block, here, adapted, depth):
                for (_, held, node), state in zip(here[layer], found, strict=True):
                    held[node] = state
        readout = Readout(self.info, self._full_logits, self._tables.chosen_logits)
        return readout.results(requests, states, placement.kept())

    def _forward(
        self, placement: Placement, block: range, wanted: Wanted, adapted: dict[str, Ints], depth: int
    ) -> Iterator[tuple[int, Floats]]:
        """Run one block of rows through `depth` layers, and yield the wanted rows of each layer."""
        c, rows = self._config, slice(block.start, block.stop)
        groups = self._attention.groups(placement, block)
        positions = placement.positions[rows]
        cos, sin = (padded(table[0].swapaxes(0, 1)) for table in rope_tables(positions, c.frequencies))
        masks = {name: np.isin(block, own) for name, own in adapted.items()}
        state = padded(self._tables.embed(placement.tokens[rows]))
        _, *projected = self._run_stage(0, masks, state, cos, sin)
        for layer in range(1, depth + 1):
            attended = self._attention(layer - 1, groups, *projected)
            chosen = [row - block.start for row, _, _ in wanted.get(layer, ())]
            if layer < c.layers:
                state, *projected = self._run_stage(layer, masks, state, attended, cos, sin)
                if chosen:
                    yield layer, state[chosen]
            elif chosen:  # nothing attends to the last block's output, so only the rows that are read need it
                masks = {name: mask[chosen] for name, mask in masks.items()}
                (final,) = self._run_stage(layer, masks, padded(state[chosen]), padded(attended[chosen]))
                yield layer, final[: len(chosen)].copy()

    def _run_stage(self, index: int, masks: dict[str, NDArray[np.bool_]], *inputs: Floats) -> list[Floats]:
        """Each row on its own adapter's graph. `masks` mark each adapter's rows, and do not cover the padding."""
        parts = [
            (stages[index], mask)
            for name, mask in masks.items()
            if index in (stages := self._adapted_stages[name]) and mask.any()
        ]
        if not parts:
            return _call_stage(self._stages[index], *inputs)
        parts.append((self._stages[index], ~np.any([mask for _, mask in parts], 0)))
        outputs: list[Floats] = []
        for stage, mask in parts:
            if len(rows := np.flatnonzero(mask)):
                found = _call_stage(stage, *(padded(x[rows]) for x in inputs))
                outputs = outputs or [np.zeros((len(inputs[0]), *y.shape[1:]), np.float32) for y in found]
                for output, y in zip(outputs, found, strict=True):
                    output[rows] = y[: len(rows)]
        return outputs

    def _compile_stages(self, graphs: Stages, indices: Sequence[int], name: str) -> dict[int, CompiledGraph]:
        def compile_stage(index: int) -> CompiledGraph:
            def build() -> object:
                self._compiler.cache.verify_checkpoint()
                return graphs.stage(index)

            return self._compiler.compile_cached(f"{name}-{index}", build)

        with ThreadPoolExecutor(self._workers) as pool:
            return dict(zip(indices, pool.map(compile_stage, indices), strict=True))

    @cached_property
    def _output_layer(self) -> CompiledGraph:
        """The whole output layer. Deciding does without it, so it is built on first use."""
        return self._compiler.compile_cached(
            "output", lambda: self._graphs.output_layer(self._tables.output[:])
        )

    def _full_logits(self, states: Floats) -> Floats:
        return self._output_layer(padded(states))[0][: len(states)].copy()


def _call_stage(stage: CompiledGraph, *inputs: Floats) -> list[Floats]:
    """With rows first in every array. In the graph, those that have heads also have a batch of one."""
    outputs = stage(*(x[None] if x.ndim == 3 else x for x in inputs))
    return [y[0] if y.ndim == 4 else y for y in outputs]


def _blocks(rows: int) -> list[range]:
    """Blocks of about equal size, of which only the last needs padding."""
    size = padded_size(-(-rows // -(-rows // _BLOCK)))
    return [range(start, min(start + size, rows)) for start in range(0, rows, size)]
