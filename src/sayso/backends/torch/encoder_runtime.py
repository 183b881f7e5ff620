"""Runs an encoder with transformers, which is the way to a GPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers

from sayso.backends.encoder_requests import check_request, encoder_info, read_result, rows_read
from sayso.backends.torch.devices import DTYPES, choose_device, choose_precision, inference, own_threads
from sayso.checkpoint.encoder import EncoderConfig, token_types
from sayso.checkpoint.interface import Checkpoint
from sayso.runtime.protocol import Request, Result


def encoder_class(checkpoint: Checkpoint) -> tuple[Any, str, dict[str, bool]]:
    """transformers' class for the body, the attention to give it, and the options that leave out its pooler.

    The attention must be named, since a config can name kernels to fetch from the hub.
    """
    name = checkpoint.config["model_type"]
    kind = transformers.MODEL_MAPPING[transformers.CONFIG_MAPPING[name]]
    options = {} if name == "modernbert" else {"add_pooling_layer": False}
    return kind, "sdpa" if kind._supports_sdpa else "eager", options


class TorchEncoderRuntime:
    def __init__(
        self,
        checkpoint: Checkpoint,
        encoder: EncoderConfig,
        precision: str,
        device: str | None,
        threads: int | None,
    ) -> None:
        self._encoder, self._threads = encoder, threads
        device = choose_device(device)
        self.info = encoder_info(encoder, "torch", choose_precision(precision, device), device)
        with own_threads(threads):
            self._model = self._load(checkpoint, encoder)

    def _load(self, checkpoint: Checkpoint, encoder: EncoderConfig) -> Any:
        kind, attention, options = encoder_class(checkpoint)
        config = transformers.AutoConfig.for_model(**checkpoint.config | {"attn_implementation": attention})
        config._attn_implementation = attention
        model = kind(config, **options)
        if encoder.kind == "marker":
            model.marker_head = torch.nn.Sequential()
            model.marker_head.dense = torch.nn.Linear(encoder.width, encoder.width)
            model.marker_head.gelu = torch.nn.GELU()
            model.marker_head.score = torch.nn.Linear(encoder.width, 1)
        model.load_state_dict(
            {name: torch.from_numpy(stored.read()) for name, stored in encoder.weights.items()}
        )
        for weight in model.parameters():  # buffers stay in fp32, which RoPE's frequencies need
            weight.data = weight.data.to(DTYPES[self.info.precision])
        return model.to(self.info.device).eval()

    def run(self, requests: Sequence[Request]) -> list[Result]:
        for request in requests:
            check_request(request, self.info)
        with inference(self._threads, self.info.device):
            return self._run(requests) if requests else []

    def _run(self, requests: Sequence[Request]) -> list[Result]:
        e = self._encoder
        batch = np.zeros((3, len(requests), max(len(request.tree) for request in requests)), np.int64)
        for row, request in enumerate(requests):
            own = request.tree.tokens
            batch[:, row, : len(own)] = own, np.ones_like(own), token_types(own, e.second_segment)
        tokens, mask, types = torch.from_numpy(batch).to(self.info.device)
        typed = {"token_type_ids": types} if e.family == "bert" else {}
        output = self._model(
            tokens, attention_mask=mask, output_hidden_states=True, return_dict=True, **typed
        )
        layers = [*output.hidden_states[:-1], output.last_hidden_state]
        results = []
        for row, request in enumerate(requests):
            read = torch.from_numpy(rows_read(request)).to(self.info.device)
            states = {layer: layers[layer][row, read].float().cpu().numpy() for layer in request.layers}
            scores = None
            if e.kind == "marker":
                scores = self._model.marker_head(layers[-1][row, read]).float().cpu().numpy()
            results.append(read_result(request, e.width, states, scores))
        return results
