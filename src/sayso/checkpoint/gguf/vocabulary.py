"""A GGUF file's vocabulary as a tokenizer.json that gives llama.cpp's tokens."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gguf import TokenType

from sayso.checkpoint.interface import UnsupportedError
from sayso.messages import show

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD, _SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED = rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)"
_QWEN2 = rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"
_LLAMA3 = _QWEN2.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
_TEKKEN = rf"{_CASED}|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"
_GPT4O = rf"(?:{_CASED}){_CONTRACTION}?|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"

# By llama.cpp's names: the patterns that split a text into words, one after the other.
_SPLITS = {
    **dict.fromkeys(("llama3", "llama-v3", "llama-bpe", "falcon3", "dbrx", "smaug-bpe"), (_LLAMA3,)),
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen", "megrez", "stablelm2"), (_QWEN2,)),
    **dict.fromkeys(("gpt-2", "phi-2", "olmo", "mpt", "granite-docling", "mellum"), (_GPT2,)),
    **dict.fromkeys(("smollm", "starcoder", "refact", "command-r", "minerva-7b"), (r"\p{N}", _GPT2)),
    **dict.fromkeys(("tekken", "pixtral"), (_TEKKEN,)),
    "gpt-4o": (_GPT4O,),
    "deepseek-coder": (
        r"[\r\n]",
        r"\s?\p{L}+",
        r"\s?\p{P}+",
        "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+",
        r"\p{N}",
    ),
}
# These take a word whole if the vocabulary has it, and begin a text with a BOS unless the file says not to.
_LIKE_LLAMA3 = ("llama3", "llama-v3", "llama-bpe", "falcon3", "tekken", "pixtral")

# A file has room for few end tokens, so llama.cpp knows the others by their spelling.
_ENDS = (
    *("<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<eos>"),
    *("<|endoftext|>", "<|end_of_text|>", "<｜end▁of▁sentence｜>"),
)
_NAMED = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"}
_SPACE = "▁"


@dataclass(frozen=True)
class Vocabulary:
    settings: Mapping[str, Any]  # the keys under tokenizer.ggml
    family: str
    pieces: Sequence[str]
    kinds: Sequence[int]

    @classmethod
    def of(cls, metadata: Mapping[str, Any], family: str) -> "Vocabulary":
        """Raises KeyError for a missing key."""
        prefix = "tokenizer.ggml."
        settings = {key.removeprefix(prefix): v for key, v in metadata.items() if key.startswith(prefix)}
        if settings["model"] == "llama":
            settings = {"bos_token_id": 1, "eos_token_id": 2, "unknown_token_id": 0} | settings
        elif settings["model"] != "gpt2":
            raise UnsupportedError(f"the {show(settings['model'])} tokenizer")
        elif settings.get("pre") not in _SPLITS:  # llama.cpp would guess, and warn that the answers suffer
            raise UnsupportedError(f"the {show(settings.get('pre', 'default'))} pre-tokenizer")
        pieces = [piece or f"[EMPTY_{token}]" for token, piece in enumerate(settings["tokens"])]
        kinds = settings.get("token_type") or [TokenType.NORMAL] * len(pieces)
        if len(kinds) != len(pieces) or len(set(pieces)) != len(pieces):
            raise ValueError("its tokens repeat, or do not each have a type")
        # The converter pads the list to the length of the embeddings.
        size = next((n + 1 for n in reversed(range(len(kinds))) if kinds[n] != TokenType.UNUSED), 0)
        return cls(settings, family, pieces[:size], kinds[:size])

    @property
    def named(self) -> dict[str, str]:
        """Such as `eos_token`."""
        return {key: self.pieces[t] for key, role in _NAMED.items() if (t := self._id(role)) is not None}

    @property
    def end_tokens(self) -> list[int]:
        spelled = {token for token, piece in enumerate(self.pieces) if piece in _ENDS}
        return sorted(spelled | {t for role in ("eos", "eot", "eom") if (t := self._id(role)) is not None})

    def to_json(self) -> str:
        ids = {piece: token for token, piece in enumerate(self.pieces)}
        parts = self._sentencepiece(ids) if self.settings["model"] == "llama" else self._byte_level(ids)
        whole = {"version": "1.0", "added_tokens": self._added(), "post_processor": self._wrapping()}
        return json.dumps(whole | parts)

    def _id(self, role: str) -> int | None:
        token = self.settings.get(f"{role}_token_id")
        return token if isinstance(token, int) and 0 <= token < len(self.pieces) else None

    def _added(self) -> list[dict[str, Any]]:
        ends, special = set(self.end_tokens), (TokenType.CONTROL, TokenType.UNKNOWN)
        strips = self.family == "phi3" and self.settings["model"] == "llama"
        return [
            {
                "id": token,
                "content": piece,
                "special": kind in special or token in ends,
                "rstrip": strips and piece not in ("<unk>", "<s>", "<|endoftext|>"),
                **dict.fromkeys(("single_word", "lstrip", "normalized"), False),
            }
            for token, (piece, kind) in enumerate(zip(self.pieces, self.kinds, strict=True))
            if kind in (*special, TokenType.USER_DEFINED) or token in ends
        ]

    def _wrapping(self) -> dict[str, Any] | None:
        usual = self.settings["model"] == "llama" or self.settings["pre"] in _LIKE_LLAMA3
        if not self.settings.get("add_bos_token", usual) or (token := self._id("bos")) is None:
            return None
        bos = self.pieces[token]
        first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
        single = [{"SpecialToken": {"id": bos, "type_id": 0}}, first]
        special = {bos: {"id": bos, "ids": [token], "tokens": [bos]}}
        return {
            "type": "TemplateProcessing",
            "single": single,
            "pair": [*single, second],
            "special_tokens": special,
        }

    def _byte_level(self, ids: Mapping[str, int]) -> dict[str, Any]:
        name = self.settings["pre"]
        to_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
        splits = [
            {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
            for pattern in _SPLITS[name]
        ]
        merges, whole_words = self.settings["merges"], name in _LIKE_LLAMA3
        return {
            "normalizer": {"type": "NFC"} if self.settings.get("normalizer.nfc") else None,
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*splits, to_bytes]},
            "model": {"type": "BPE", "vocab": ids, "merges": merges, "ignore_merges": whole_words},
            "decoder": to_bytes,
        }

    def _sentencepiece(self, ids: Mapping[str, int]) -> dict[str, Any]:
        normalizers: list[dict[str, Any]] = [
            {"type": "Replace", "pattern": {"String": " "}, "content": _SPACE}
        ]
        decoders: list[dict[str, Any]] = [{"type": "Replace", "pattern": {"String": _SPACE}, "content": " "}]
        decoders += [{"type": "ByteFallback"}, {"type": "Fuse"}]
        if self.settings.get("add_space_prefix", True):
            normalizers.insert(0, {"type": "Prepend", "prepend": _SPACE})
            decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
        model = {"type": "BPE", "vocab": ids, "merges": self._merges(ids), "byte_fallback": True}
        return {
            "normalizer": {"type": "Sequence", "normalizers": normalizers},
            "model": model | {"unk_token": self.named.get("unk_token")},
            "decoder": {"type": "Sequence", "decoders": decoders},
        }

    def _merges(self, ids: Mapping[str, int]) -> list[tuple[str, str]]:
        """SentencePiece stores none: it joins the two neighbours that make the piece with the best score."""
        scores = self.settings.get("scores") or [0.0] * len(self.pieces)
        ranked = [
            # Runs of spaces all have one score. The leftmost pair goes first, so the longest run grows.
            (-score, token if piece.strip(_SPACE) else 0, -cut, cut - len(piece), piece[:cut], piece[cut:])
            for token, (piece, kind, score) in enumerate(zip(self.pieces, self.kinds, scores, strict=False))
            if kind == TokenType.NORMAL
            for cut in range(1, len(piece))
            if piece[:cut] in ids and piece[cut:] in ids
        ]
        return [merge[-2:] for merge in sorted(ranked)]
