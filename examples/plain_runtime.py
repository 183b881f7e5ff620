"""A whole runtime, and a slow one: its prefix is only a list of tokens, and each node gets a forward pass."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from sayso.runtime import Result, RuntimeInfo


@dataclass(frozen=True)
class Tokens:
    ids: tuple[int, ...] = ()

    def __len__(self):
        return len(self.ids)

    @property
    def nbytes(self):
        return 8 * len(self.ids)

    def head(self, length):
        return Tokens(self.ids[:length])


class PlainRuntime:
    def __init__(self, folder):
        self.model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        c = self.model.config
        shape = c.vocab_size, c.max_position_embeddings, c.num_hidden_layers, c.hidden_size
        self.info = RuntimeInfo("plain", "fp32", "cpu", *shape)

    def run(self, requests):
        return [self.answer(request) for request in requests]

    @torch.no_grad()
    def answer(self, request):
        def text(node):
            path = request.tree.tokens[request.tree.path(node)]
            return (request.prefix or Tokens()).ids + tuple(path.tolist())

        @cache
        def after(node):
            out = self.model(torch.tensor([text(node)]), output_hidden_states=True)
            return out.logits[0, -1].clone(), torch.stack([state[0, -1] for state in out.hidden_states])

        def picked(pick):
            logits = after(pick.node)[0]
            return (logits.log_softmax(0) if request.normalize else logits).numpy()[pick.tokens]

        logits = np.empty((len(request.logits), self.info.vocabulary), np.float32)
        for row, node in enumerate(request.logits):
            logits[row] = after(node)[0].numpy()
        hidden = np.empty((len(request.layers), len(request.hidden), self.info.width), np.float32)
        for row, node in enumerate(request.hidden):
            hidden[:, row] = after(node)[1].numpy()[list(request.layers)]
        kept = [Tokens(text(node)) for node in request.keep]
        return Result([picked(pick) for pick in request.picks], logits, hidden, kept)
