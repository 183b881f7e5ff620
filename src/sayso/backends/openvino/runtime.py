"""Runs token trees on the compiled graphs."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial

import numpy as np

from sayso.arrays import Floats, Ints
from sayso.backends.build_cache import BuildCache
from sayso.backends.kv_cache import Placement
from sayso.backends.openvino.attention import Attention
from sayso.backends.openvino.compiler import Compiled, Compiler, padded, padded_size
from sayso.backends.openvino.graphs import Graphs
from sayso.backends.openvino.matmul import Products
from sayso.backends.readout import Readout, wanted_nodes
from sayso.checkpoint.decoder import check_weights, read_decoder
from sayso.checkpoint.source import Checkpoint
from sayso.runtime.protocol import Request, Result, RuntimeInfo

_BLOCK = 160  # rows that go through the layers together; every stage keeps buffers of this size


class OpenVinoRuntime:
    """Llama, Mistral, Qwen2, Qwen3 and attention-only Granite on a CPU, with no PyTorch."""

    def __init__(self, checkpoint: Checkpoint, precision: str, threads: int | None) -> None:
        self._a = a = read_decoder(checkpoint.config)
        weights = checkpoint.tensors
        check_weights(a, weights)
        self.info = RuntimeInfo(
            "openvino", precision, "cpu", a.vocabulary, a.context, a.layers, a.width, guesses=True
        )
        self._compiler = Compiler(precision, threads, BuildCache.of(checkpoint, precision))
        self._graphs = Graphs(a, weights, Products.fastest(self._compiler.core, precision))
        with ThreadPoolExecutor(min(threads or 4, 4)) as pool:
            self._stages = list(pool.map(self._compile_stage, range(a.layers + 1)))
        self._attention = Attention(a, self._compiler)
        self._embeddings = weights["model.embed_tokens.weight"].mapped()
        self._output = weights.get("lm_head.weight") or weights["model.embed_tokens.weight"]
        self._output_rows = self._output.mapped()

    def run(self, requests: Sequence[Request]) -> list[Result]:
        placement = Placement(requests, lambda _, shape: np.zeros(shape, np.float32), group=1)
        states: list[dict[int, dict[int, Floats]]] = [{} for _ in requests]
        wanted: dict[int, dict[int, tuple[dict[int, Floats], int]]] = {}  # layer -> row -> where it goes
        for span in placement.spans:
            for layer, nodes in wanted_nodes(span.request, self._a.layers).items():
                held = states[span.index][layer] = {}
                wanted.setdefault(layer, {}).update({span.row + node: (held, node) for node in nodes})
        depth = self._a.layers if any(request.keep for request in requests) else max(wanted, default=0)
        for block in _blocks(len(placement.tokens)):
            rows = {layer: [row for row in block if row in targets] for layer, targets in wanted.items()}
            for layer, found in self._forward(placement, block, rows, depth):
                for row, state in zip(rows[layer], found, strict=True):
                    held, node = wanted[layer][row]
                    held[node] = state
        readout = Readout(self.info, self._full_logits, self._chosen_logits)
        return readout.results(requests, states, placement.kept())

    def _forward(
        self, placement: Placement, block: range, wanted: dict[int, list[int]], depth: int
    ) -> Iterator[tuple[int, Floats]]:
        """Run one block of rows through `depth` layers, and yield the wanted rows of each layer."""
        a, rows = self._a, slice(block.start, block.stop)
        groups = self._attention.groups(placement, block)
        angles = padded(placement.positions[rows, None, None].astype(np.float32)) * a.frequencies
        cos = np.concatenate([np.cos(angles)] * 2, axis=2)
        sin = np.concatenate([-np.sin(angles), np.sin(angles)], axis=2)
        state = self._embeddings[placement.tokens[rows]].astype(np.float32) * np.float32(a.embedding_scale)
        state = padded(state)
        _, *projected = self._stages[0](state, cos, sin)
        for layer in range(1, depth + 1):
            attended = self._attention(layer - 1, groups, *projected)
            chosen = [row - block.start for row in wanted.get(layer, ())]
            if layer < a.layers:
                state, *projected = self._stages[layer](state, attended, cos, sin)
                if chosen:
                    yield layer, state[chosen]
            elif chosen:  # nothing attends to the last block's output, so only the rows that are read need it
                (final,) = self._stages[layer](padded(state[chosen]), padded(attended[chosen]))
                yield layer, final[: len(chosen)].copy()

    def _compile_stage(self, index: int) -> Compiled:
        return self._compiler.weighted(f"stage-{index}", partial(self._graphs.stage, index))

    @cached_property
    def _head(self) -> Compiled:
        """The whole output layer. Deciding does without it, so it is built on first use."""
        return self._compiler.weighted("head", partial(self._graphs.head, self._output))

    def _full_logits(self, states: Floats) -> Floats:
        return self._head(padded(states))[0][: len(states)].copy()

    def _chosen_logits(self, state: Floats, tokens: Ints) -> Floats:
        # einsum, since BLAS would wake a second pool of threads to spin beside OpenVINO's.
        logits: Floats = np.einsum("tw,w->t", self._output_rows[tokens].astype(np.float32), state)
        return logits * np.float32(self._a.logit_scale)


def _blocks(rows: int) -> list[range]:
    """Of about equal size, and only the last needs padding."""
    size = padded_size(-(-rows // -(-rows // _BLOCK)))
    return [range(start, min(start + size, rows)) for start in range(0, rows, size)]
