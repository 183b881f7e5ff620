"""Runs a whole pass as one row of tokens, on models whose tokens meet only in plain attention."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from transformers import AttentionInterface

from sayso.arrays import Floats, Ints
from sayso.backends.kv_cache import Placement
from sayso.backends.torch.attention import TreeAttention
from sayso.backends.torch.lora import TorchLora
from sayso.backends.torch.network import Tensor, TorchNetwork, floats
from sayso.checkpoint.adapter import Adapter
from sayso.runtime.protocol import Request, Result

# A tree on the wrong model gives wrong logits and no error, so this lists only architectures that the
# tests compare with transformers' own forward pass. Any other gets batch rows.
TREE_ARCHITECTURES = (
    "gemma",
    "gemma2",
    "gemma3_text",
    "gpt2",
    "gpt_neox",
    "granite",
    "granitemoe",
    "granitemoehybrid",
    "llama",
    "mistral",
    "mixtral",
    "olmo2",
    "phi3",
    "qwen2",
    "qwen3",
    "qwen3_moe",
    "smollm3",
)
_ATTENTION_LAYERS = {"attention", "full_attention", "sliding_attention"}
_NAME = "sayso_tree"


def takes_trees(config: Any) -> bool:
    kinds = getattr(config, "layer_types", None) or getattr(config, "layers_block_type", None) or ()
    return config.model_type in TREE_ARCHITECTURES and set(kinds) <= _ATTENTION_LAYERS


class TreeRuntime:
    """The model's own code does everything but attention, which reads an arena and no transformers cache."""

    def __init__(self, network: TorchNetwork) -> None:
        self.info, self._network = replace(network.info, guesses=True), network
        self._loras: dict[str, TorchLora] = {}
        AttentionInterface.register(_NAME, _attention)
        network.model.config._attn_implementation = _NAME

    def add_adapter(self, adapter: Adapter) -> None:
        with self._network.running():
            self._loras[adapter.name] = TorchLora(adapter, self._network)
        self.info = self.info.with_adapter(adapter.name)

    def output_rows(self, tokens: Ints) -> Floats:
        network = self._network
        return floats(network.model.get_output_embeddings().weight.detach()[network.tensor(tokens)])

    def run(self, requests: Sequence[Request]) -> list[Result]:
        for request in requests:
            self.info.check_adapter(request)
        network = self._network
        with network.running(), ExitStack() as adapters:
            placement = Placement(requests, torch.Tensor.new_zeros)
            for name, rows in placement.adapted_rows().items():
                adapters.enter_context(self._loras[name].acting_on(rows))
            states, wanted = placement.wanted_rows(self.info.layers)
            network.forward(
                placement.tokens[None],
                wanted,
                position_ids=network.tensor(placement.positions[None]),
                use_cache=False,
                sayso_attention=TreeAttention(placement),
            )
            return network.readout.results(requests, states, placement.kept())


def _attention(
    module: Any,
    queries: Tensor,  # [1, heads, rows, size]
    keys: Tensor,
    values: Tensor,
    _mask: None,  # transformers builds none for an attention that it does not know
    *,
    sayso_attention: TreeAttention,
    scaling: float,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **_options: Any,
) -> tuple[Tensor, None]:
    out = sayso_attention(module.layer_idx, queries[0], keys[0], values[0], scaling, sliding_window, softcap)
    return out[None], None
