"""Adapters with seeded random weights, for tiny checkpoints."""

import json

import numpy as np
from safetensors.numpy import save_file

from sayso.checkpoint.adapter import read_adapter
from sayso.checkpoint.decoder import read_decoder
from sayso.decide.adapter.readout import weight_shapes


def write_adapter(path, checkpoint, *, rank=4, layers=None, parts=None, seed=0, header=None, tensors=None):
    """Writes a LoRA that is strong enough for a fault to show, and returns it as read.

    It has every block and part, unless some are named. `header` and `tensors` add to the file's, or replace them.
    """
    c, random = read_decoder(checkpoint.config), np.random.default_rng(seed)
    shapes = {
        "qkv": (c.width, (c.heads + 2 * c.kv_heads) * c.head_size),
        "attention_output": (c.heads * c.head_size, c.width),
        "gate_up": (c.width, 2 * c.mlp_width),
        "down": (c.mlp_width, c.width),
    }
    lora = {}
    for layer in range(c.layers) if layers is None else layers:
        for part in parts or shapes:
            inputs, outputs = shapes[part]
            lora[f"layers.{layer}.{part}.a"] = random.normal(0, inputs**-0.5, (inputs, rank))
            lora[f"layers.{layer}.{part}.b"] = random.normal(0, 0.5 * rank**-0.5, (rank, outputs))
    stored = {name: factor.astype(np.float16) for name, factor in lora.items()} | (tensors or {})
    facts = {"format": 1, "model": checkpoint.name, "fingerprint": checkpoint.fingerprint} | (header or {})
    save_file(stored, path, {"sayso": json.dumps(facts)})
    return read_adapter(path)


PROMPT = {
    "instruction": "<|im_start|>user\nAnswer.",
    "reply_start": "<|im_end|>\n<|im_start|>assistant\n",
    "example": "Text: a\nQuestion: b?\nAnswer: no\n\n",
}


def write_decision_adapter(path, checkpoint, *, seed=0, header=None, tensors=None):
    """One with a prompt and a readout, whose yes/no questions stop a block early."""
    c, random = read_decoder(checkpoint.config), np.random.default_rng(seed)
    readout = {name: random.normal(0, 0.1, shape) for name, shape in weight_shapes(c.width, 3).items()}
    readout["readout.yes_no_spread"][1] += 1
    readout["readout.log_scales"][:, 1] -= 2
    readout = {name: weight.astype(np.float32) for name, weight in readout.items()} | (tensors or {})
    header = {"prompt": PROMPT, "yes_no_depth": c.layers - 1} | (header or {})
    return write_adapter(path, checkpoint, seed=seed, header=header, tensors=readout)
