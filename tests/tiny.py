"""Tiny checkpoints with seeded random weights, written as transformers writes real ones."""

import copy
import json
from functools import cache
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)

LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
GEMMA_ROPES = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e5},
    "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
}
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e3,
    "partial_rotary_factor": 0.75,
    "short_factor": [1.0, 1.5, 2.0, 3.0, 4.0, 5.0],
    "long_factor": [9.0] * 6,
}

_CORPUS = [
    '{"team": "billing", "refund": true, "anger": 1, "note": null}',
    '{"team": "shipping", "refund": false, "items": [10, 25, 3.5], "name": "Ada"}',
    '{\n  "team": "technical",\n  "tags": ["yes", "no"],\n  "order": {"id": 12}\n}',
    '{"answer":"refund denied","options":[{"a":"b"},{"a":"refund approved"}]}',
    "system user assistant: Which team should handle this? Does the customer want money back?",
    "You charged me twice. The parcel is late, and the app will not start. Yes, no, calm, annoyed, furious.",
    "SELECT name, count(*) FROM orders WHERE id = 1 GROUP BY name ORDER BY name;",
]
_CONTROL = ["<|end_of_text|>", "<|im_start|>", "<|im_end|>"]

_DECODER = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "tie_word_embeddings": True,
}
_GRANITE = {
    **_DECODER,
    "attention_multiplier": 0.2,
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.6,
    "logits_scaling": 2.0,
}
_GEMMA = {**_DECODER, "head_dim": 16, "query_pre_attn_scalar": 24, "sliding_window": 8}
_SHAPES: dict[str, dict[str, Any]] = {
    "qwen3": {**_DECODER, "head_dim": 32},
    "granite": _GRANITE,
    "granitemoehybrid": {
        **_GRANITE,
        "layer_types": ["attention", "attention"],
        "num_local_experts": 0,
        "num_experts_per_tok": 0,
        "shared_intermediate_size": 128,
        "position_embedding_type": "rope",
        "mamba_n_heads": 4,
        "mamba_d_state": 8,
        "mamba_chunk_size": 16,
    },
    "gemma2": {**_GEMMA, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 4.0},
    "gemma3_text": {**_GEMMA, "layer_types": ["sliding_attention", "full_attention"]},
    "lfm2": {**_DECODER, "layer_types": ["conv", "full_attention"]},
    "qwen3_5_text": {
        **_DECODER,
        "head_dim": 32,
        "layer_types": ["linear_attention", "full_attention"],
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
    },
    "gpt2": {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 4096},
    "bloom": {"hidden_size": 64, "n_layer": 2, "n_head": 4},
    "mamba": {"hidden_size": 64, "num_hidden_layers": 2, "state_size": 4},
    "t5": {
        "d_model": 64,
        "d_kv": 16,
        "d_ff": 128,
        "num_layers": 2,
        "num_heads": 4,
        "feed_forward_proj": "gated-gelu",
        "decoder_start_token_id": 0,
    },
}
_SHAPES["mt5"] = _SHAPES["t5"]


def tiny_checkpoint(
    folder: Path,
    architecture: str = "llama",
    chat_template: str | None = CHATML,
    tokenizer: str | None = None,
    *,
    seed: int = 0,
    dtype: str = "float32",
    shard_size: str = "1GB",
    **config: Any,
) -> Path:
    """Write a checkpoint of any transformers `model_type` into `folder`, and return the folder.

    `tokenizer` is "bytes" (the default), "sentencepiece" or "t5" (the default for T5, which gets no
    chat template). `config` overrides the model's settings.
    """
    import torch
    import transformers

    folder = Path(folder)
    kind = tokenizer or ("t5" if architecture.endswith("t5") else "bytes")
    tokens = tiny_tokenizer(folder, kind, None if kind == "t5" else chat_template)
    settings = transformers.AutoConfig.for_model(
        architecture, **{**tokens, **_SHAPES.get(architecture, _DECODER), **copy.deepcopy(config)}
    )
    auto = "AutoModelForSeq2SeqLM" if settings.is_encoder_decoder else "AutoModelForCausalLM"
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(seed)
        model = getattr(transformers, auto).from_config(settings)
        for name, weight in model.named_parameters():
            noise = torch.randn_like(weight)
            if weight.ndim == 1 or name.endswith("A_log"):  # norms and biases
                weight += 0.2 * noise
            elif "relative_attention_bias" in name:
                weight.copy_(noise)
            elif architecture.endswith("t5") and name.endswith(".q.weight"):  # T5 does not scale its scores
                weight.copy_(noise / 20)
            else:  # large enough that attention is uneven, so a wrong mask or position shows
                weight.copy_(noise * 1.3 * weight.shape[-1] ** -0.5)
    bars = transformers.logging.is_progress_bar_enabled()
    transformers.logging.disable_progress_bar()
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size=shard_size)
    if bars:
        transformers.logging.enable_progress_bar()
    return folder


def edit_json(file: Path, changes: dict[str, Any]) -> None:
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def tiny_tokenizer(folder: Path, kind: str = "bytes", chat_template: str | None = CHATML) -> dict[str, Any]:
    """Write only the tokenizer's files. Returns the settings that a model's config needs for it."""
    folder.mkdir(parents=True, exist_ok=True)
    build, named = {
        "bytes": (_bytes, {"eos_token": "<|im_end|>", "pad_token": "<|end_of_text|>"}),
        "sentencepiece": (_sentencepiece, {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}),
        "t5": (_t5, {"eos_token": "</s>", "pad_token": "<pad>", "unk_token": "<unk>"}),
    }[kind]
    tokenizer = build()
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", **named}
    if chat_template:
        settings["chat_template"] = chat_template
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    ids = {
        f"{key}_id": tokenizer.token_to_id(named[key]) if key in named else None
        for key in ("bos_token", "eos_token", "pad_token")
    }
    if kind == "bytes":  # a second end token, which only the model's config names
        ids["eos_token_id"] = tokenizer.token_to_id("<|end_of_text|>")
    return {"vocab_size": tokenizer.get_vocab_size(), **ids}


@cache
def _bytes() -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=446, special_tokens=_CONTROL, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(_CORPUS, trainer)
    tokenizer.add_tokens(["<think>", "</think>"])
    return tokenizer


def _merges(size: int) -> dict[str, Any]:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    alphabet = [chr(code) for code in range(33, 127)]
    trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([text.replace("\n", " ") for text in _CORPUS], trainer)
    return json.loads(tokenizer.to_str())["model"]


@cache
def _sentencepiece() -> Tokenizer:
    """Like Llama 2's: a space before the text, a BOS, and bytes for what the vocabulary lacks."""
    trained = _merges(250)
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *trained["vocab"]]
    vocabulary = {piece: token for token, piece in enumerate(pieces)}
    merges = [tuple(merge) for merge in trained["merges"]]
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>", *_CONTROL])
    tokenizer.add_tokens(["<think>", "</think>"])
    return tokenizer


@cache
def _t5() -> Tokenizer:
    """A unigram model that, like T5's, lacks braces, `<` and a few other characters."""
    pieces = [piece for piece in _merges(250)["vocab"] if not set(piece) & set("{}<\\^`~")]
    scored = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *((piece, -5.0) for piece in pieces)]
    tokenizer = Tokenizer(models.Unigram(scored, unk_id=2))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    tokenizer.add_special_tokens(["<pad>", "</s>", "<unk>"])
    return tokenizer
