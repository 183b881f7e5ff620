"""The logits after each of the same tokens, from a runtime and from transformers."""

import numpy as np
import torch
import transformers

from sayso.runtime import Request, Tree

TOKENS = np.random.default_rng(0).integers(3, 400, 24).tolist()


def logits(runtime, tokens=TOKENS):
    return runtime.run([Request(Tree.chain(tokens), logits=range(len(tokens)))])[0].logits


def transformers_logits(model, tokens=TOKENS):
    """`model` may be its folder."""
    if not isinstance(model, torch.nn.Module):
        model = transformers.AutoModelForCausalLM.from_pretrained(model)
    with torch.no_grad():
        return model.eval()(input_ids=torch.tensor([tokens])).logits[0].numpy()
