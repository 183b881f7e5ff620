"""The frozen model on cues' tokens, with a LoRA. Its matmuls run on sayso's int8 kernels, both ways."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from recipes.adapter.states import KeysValues, StateCache
from sayso.arrays import Floats
from sayso.backends.native.library import Kernels
from sayso.backends.native.linear import PackedLinear, pack_linear
from sayso.checkpoint.interface import Checkpoint
from sayso.runtime.prefix_cache import Tokens
from sayso.runtime.tree import Tree


@dataclass(frozen=True)
class Cue:
    """The tokens that the LoRA acts on, and what they follow."""

    opening: Tokens
    state: Tokens
    tree: Tree
    reads: Sequence[int]  # the nodes whose hidden states are wanted

    @property
    def start(self) -> int:
        return len(self.opening) + len(self.state)


class FrozenLinear:
    """`weight @ (gain * x) + bias`, where the gain is that of the norm before it."""

    def __init__(
        self, checkpoint: Checkpoint, kernels: Kernels, names: list[str], norm: str | None, two_terms: bool
    ) -> None:
        tensors, self._kernels = checkpoint.tensors, kernels
        self._weights = [tensors[f"{name}.weight"] for name in names]
        self.outputs, self.inputs = sum(w.shape[0] for w in self._weights), self._weights[0].shape[1]
        biases = [tensors[f"{name}.bias"].read() for name in names if f"{name}.bias" in tensors]
        gain = tensors[f"{norm}.weight"].read() if norm else np.ones(self.inputs, np.float32)
        bias = np.concatenate(biases) if biases else None
        packed = pack_linear(kernels, self._weight(), bias, gain=gain, two_terms=two_terms)
        self._packed, self.gain = PackedLinear(packed, self.outputs, self.inputs), torch.from_numpy(gain)

    def forward(self, x: Tensor) -> Tensor:
        return self._matmul(self._packed, x, self.outputs)

    def backward(self, gradient: Tensor) -> Tensor:
        return self._matmul(self._transposed, gradient, self.inputs)

    def _weight(self) -> Floats:
        return np.concatenate([weight.read() for weight in self._weights])

    @cached_property
    def _transposed(self) -> PackedLinear:
        weight = (torch.from_numpy(self._weight()) * self.gain).T.contiguous().numpy()
        return PackedLinear(pack_linear(self._kernels, weight), self.inputs, self.outputs)

    def _matmul(self, layer: PackedLinear, x: Tensor, outputs: int) -> Tensor:
        padding = layer.struct.inputs - x.shape[1]
        x = (functional.pad(x, (0, padding)) if padding else x).contiguous()
        y = torch.empty(len(x), layer.struct.outputs)
        self._kernels.run("sayso_linear", layer.struct, x.data_ptr(), y.data_ptr(), len(x))
        return y[:, :outputs]


class _AdaptedMatmul(torch.autograd.Function):
    """The frozen layer plus `x @ a @ b`. The low-rank terms are added in place, since they are memory-bound."""

    @staticmethod
    def forward(context, x: Tensor, a: Tensor, b: Tensor, frozen: FrozenLinear) -> Tensor:
        context.frozen, low = frozen, x @ a
        context.save_for_backward(x, a, b, low)
        return frozen.forward(x).addmm_(low, b)

    @staticmethod
    def backward(context, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, a, b, low = context.saved_tensors
        to_low = gradient @ b.T
        to_x = context.frozen.backward(gradient).addmm_(to_low, a.T) if context.needs_input_grad[0] else None
        return to_x, (to_low.T @ x).T, low.T @ gradient, None


@dataclass(frozen=True)
class _Bucket:
    """Cues that attend together: they are equally long, and their states about so."""

    rows: int
    tokens: int  # in each cue
    past: Tensor  # [layers, rows, 2 * kv_heads, keys, head size], in fp16
    mask: Tensor  # [rows, 1, tokens * heads per KV head, keys + tokens], to add


class Backbone:
    def __init__(self, checkpoint: Checkpoint, states: StateCache) -> None:
        self._states, self.tables = states, states.runtime.model.tables
        self.config = c = states.runtime.model.config
        if any(c.windows) or c.head_norms:
            raise SystemExit("This recipe does not implement sliding windows or QK norm.")
        mlp = ["mlp.gate_proj", "mlp.up_proj"], ["mlp.down_proj"]
        gate_up, down = (["shared_mlp.input_linear"], ["shared_mlp.output_linear"]) if c.fused_mlp else mlp
        parts = {
            "qkv": ([f"self_attn.{part}_proj" for part in "qkv"], "input_layernorm"),
            "attention_output": (["self_attn.o_proj"], None),
            "gate_up": (gate_up, "post_attention_layernorm"),
            "down": (down, None),
        }
        self.linears = {
            (layer, part): FrozenLinear(
                checkpoint,
                states.runtime.kernels,
                [f"model.layers.{layer}.{name}" for name in names],
                norm and f"model.layers.{layer}.{norm}",
                two_terms=layer == (0 if part == "qkv" else c.layers - 1),  # as in the native runtime
            )
            for layer in range(c.layers)
            for part, (names, norm) in parts.items()
        }

    def __call__(self, cues: Sequence[Cue], lora: Mapping[str, Tensor], depth: int) -> Tensor:
        """[reads, width]: the hidden state of each node that is read, after `depth` blocks."""
        c, pasts = self.config, self._states.get([(cue.opening, cue.state) for cue in cues])
        shapes = [(len(cue.tree), (cue.start**2).bit_length()) for cue in cues]
        order = sorted(range(len(cues)), key=shapes.__getitem__)
        buckets = [
            self._bucket([(*pasts[i], cues[i].tree) for i in members], tokens, depth)
            for (tokens, _), members in groupby(order, shapes.__getitem__)
        ]
        ordered = [cues[i] for i in order]
        firsts = dict(zip(order, accumulate((len(cue.tree) for cue in ordered), initial=0), strict=False))
        reads = torch.tensor([firsts[i] + node for i, cue in enumerate(cues) for node in cue.reads])
        x = torch.from_numpy(self.tables.embed(np.concatenate([cue.tree.tokens for cue in ordered])))
        positions = np.concatenate([cue.start + cue.tree.depths for cue in ordered])
        angles = torch.tensor(positions)[:, None, None] * torch.from_numpy(c.frequencies)
        rope = angles.cos().repeat(1, 1, 2), torch.cat([-angles.sin(), angles.sin()], 2)

        def linear(layer: int, part: str, x: Tensor) -> Tensor:
            frozen, name = self.linears[layer, part], f"layers.{layer}.{part}"
            if f"{name}.a" not in lora:  # such layers come first, so no gradient passes through them
                return frozen.forward(x)
            return _AdaptedMatmul.apply(
                x, frozen.gain[:, None] * lora[f"{name}.a"], lora[f"{name}.b"], frozen
            )

        for layer in range(depth):
            attended = self._attend(layer, linear(layer, "qkv", self.norm(x)), rope, buckets)
            if layer == depth - 1:  # only the rows that are read go on
                x, attended = x[reads], attended[reads]
            x = x.add(linear(layer, "attention_output", attended), alpha=c.residual_scale)
            gate, up = linear(layer, "gate_up", self.norm(x)).chunk(2, 1)
            x = x.add(linear(layer, "down", functional.silu(gate) * up), alpha=c.residual_scale)
        return x

    def norm(self, x: Tensor) -> Tensor:
        """RMSNorm, without a gain."""
        return x * (torch.linalg.vecdot(x, x)[:, None] / x.shape[1] + self.config.epsilon).rsqrt()

    def _bucket(self, pasts: list[tuple[KeysValues, KeysValues, Tree]], tokens: int, depth: int) -> _Bucket:
        c, keys = self.config, max(opening.shape[2] + state.shape[2] for opening, state, _ in pasts)
        past = np.zeros((depth, len(pasts), 2 * c.kv_heads, keys, c.head_size), np.float16)
        mask = torch.zeros(len(pasts), 1, tokens, keys + tokens)
        for row, (opening, state, tree) in enumerate(pasts):
            start, stop = opening.shape[2], opening.shape[2] + state.shape[2]
            past[:, row, :, :start], past[:, row, :, start:stop] = opening[:depth], state[:depth]
            mask[row, :, :, stop:keys] = -torch.inf
            mask[row, 0, :, keys:].masked_fill_(torch.from_numpy(~tree.visible), -torch.inf)
        return _Bucket(
            len(pasts), tokens, torch.from_numpy(past), mask.repeat_interleave(c.heads // c.kv_heads, 2)
        )

    def _attend(self, layer: int, qkv: Tensor, rope: tuple[Tensor, Tensor], buckets: list[_Bucket]) -> Tensor:
        c, (cos, sin) = self.config, rope
        qk, v = qkv.unflatten(1, (-1, c.head_size)).split([c.heads + c.kv_heads, c.kv_heads], 1)
        q, k = (qk * cos).addcmul(qk.roll(c.head_size // 2, 2), sin).split([c.heads, c.kv_heads], 1)
        sizes, attended = [bucket.rows * bucket.tokens for bucket in buckets], []
        for bucket, queries, own in zip(
            buckets, q.split(sizes), torch.cat([k, v], 1).split(sizes), strict=True
        ):
            # The heads that share a KV head become more queries of that one head.
            shape = bucket.rows, bucket.tokens
            queries = queries.reshape(*shape, c.kv_heads, -1, c.head_size).transpose(1, 2).flatten(2, 3)
            seen = torch.cat([bucket.past[layer].float(), own.unflatten(0, shape).transpose(1, 2)], 2)
            mixed = functional.scaled_dot_product_attention(
                queries, *seen.chunk(2, 1), bucket.mask, scale=c.attention_scale
            )
            attended.append(mixed.unflatten(2, (bucket.tokens, -1)).transpose(1, 2).flatten(2).flatten(0, 1))
        return torch.cat(attended)
