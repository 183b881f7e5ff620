"""T5: the encoder reads a prompt once, and the decoder runs trees on top of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from sayso.arrays import Ints
from sayso.backends.kv_cache import Placement
from sayso.backends.readout import Wanted
from sayso.backends.torch.attention import TreeAttention, attend
from sayso.backends.torch.network import Tensor, TorchNetwork, pad, padded_batches, record
from sayso.runtime.protocol import Pick, Prefix, Request, Result
from sayso.runtime.tree import Tree

T5_ARCHITECTURES = ("t5", "mt5")
T5_CONTEXT = 2048  # positions are relative, so no length is built in; this bounds the encoder's scores

_BATCH_TOKENS = 1024


@dataclass(frozen=True, eq=False)
class _EncodedPrompt:
    """The encoder's output, as the keys and values that each decoder layer reads."""

    length: int
    layers: Sequence[tuple[Tensor, Tensor]]  # each [heads, length, size]


@dataclass(frozen=True, eq=False)
class T5Prefix:
    prompt: _EncodedPrompt
    output: Prefix  # the decoder's tokens; the first, its start token, stands for the prompt's last

    def __len__(self) -> int:
        return self.prompt.length + len(self.output) - 1

    @property
    def nbytes(self) -> int:
        return self.output.nbytes + sum(int(array.nbytes) for layer in self.prompt.layers for array in layer)

    def head(self, length: int) -> T5Prefix:
        if length < self.prompt.length:
            raise ValueError("An encoder reads its prompt whole, so a prefix cannot end inside it.")
        return T5Prefix(self.prompt, self.output.head(length - self.prompt.length + 1))


class T5Runtime:
    """Walks the decoder's own layers, with its cache in an arena. All requests of a pass run together."""

    def __init__(self, network: TorchNetwork) -> None:
        self.info, self._network = network.info, network
        self._decoder, self._config = network.model.get_decoder(), network.model.config
        start = getattr(self._config, "decoder_start_token_id", None)
        self._start = Tree.chain([self._config.pad_token_id if start is None else start])

    def run(self, requests: Sequence[Request]) -> list[Result]:
        with self._network.running():
            outputs = [self._for_decoder(request) for request in requests]
            encoded = iter(self._encode([r.tree.tokens for r in requests if r.prefix is None]))
            prompts = [r.prefix.prompt if isinstance(r.prefix, T5Prefix) else next(encoded) for r in requests]
            placement = Placement(outputs, torch.Tensor.new_zeros)
            states, wanted = placement.wanted_rows(self.info.layers)
            self._decode(placement, prompts, wanted)
            kept = [
                [T5Prefix(prompt, output) for output in own]
                for prompt, own in zip(prompts, placement.kept(), strict=True)
            ]
            return self._network.readout.results(outputs, states, kept)

    def _for_decoder(self, request: Request) -> Request:
        if isinstance(request.prefix, T5Prefix):
            return replace(request, prefix=request.prefix.output)
        if request.prefix is not None:
            raise TypeError("This prefix was made by another runtime.")
        last = len(request.tree) - 1
        named = {*request.logits, *request.hidden, *request.keep, *(pick.node for pick in request.picks)}
        if request.tree.depths[last] != last or named - {last}:
            raise ValueError(
                "An encoder's prompt must be a chain, and only its last node can be read or kept."
            )
        return replace(
            request,
            tree=self._start,
            picks=[Pick(0, pick.tokens) for pick in request.picks],
            logits=[0] * len(request.logits),
            hidden=[0] * len(request.hidden),
            keep=[0] * len(request.keep),
        )

    def _encode(self, prompts: Sequence[Ints]) -> list[_EncodedPrompt]:
        network, lengths = self._network, [len(prompt) for prompt in prompts]
        crossing = [block.layer[1].EncDecAttention for block in self._decoder.block]
        encoded = {}
        for batch in padded_batches(lengths, lambda rows, longest: rows * longest <= _BATCH_TOKENS):
            # The mask comes from the lengths, since a prompt may hold the padding token itself.
            output = network.model.get_encoder()(
                input_ids=network.tensor(pad([prompts[i] for i in batch])),
                attention_mask=network.tensor(pad([np.ones_like(prompts[i]) for i in batch])),
            )
            for index, padded in zip(batch, output[0], strict=True):
                state = padded[: lengths[index]]
                layers = [(self._heads(a.k(state)), self._heads(a.v(state))) for a in crossing]
                encoded[index] = _EncodedPrompt(len(state), layers)
        return [encoded[index] for index in range(len(prompts))]

    def _decode(self, placement: Placement, prompts: Sequence[_EncodedPrompt], wanted: Wanted) -> None:
        reading: dict[_EncodedPrompt, list[int]] = {}
        for span, prompt in zip(placement.spans, prompts, strict=True):
            reading.setdefault(prompt, []).extend(range(span.row, span.row + len(span.request.tree)))
        readers = {prompt: self._network.tensor(rows) for prompt, rows in reading.items()}
        attention = TreeAttention(placement, self._position_bias)
        state = self._decoder.embed_tokens(self._network.tensor(placement.tokens))  # [rows, width]
        for index, block in enumerate(self._decoder.block):
            first, second, feed_forward = block.layer
            own, normed = first.SelfAttention, first.layer_norm(state)
            queries, keys, values = (self._heads(project(normed)) for project in (own.q, own.k, own.v))
            state = state + own.o(attention(index, queries, keys, values, 1.0).flatten(1))
            queries = self._heads(second.EncDecAttention.q(second.layer_norm(state)))
            read = queries.new_empty(queries.shape)
            for prompt, rows in readers.items():
                read[:, rows] = attend(queries[:, rows], *prompt.layers[index], None, 1.0)
            state = feed_forward(state + second.EncDecAttention.o(read.transpose(0, 1).flatten(1)))
            last = index + 1 == self.info.layers
            record(wanted, index + 1, self._decoder.final_layer_norm(state) if last else state)

    def _position_bias(self, visible: NDArray[np.bool_]) -> Tensor:
        # Slots ascend along a path, so a slot's distance is the number of visible ones after it.
        distances: Ints = np.cumsum(visible[:, ::-1], axis=1)[:, ::-1] - visible
        attention: Any = self._decoder.block[0].layer[0].SelfAttention
        buckets = attention._relative_position_bucket(
            self._network.tensor(-distances),
            bidirectional=False,
            num_buckets=self._config.relative_attention_num_buckets,
            max_distance=self._config.relative_attention_max_distance,
        )
        return attention.relative_attention_bias(buckets).permute(2, 0, 1)

    def _heads(self, projected: Tensor) -> Tensor:
        """[rows, heads * size] -> [heads, rows, size]."""
        return projected.unflatten(1, (self._config.num_heads, -1)).transpose(0, 1)
