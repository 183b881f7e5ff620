"""Tiny encoder checkpoints with seeded random weights. Writing one needs no PyTorch."""

import json
import string
from pathlib import Path

import numpy as np
import safetensors.numpy
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from tests.tiny import _CORPUS, _bytes

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
UNUSED = [f"[unused{number}]" for number in range(4)]


def tiny_encoder(folder, family="bert", marker=False, *, seed=0, prefix="", **config) -> Path:
    """Write a checkpoint into `folder`, and return the folder. `config` overrides the model's settings.

    `marker` adds the head and a marker.json that names only the markers; a dict adds to that file.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = _byte_pairs() if family == "modernbert" else _wordpiece()
    tokenizer.add_special_tokens(SPECIAL)
    wrapping = [(name, tokenizer.token_to_id(name)) for name in ("[CLS]", "[SEP]")]
    tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", special_tokens=wrapping)
    tokenizer.save(str(folder / "tokenizer.json"))
    named = {f"{name[1:-1].lower()}_token": name for name in SPECIAL}
    _write(folder / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast", **named})
    settings = {
        "model_type": family,
        "vocab_size": tokenizer.get_vocab_size(),
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "max_position_embeddings": 512,
        "pad_token_id": tokenizer.token_to_id("[PAD]"),
    }
    if family not in ("bert", "modernbert"):  # their positions begin at 2
        settings |= {"max_position_embeddings": 514, "pad_token_id": 1, "type_vocab_size": 1}
    if family == "modernbert":
        settings |= {"num_hidden_layers": 3, "global_attn_every_n_layers": 2, "local_attention": 8}
        settings["max_position_embeddings"] = 1024
        for keys, (_, token) in zip((("bos", "cls"), ("eos", "sep")), wrapping, strict=True):
            settings |= {f"{key}_token_id": token for key in keys}
    settings |= config
    _write(folder / "config.json", settings)
    shapes = {prefix + name: shape for name, shape in _shapes(settings).items()}
    if marker:
        width = settings["hidden_size"]
        shapes |= _biased({"marker_head.dense": (width, width), "marker_head.score": (1, width)})
        tokens = {"question_token": UNUSED[0], "option_token": UNUSED[1]}
        markers = {key: tokenizer.token_to_id(spelling) for key, spelling in tokens.items()}
        _write(folder / "marker.json", markers | (marker if isinstance(marker, dict) else {}))
    random = np.random.default_rng(seed)
    tensors = {}
    for name, shape in shapes.items():
        noise = random.standard_normal(shape, np.float32)
        # Large enough that attention is uneven, so a wrong mask or position shows.
        tensors[name] = noise * 1.3 * shape[1] ** -0.5 if shape[1:] else name.endswith("weight") + 0.2 * noise
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def _write(path, data):
    path.write_text(json.dumps(data))


def _biased(layers, bias=True):
    weights = {f"{name}.weight": shape for name, shape in layers.items()}
    return weights | ({f"{name}.bias": shape[:1] for name, shape in layers.items()} if bias else {})


def _shapes(config):
    width, inner, layers = config["hidden_size"], config["intermediate_size"], config["num_hidden_layers"]
    if config["model_type"] != "modernbert":
        tables = {
            "word": config["vocab_size"],
            "position": config["max_position_embeddings"],
            "token_type": config.get("type_vocab_size", 2),
        }
        shapes = {f"embeddings.{name}_embeddings.weight": (rows, width) for name, rows in tables.items()}
        projections, norm = ("self.query", "self.key", "self.value", "output.dense"), "output.LayerNorm"
        if config["model_type"] == "mpnet":
            projections, norm = ("attn.q", "attn.k", "attn.v", "attn.o"), "LayerNorm"
            del shapes["embeddings.token_type_embeddings.weight"]
            shapes["encoder.relative_attention_bias.weight"] = 32, config["num_attention_heads"]
        parts = {f"attention.{projection}": (width, width) for projection in projections}
        parts |= {f"attention.{norm}": (width,), "output.LayerNorm": (width,)}
        parts |= {"intermediate.dense": (inner, width), "output.dense": (width, inner)}
        blocks = {f"encoder.layer.{n}.{part}": shape for n in range(layers) for part, shape in parts.items()}
        return shapes | _biased({"embeddings.LayerNorm": (width,), "pooler.dense": (width, width), **blocks})
    shapes = {"embeddings.tok_embeddings.weight": (config["vocab_size"], width)}
    norms = ["embeddings.norm", "final_norm", *(f"layers.{n}.attn_norm" for n in range(1, layers))]
    for block in (f"layers.{n}" for n in range(layers)):
        norms.append(f"{block}.mlp_norm")
        attention = {f"{block}.attn.Wqkv": (3 * width, width), f"{block}.attn.Wo": (width, width)}
        mlp = {f"{block}.mlp.Wi": (2 * inner, width), f"{block}.mlp.Wo": (width, inner)}
        shapes |= _biased(attention, config.get("attention_bias")) | _biased(mlp, config.get("mlp_bias"))
    return shapes | _biased(dict.fromkeys(norms, (width,)), config.get("norm_bias"))


def _wordpiece():
    words = {
        word
        for text in _CORPUS
        for word, _ in pre_tokenizers.BertPreTokenizer().pre_tokenize_str(text.lower())
    }
    letters = string.ascii_lowercase + string.digits
    pieces = [
        *SPECIAL,
        *UNUSED,
        *sorted({*words, *letters, *string.punctuation}),
        *(f"##{c}" for c in letters),
    ]
    tokenizer = Tokenizer(models.WordPiece({piece: n for n, piece in enumerate(pieces)}, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    return tokenizer


def _byte_pairs():
    tokenizer = Tokenizer.from_str(_bytes().to_str())
    tokenizer.add_tokens(UNUSED)
    return tokenizer
