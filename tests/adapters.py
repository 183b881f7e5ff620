"""Adapters with seeded random weights, for tiny checkpoints."""

import json

import numpy as np
from safetensors.numpy import save_file

from sayso.checkpoint.adapter import read_adapter
from sayso.checkpoint.decoder import read_decoder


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
