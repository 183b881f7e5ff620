"""Runs a short conversation through each layer as it is packed, to show the next what its inputs are like."""

import ctypes

import numpy as np

from sayso.arrays import Floats, Ints, ints
from sayso.backends.native.batch import Batch, PlacedTree
from sayso.backends.native.library import MAX_SAMPLES, PANEL, CBlock, Kernels, c_model
from sayso.backends.native.linear import PackedLinear
from sayso.backends.native.prefix import SegmentPrefix
from sayso.backends.token_tables import TokenTables
from sayso.checkpoint.chat import ChatTemplate
from sayso.checkpoint.decoder import DecoderConfig
from sayso.checkpoint.interface import Checkpoint
from sayso.checkpoint.tokenizer import Tokenizer
from sayso.errors import SaysoError
from sayso.runtime.protocol import Request
from sayso.runtime.tree import Tree

# It has the form of a prompt for deciding, since the tokens that all such prompts share matter most.
_CONVERSATION = [
    (
        "system",
        "Classify each text. Answer in JSON. Answer false unless the text clearly says so.\n"
        "broken: Does the writer say that something is broken?\n"
        "subject: What is the text about?\n"
        "tone: How does the writer feel?",
    ),
    ("user", "asks about a price"),
    ("assistant", '{"subject": "money"}'),
    ("user", "I got this lamp on 12 May and it's already dead. Called twice, nobody could tell me why!"),
    ("assistant", '{"broken": true, "tone": "angry", "wants_repair": true, "is_gift": false, "score": 2}'),
    ("user", "The museum's new wing was lovely, and our guide knew a lot. Can we book again for Monday?"),
    ("assistant", '{"broken": false, "subject": "travel", "has_date": true, "tone": "happy", "rude": false}'),
]


def sample_tokens(checkpoint: Checkpoint, config: DecoderConfig) -> Ints:
    """The conversation, as this model would be given it."""
    tokenizer = Tokenizer(checkpoint)
    try:
        messages = [{"role": role, "content": text} for role, text in _CONVERSATION]
        tokens = tokenizer.encode_prompt(ChatTemplate(checkpoint, tokenizer).render(messages))
    except SaysoError:  # a model whose template is broken can still complete a text
        tokens = tokenizer.before + tokenizer.encode("\n".join(text for _, text in _CONVERSATION))
    known = [token for token in tokens if token < config.vocabulary]
    return ints(known[: min(MAX_SAMPLES, config.context)] or [0])


def rms_norm(x: Floats, config: DecoderConfig) -> Floats:
    """With no gain."""
    normed: Floats = x / np.sqrt(np.square(x).mean(1, keepdims=True) + np.float32(config.epsilon))
    return normed


class Calibration:
    """Each method runs a layer that has just been packed, and returns the next one's inputs, [tokens, inputs]."""

    def __init__(self, config: DecoderConfig, kernels: Kernels, tables: TokenTables, tokens: Ints) -> None:
        self._config, self._kernels = config, kernels
        tree = PlacedTree(Request(Tree.chain(tokens)), config, SegmentPrefix(owner=self))
        self._batch = Batch(config, [tree], [np.arange(len(tokens))], kernels.kernel.tile_queries)
        self._batch.x[:] = tables.embed(tokens)

    def normed(self) -> Floats:
        """The residual stream after RMSNorm, before its gain."""
        return rms_norm(self._batch.x, self._config)

    def attend(self, block: CBlock) -> Floats:
        """Of the block's layers, only qkv needs weights."""
        c = self._config
        for function in ("sayso_start_block", "sayso_attend"):
            self._kernels.run(function, c_model(c, ctypes.pointer(block)), self._batch.struct, 0)
        return self._batch.attended[:, : c.heads * c.head_size]

    def add(self, layer: PackedLinear, inputs: Floats, gain: Floats | None) -> Floats:
        """`gain` is that of the norm after the layer, if there is one."""
        branch = layer(self._kernels, inputs)
        self._batch.x += branch if gain is None else rms_norm(branch, self._config) * gain
        return self.normed()

    def gate(self, gate_up: PackedLinear, inputs: Floats) -> Floats:
        panels = gate_up(self._kernels, inputs).reshape(len(inputs), -1, 2, PANEL // 2)
        gate, up = panels[:, :, 0], panels[:, :, 1]
        logit = gate * (1.59576912 + 0.07135482 * gate * gate) if self._config.gelu else gate
        # The sigmoid is written with tanh, which cannot overflow.
        gated: Floats = gate * (1 + np.tanh(logit / 2)) / 2 * up
        return gated.reshape(len(inputs), -1)[:, : self._config.mlp_width]
