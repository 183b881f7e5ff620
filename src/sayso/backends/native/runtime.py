"""Runs token trees on sayso's own int8 kernels."""

from collections.abc import Sequence

import numpy as np

from sayso.arrays import Floats, ints
from sayso.backends.native.batch import Batch, PlacedTree
from sayso.backends.native.library import Kernels
from sayso.backends.native.prefix import SegmentPrefix
from sayso.backends.native.weights import PackedModel
from sayso.backends.readout import Readout, wanted_nodes
from sayso.backends.threads import default_threads
from sayso.checkpoint.decoder import check_weights, read_decoder
from sayso.checkpoint.interface import Checkpoint
from sayso.runtime.protocol import Request, Result, RuntimeInfo

_CALL_MULTIPLICATIONS = 3e10  # a fraction of a second: Python sees Ctrl-C only between calls of C

_Wanted = Sequence[dict[int, list[int]]]  # by request: layer -> the nodes that are read there
_States = list[dict[int, dict[int, Floats]]]  # by request: layer -> node -> its state


class NativeRuntime:
    """Llama, Mistral, Qwen2, Qwen3 and attention-only Granite on any CPU, with int8 weights and activations.

    A token's results depend only on the tokens that it sees, bit for bit: not on the rest of the pass,
    on what was cached, or on the number of threads.
    """

    def __init__(self, checkpoint: Checkpoint, threads: int | None = None) -> None:
        c = read_decoder(checkpoint.config)
        check_weights(c, checkpoint.tensors)
        self.info = RuntimeInfo(
            "native", "w8a8", "cpu", c.vocabulary, c.context, c.layers, c.width, guesses=True
        )
        self.kernels = Kernels(threads or default_threads())
        self.model = PackedModel(checkpoint, c, self.kernels)
        self.empty_prefix = SegmentPrefix(owner=object())
        self._readout = Readout(self.info, self.model.logits, self.model.tables.chosen_logits)

    def run(self, requests: Sequence[Request]) -> list[Result]:
        for request in requests:
            self.info.check_adapter(request)
        trees = [PlacedTree(request, self.model.config, self.empty_prefix) for request in requests]
        wanted = [wanted_nodes(request, self.info.layers) for request in requests]
        deepest_read = max((layer for own in wanted for layer in own), default=0)
        depth = self.info.layers if any(request.keep for request in requests) else deepest_read
        states = self._forward(trees, wanted, depth) if depth else [{} for _ in requests]
        kept = [
            list(map(tree.prefix_to, request.keep)) for tree, request in zip(trees, requests, strict=True)
        ]
        return self._readout.results(requests, states, kept)

    def _forward(self, trees: Sequence[PlacedTree], wanted: _Wanted, depth: int) -> _States:
        """Runs the first `depth` blocks."""
        model, tile_queries = self.model, self.kernels.kernel.tile_queries
        batch = Batch(model.config, trees, [np.arange(len(placed.tree)) for placed in trees], tile_queries)
        batch.x[:] = model.tables.embed(np.concatenate([placed.tree.tokens for placed in trees]))
        states: _States = [{} for _ in trees]

        done = 0
        for layer in sorted({layer for own in wanted for layer in own if layer < depth} | {depth - 1}):
            self._run_blocks(batch, done, layer)
            done = layer
            for held, own, start in zip(states, wanted, batch.starts, strict=False):
                held[layer] = {node: batch.x[start + node].copy() for node in own.get(layer, ())}

        # Nothing attends to the last block's output, so past its keys and values only the rows that are read go on.
        self.kernels.run("sayso_start_block", model.struct, batch.struct, depth - 1)
        nodes = [ints(own.get(depth, [])) for own in wanted]
        rows = np.concatenate([start + own for start, own in zip(batch.starts, nodes, strict=False)])
        if len(rows) == 0:
            return states
        if len(rows) < len(batch):
            whole, batch = batch, Batch(model.config, trees, nodes, tile_queries)
            batch.x[:], batch.qkv[:] = whole.x[rows], whole.qkv[rows]
        self.kernels.run("sayso_finish_block", model.struct, batch.struct, depth - 1)
        final = model.final_norm(batch.x) if depth == self.info.layers else batch.x
        for held, read, start in zip(states, nodes, batch.starts, strict=False):
            held[depth] = dict(zip(read.tolist(), final[start:], strict=False))
        return states

    def _run_blocks(self, batch: Batch, first: int, stop: int) -> None:
        # Few calls are best, since after each this thread must wait its turn for the GIL.
        c = self.model.config
        per_row = self.model.block_bytes + 2 * c.heads * c.head_size * batch.struct.max_keys
        step = max(int(_CALL_MULTIPLICATIONS / (len(batch) * per_row)), 1)
        for start in range(first, stop, step):
            self.kernels.run(
                "sayso_run_blocks", self.model.struct, batch.struct, start, min(start + step, stop)
            )
