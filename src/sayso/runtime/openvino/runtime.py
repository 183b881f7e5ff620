"""Runs token trees on the compiled graphs."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from sayso.runtime.arena import Arena, Group, Placement
from sayso.runtime.checkpoint import Checkpoint
from sayso.runtime.openvino.architecture import check_weights, read_architecture
from sayso.runtime.openvino.graphs import Graphs, attention_graph
from sayso.runtime.openvino.library import ov
from sayso.runtime.protocol import Request, Result, RuntimeInfo
from sayso.runtime.readout import Readout, wanted_nodes
from sayso.runtime.tree import Floats, Ints
from sayso.runtime.weights import index_weights

_BLOCK = 320  # rows that go through the layers together; every stage keeps buffers of this size
_CALL_COST = 800  # one more attention call costs about as much as reading this many slots for one row
_KERNELS = 160  # per stage: enough for about a dozen row counts
_HIDDEN = np.float32(-1e30)


class _Compiled:
    """A graph that reads its inputs in place. Its outputs are valid until it is called again."""

    def __init__(self, core: Any, graph: Any, config: dict[str, Any]) -> None:
        self._request = core.compile_model(graph, "CPU", config).create_infer_request()
        # The Python wrapper around `infer` costs more than a small graph does.
        self._infer = partial(ov._pyopenvino.InferRequest.infer, self._request)

    def __call__(self, *inputs: Floats) -> list[Floats]:
        held = [np.ascontiguousarray(array) for array in inputs]
        tensors = {i: ov.Tensor(array, shared_memory=True) for i, array in enumerate(held)}
        return list(self._infer(tensors, True, False).values())


@dataclass(frozen=True)
class _Attending:
    """The rows of a block that belong to one group."""

    arena: Arena
    rows: slice  # within the block
    slot: int
    width: int
    masks: dict[int | None, Floats]  # by window: [1, rows * queries per key head, width]


class OpenVinoRuntime:
    """Llama, Mistral, Qwen2, Qwen3 and attention-only Granite on a CPU, with no PyTorch."""

    def __init__(self, checkpoint: Checkpoint, precision: str, threads: int | None) -> None:
        self._a = a = read_architecture(checkpoint.config)
        weights = index_weights(checkpoint)
        check_weights(a, weights)
        self.info = RuntimeInfo("openvino", precision, "cpu", a.vocabulary, a.context, a.layers, a.width)
        self._core = ov.Core()
        exact = {
            "INFERENCE_PRECISION_HINT": "f32",
            "PERFORMANCE_HINT": "LATENCY",
            "ENABLE_CPU_PINNING": False,
        }
        exact |= {"INFERENCE_NUM_THREADS": threads} if threads else {}
        # Without bf16 instructions stay in fp32: Arm's default, fp16, overflows on some models.
        bf16 = precision != "fp32" and "BF16" in self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        self._config = exact | {"INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32"}
        # Each stage keeps kernels for the row counts that it has seen: by default, most of a gigabyte in all.
        self._config["CPU_RUNTIME_CACHE_CAPACITY"] = _KERNELS
        self._graphs = Graphs(a, weights, precision)
        with ThreadPoolExecutor(min(threads or 4, 4)) as pool:
            self._stages = list(pool.map(self._compile_stage, range(a.layers + 1)))
        self._attention = _Compiled(self._core, attention_graph(a.head_size), exact)
        self._embeddings = weights["model.embed_tokens.weight"].mapped()
        self._output = weights.get("lm_head.weight") or weights["model.embed_tokens.weight"]
        self._output_rows = self._output.mapped()

    def run(self, requests: Sequence[Request]) -> list[Result]:
        placement = Placement(requests, lambda _, shape: np.zeros(shape, np.float32))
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
        groups = [self._attending(group, block) for group in placement.groups if _overlap(group.rows, block)]
        angles = placement.positions[rows, None, None].astype(np.float32) * a.frequencies
        cos = np.concatenate([np.cos(angles)] * 2, axis=2)
        sin = np.concatenate([-np.sin(angles), np.sin(angles)], axis=2)
        state = self._embeddings[placement.tokens[rows]].astype(np.float32) * np.float32(a.embedding_scale)
        _, *projected = self._stages[0](state, cos, sin)
        for layer in range(1, depth + 1):
            attended = self._attend(layer - 1, groups, *projected)
            chosen = [row - block.start for row in wanted.get(layer, ())]
            if layer < a.layers:
                state, *projected = self._stages[layer](state, attended, cos, sin)
                if chosen:
                    yield layer, state[chosen]
            elif chosen:  # nothing attends to the last block's output, so only the rows that are read need it
                yield layer, self._stages[layer](state[chosen], attended[chosen])[0].copy()

    def _attending(self, group: Group, block: range) -> _Attending:
        rows = _overlap(group.rows, block)
        width = group.width(rows)
        # Only a whole arena is contiguous over all heads. Masking its empty end can beat a call per head.
        if (group.arena.capacity - width) * (1 + len(rows) / 5) < _CALL_COST:
            width = group.arena.capacity
        masks = {
            window: np.where(group.visible(rows, width, window), np.float32(0), _HIDDEN).repeat(
                self._a.heads // self._a.kv_heads, axis=0
            )[None]
            for window in set(self._a.windows)
        }
        within = slice(rows.start - block.start, rows.stop - block.start)
        return _Attending(group.arena, within, group.slot(rows.start), width, masks)

    def _attend(
        self, layer: int, groups: Sequence[_Attending], queries: Floats, keys: Floats, values: Floats
    ) -> Floats:
        a = self._a
        attended = np.empty_like(queries)  # [rows, heads, size]
        by_head = (len(queries), a.kv_heads, -1, a.head_size)
        source, target = queries.reshape(by_head).swapaxes(0, 1), attended.reshape(by_head).swapaxes(0, 1)
        for group in groups:
            rows, width, mask = group.rows, group.width, group.masks[a.windows[layer]]
            cached = group.arena.write(
                layer, group.slot, keys[rows].swapaxes(0, 1), values[rows].swapaxes(0, 1)
            )
            step = a.kv_heads if width == group.arena.capacity else 1
            for head in range(0, a.kv_heads, step):
                heads = slice(head, head + step)
                asked = source[heads, rows]
                (out,) = self._attention(
                    asked.reshape(step, -1, a.head_size), *(array[heads, :width] for array in cached), mask
                )
                target[heads, rows] = out.reshape(asked.shape)
        return attended.reshape(len(queries), -1)

    def _compile_stage(self, index: int) -> _Compiled:
        return _Compiled(self._core, self._graphs.stage(index), self._config)

    @cached_property
    def _head(self) -> _Compiled:
        """The whole output layer. Deciding does without it, so it is built on first use."""
        return _Compiled(self._core, self._graphs.head(self._output), self._config)

    def _full_logits(self, states: Floats) -> Floats:
        return self._head(states)[0].copy()

    def _chosen_logits(self, state: Floats, tokens: Ints) -> Floats:
        # einsum, since BLAS would wake a second pool of threads to spin beside OpenVINO's.
        logits: Floats = np.einsum("tw,w->t", self._output_rows[tokens].astype(np.float32), state)
        return logits * np.float32(self._a.logit_scale)


def _overlap(first: range, second: range) -> range:
    return range(max(first.start, second.start), min(first.stop, second.stop))


def _blocks(rows: int) -> list[range]:
    count = -(-rows // _BLOCK)
    return [range(rows * i // count, rows * (i + 1) // count) for i in range(count)]
