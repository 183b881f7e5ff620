"""Runs token trees on sayso's own integer kernels."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from sayso.arrays import Floats, Ints
from sayso.backends.native.batch import Batch, PlacedTree
from sayso.backends.native.grids import has_grids
from sayso.backends.native.library import Kernels
from sayso.backends.native.lora import PackedLora
from sayso.backends.native.prefix import SegmentPrefix
from sayso.backends.native.weights import PackedModel
from sayso.backends.readout import Readout, States
from sayso.backends.threads import default_threads
from sayso.checkpoint.adapter import Adapter
from sayso.checkpoint.decoder import check_weights, decoder_tensors, read_decoder
from sayso.checkpoint.interface import Checkpoint
from sayso.runtime.protocol import Request, Result, RuntimeInfo

_CALL_MULTIPLICATIONS = 3e10  # a fraction of a second: Python sees Ctrl-C only between calls of C


class NativeRuntime:
    """The decoders of `checkpoint/decoder.py` on any CPU, with 8-bit or 4-bit weights and 8-bit activations.

    A token's results depend only on the tokens that it sees, bit for bit: not on the rest of the pass,
    on what was cached, or on the number of threads.
    """

    def __init__(self, checkpoint: Checkpoint, threads: int | None = None, precision: str = "auto") -> None:
        c, tensors = read_decoder(checkpoint.config), decoder_tensors(checkpoint)
        check_weights(c, tensors)
        if precision == "auto":
            precision = "w4a8" if has_grids(tensors) else "w8a8"
        self.info = RuntimeInfo(
            "native", precision, "cpu", c.vocabulary, c.context, c.layers, c.width, guesses=True
        )
        self.kernels = Kernels(threads or default_threads())
        self.model = PackedModel(checkpoint, c, self.kernels, four_bits=precision == "w4a8")
        self.empty_prefix = SegmentPrefix(owner=object())
        self._loras: dict[str | None, PackedLora] = {}
        self._readout = Readout(self.info, self.model.logits, self.model.tables.chosen_logits)

    def add_adapter(self, adapter: Adapter) -> None:
        model = self.model
        self._loras[adapter.name] = PackedLora(adapter, model.config, model.shapes, model.block_gains)
        self.info = self.info.with_adapter(adapter.name)

    def output_rows(self, tokens: Ints) -> Floats:
        return self.model.tables.output[tokens]

    def run(self, requests: Sequence[Request]) -> list[Result]:
        for request in requests:
            self.info.check_adapter(request)
        trees = [
            PlacedTree(request, self.model.config, self.empty_prefix, self._loras.get(request.adapter))
            for request in requests
        ]
        states = self._forward(trees)
        kept = [
            list(map(tree.prefix_to, request.keep)) for tree, request in zip(trees, requests, strict=True)
        ]
        return self._readout.results(requests, states, kept)

    def _forward(self, trees: Sequence[PlacedTree]) -> list[States]:
        """Runs each node only as deep as it is needed. The batch narrows at each depth where some are done."""
        model = self.model
        states: list[States] = [{} for _ in trees]
        key_depths, state_depths = [t.key_depths for t in trees], [t.state_depths for t in trees]
        stops = {depth for t in trees for depth in (*t.wanted, int(t.key_depths.max(initial=0)))} - {0}
        if not stops:
            return states
        nodes = list(map(np.flatnonzero, key_depths))
        batch = Batch(model.config, trees, nodes, self.kernels.kernel.tile_queries)
        tokens = [placed.tree.tokens[own] for placed, own in zip(trees, nodes, strict=True)]
        batch.x[:] = model.tables.embed(np.concatenate(tokens))

        for done, depth in pairwise([0, *sorted(stops)]):
            batch = batch.narrowed(key_depths, depth)
            self._run_blocks(batch, done, depth - 1)
            self.kernels.run("sayso_start_block", model.struct, batch.struct, depth - 1)
            # Of the rows that end here, those that nobody reads were needed only for their keys and values.
            batch = batch.narrowed(state_depths, depth)
            if len(batch) == 0:
                break
            self.kernels.run("sayso_finish_block", model.struct, batch.struct, depth - 1)
            for held, placed, own, start in zip(states, trees, batch.nodes, batch.starts, strict=False):
                if read := placed.wanted.get(depth):
                    x = batch.x[start + np.searchsorted(own, read)]
                    x = model.final_norm(x) if depth == self.info.layers else x
                    held[depth] = dict(zip(read, x, strict=True))
        return states

    def _run_blocks(self, batch: Batch, first: int, stop: int) -> None:
        # Few calls are best, since after each this thread must wait its turn for the GIL.
        c = self.model.config
        per_row = self.model.block_weights + 2 * c.heads * c.head_size * batch.struct.max_keys
        step = max(int(_CALL_MULTIPLICATIONS / (len(batch) * per_row)), 1)
        for start in range(first, stop, step):
            self.kernels.run(
                "sayso_run_blocks", self.model.struct, batch.struct, start, min(start + step, stop)
            )
