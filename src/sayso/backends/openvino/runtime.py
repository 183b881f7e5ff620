"""Runs token trees on the compiled graphs."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np

from sayso.arrays import Floats
from sayso.backends.graph.operations import rope_tables
from sayso.backends.kv_cache import Placement
from sayso.backends.openvino.attention import CachedAttention
from sayso.backends.openvino.compiler import CompiledGraph, GraphCompiler, padded, padded_size
from sayso.backends.openvino.stages import Stages
from sayso.backends.readout import Readout, wanted_nodes
from sayso.backends.token_tables import TokenTables
from sayso.checkpoint.decoder import check_weights, read_decoder
from sayso.checkpoint.interface import Checkpoint
from sayso.runtime.protocol import Request, Result, RuntimeInfo

_BLOCK = 160  # rows that go through the layers together; every stage keeps buffers of this size


class OpenVinoRuntime:
    """Llama, Mistral, Qwen2, Qwen3 and attention-only Granite on a CPU, with no PyTorch."""

    def __init__(self, checkpoint: Checkpoint, precision: str, threads: int | None) -> None:
        self._config = c = read_decoder(checkpoint.config)
        weights = checkpoint.tensors
        check_weights(c, weights)
        self.info = RuntimeInfo(
            "openvino", precision, "cpu", c.vocabulary, c.context, c.layers, c.width, guesses=True
        )
        self._compiler = GraphCompiler(checkpoint, precision, threads)
        self._graphs = Stages(c, weights, precision)
        self._tables = TokenTables(checkpoint, c, self._compiler.cache)
        with ThreadPoolExecutor(min(threads or 4, 4)) as pool:
            self._stages = list(pool.map(self._compile_stage, range(c.layers + 1)))
        self._attention = CachedAttention(c, self._compiler)

    def run(self, requests: Sequence[Request]) -> list[Result]:
        for request in requests:
            self.info.check_adapter(request)
        placement = Placement(requests, lambda _, shape: np.zeros(shape, np.float32), group=1)
        states: list[dict[int, dict[int, Floats]]] = [{} for _ in requests]
        wanted: dict[int, dict[int, tuple[dict[int, Floats], int]]] = {}  # layer -> row -> where it goes
        for span in placement.spans:
            for layer, nodes in wanted_nodes(span.request, self._config.layers).items():
                held = states[span.index][layer] = {}
                wanted.setdefault(layer, {}).update({span.row + node: (held, node) for node in nodes})
        depth = self._config.layers if any(request.keep for request in requests) else max(wanted, default=0)
        for block in _blocks(len(placement.tokens)):
            rows = {layer: [row for row in block if row in targets] for layer, targets in wanted.items()}
            for layer, found in self._forward(placement, block, rows, depth):
                for row, state in zip(rows[layer], found, strict=True):
                    held, node = wanted[layer][row]
                    held[node] = state
        readout = Readout(self.info, self._full_logits, self._tables.chosen_logits)
        return readout.results(requests, states, placement.kept())

    def _forward(
        self, placement: Placement, block: range, wanted: dict[int, list[int]], depth: int
    ) -> Iterator[tuple[int, Floats]]:
        """Run one block of rows through `depth` layers, and yield the wanted rows of each layer."""
        c, rows = self._config, slice(block.start, block.stop)
        groups = self._attention.groups(placement, block)
        positions = placement.positions[rows]
        cos, sin = (padded(table[0].swapaxes(0, 1))[None] for table in rope_tables(positions, c.frequencies))
        state = padded(self._tables.embed(placement.tokens[rows]))
        _, *projected = self._stages[0](state, cos, sin)
        for layer in range(1, depth + 1):
            attended = self._attention(layer - 1, groups, *(part[0] for part in projected))
            chosen = [row - block.start for row in wanted.get(layer, ())]
            if layer < c.layers:
                state, *projected = self._stages[layer](state, attended, cos, sin)
                if chosen:
                    yield layer, state[chosen]
            elif chosen:  # nothing attends to the last block's output, so only the rows that are read need it
                (final,) = self._stages[layer](padded(state[chosen]), padded(attended[chosen]))
                yield layer, final[: len(chosen)].copy()

    def _compile_stage(self, index: int) -> CompiledGraph:
        def build() -> object:
            self._compiler.cache.verify_checkpoint()
            return self._graphs.stage(index)

        return self._compiler.compile_cached(f"stage-{index}", build)

    @cached_property
    def _output_layer(self) -> CompiledGraph:
        """The whole output layer. Deciding does without it, so it is built on first use."""
        return self._compiler.compile_cached(
            "output", lambda: self._graphs.output_layer(self._tables.output[:])
        )

    def _full_logits(self, states: Floats) -> Floats:
        return self._output_layer(padded(states))[0][: len(states)].copy()


def _blocks(rows: int) -> list[range]:
    """Blocks of about equal size, of which only the last needs padding."""
    size = padded_size(-(-rows // -(-rows // _BLOCK)))
    return [range(start, min(start + size, rows)) for start in range(0, rows, size)]
