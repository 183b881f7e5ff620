"""The slow reference: transformers' own forward pass over a whole text, with no cache, mask or hook."""

from dataclasses import dataclass

import numpy as np
import torch
import transformers

from sayso.runtime import Result, RuntimeInfo


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]

    def __len__(self):
        return len(self.tokens)


class Plain:
    """Only what `check_runtime` asks of a reference: one chain at a time, read at its end."""

    def __init__(self, folder):
        self._seen = {}
        config = transformers.AutoConfig.from_pretrained(folder)
        causal = not config.is_encoder_decoder
        auto = transformers.AutoModelForCausalLM if causal else transformers.AutoModelForSeq2SeqLM
        self.model = auto.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager").eval()
        config = config.get_text_config() if causal else config
        layers = config.num_hidden_layers if causal else config.num_decoder_layers
        self.info = RuntimeInfo(
            "plain", "fp32", "cpu", config.vocab_size, 4096, layers, config.hidden_size, causal
        )

    def run(self, requests):
        (request,) = requests
        prompt = request.prefix and tuple(request.prefix.tokens)
        key = (prompt, request.tree.tokens.tobytes(), tuple(request.layers))
        if key not in self._seen:  # several runtimes are checked on the same texts
            self._seen[key] = self._forward(request)
        return self._seen[key]

    @torch.no_grad()
    def _forward(self, request):
        tokens = request.tree.tokens.tolist()
        if self.info.causal:
            out = self.model(torch.tensor([tokens]), output_hidden_states=True, use_cache=False)
            states = out.hidden_states
            if self.model.config.model_type == "mamba":  # it lists no embeddings, and the last block twice
                states = (None, *states[:-2], states[-1])
        else:
            prompt, output = (tokens, []) if request.prefix is None else (request.prefix.tokens, tokens)
            decoded = torch.tensor([[self.model.config.decoder_start_token_id, *output]])
            out = self.model(torch.tensor([prompt]), decoder_input_ids=decoded, output_hidden_states=True)
            states = out.decoder_hidden_states
        hidden = np.array([states[layer][0, -1:].numpy() for layer in request.layers])
        return [Result([], out.logits[0, -1:].numpy(), hidden, [Prompt(tokens)])]
