"""Text to tokens and back, in a way that keeps users' text from becoming control tokens.

A *prompt* is a string in which control tokens such as `<|im_end|>` are live. Users' text enters one
through `escape`, which breaks each control token's spelling with a marker that `encode_prompt` removes
again. The tokenizer itself never matches a control token's spelling: live ones are swapped for secret
aliases first. So a prompt is tokenised in one piece, exactly as the checkpoint's authors would.
"""

import json
import os
import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
import tokenizers

from sayso.arrays import Ints, ints
from sayso.checkpoint.codec import Codec, added_tokens
from sayso.checkpoint.interface import Checkpoint
from sayso.errors import SaysoError
from sayso.messages import describe_error

CHARACTERS_PER_TOKEN = 16
"""More than any ordinary text has, so a text past this many per token of room is hardly worth encoding."""

# Stored prompts hold these, so they never change.
_MARKER = "\U0010fffd"
_BREAK, _LITERAL_MARKER = _MARKER + "0", _MARKER + "1"

_TAG = re.compile(r"<.+>|\[.+\]")  # added tokens such as <think> are control tokens, marked special or not
_WORD = re.compile(r"\s{0,32}\S{1,32}|\s{1,32}")
_NAMED = ("bos_token", "eos_token", "pad_token", "unk_token", "sep_token", "cls_token", "mask_token")


class Tokenizer:
    """A checkpoint's tokenizer. It is safe to share between threads."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        settings = checkpoint.tokenizer_config
        self.named: dict[str, str] = {key: _spelling(settings[key]) for key in _NAMED if settings.get(key)}
        """Such as `eos_token`, for chat templates."""
        source, ends = checkpoint.tokenizer_json, _end_ids(checkpoint)
        try:
            editable = tokenizers.Tokenizer.from_str(_without_trailing_space(source, settings))
            added = added_tokens(editable)
            self._alias_control_tokens(editable, added, ends)
            self._inner = Codec(editable)
        except Exception as error:  # tokenizers raises plain Exception
            cause = f"Cannot read the tokenizer.json of {checkpoint.name}: {describe_error(error)}."
            raise SaysoError(cause, checkpoint.repair) from error
        self.size: int = max(self._inner.size_without_added, max(added, default=0) + 1)
        ends.append(self._inner.token_to_id(self.named.get("eos_token", "")))
        self.end_tokens = frozenset(t for t in ends if isinstance(t, int) and 0 <= t < self.size)
        """Every token that the checkpoint names as an end of text."""
        self.special = frozenset(token for token, entry in added.items() if entry.special) | self.end_tokens
        self.unknown: int | None = self._inner.token_to_id(self.named.get("unk_token", ""))
        self.before, self.after = self._wrapping()
        """The tokens that it puts around plain text, such as a BOS."""
        self._alias_ids = {self._inner.token_to_id(self._aliases[s]): t for t, s in self.control.items()}
        self._beginning: dict[str, Ints] = {}

    def escape(self, text: str) -> str:
        """Make `text` safe to put in a prompt."""
        text = text.replace(_MARKER, _LITERAL_MARKER)
        return self._control_start.sub(rf"\g<0>{_BREAK}", text)

    def encode_prompt(self, prompt: str) -> list[int]:
        aliased = self._control.sub(lambda match: self._aliases[match[0]], prompt)
        return self.encode(aliased.replace(_BREAK, "").replace(_LITERAL_MARKER, _MARKER))

    def encode_rest(self, prompt: str) -> list[int]:
        """Encode the later part of a prompt, without the space that SentencePiece puts at a text's start."""
        tokens = self.encode_prompt(self._anchor + prompt)[1:]
        if not self._spaces_every_part or prompt.startswith(" "):
            return tokens
        line, after_line = self.encode("\n"), self.encode_prompt("\n" + prompt)
        return (
            after_line[len(line) :]
            if after_line[: len(line)] == line and "\n" in self.decode(line)
            else tokens
        )

    def encode(self, text: str) -> list[int]:
        """Encode plain text. Nothing in it becomes a control token."""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise SaysoError(
                f"The text holds {text[error.start]!r}, which is not a valid character.",
                "Decode it with the encoding that it was saved in.",
            ) from error
        tokens: list[int] = []
        for token in self._inner.encode(text):
            if token in self._alias_ids:
                tokens.append(self._alias_ids[token])
            elif token in self.control and token != self.unknown:  # a unigram model can spell one by itself
                for character in self.control[token]:
                    tokens += self._inner.encode(character)
            else:
                tokens.append(token)
        return tokens

    def starts(self, text: str) -> list[int]:
        """Where each token of plain text begins, in characters. tokenizers 1.x gives no offsets.

        It is exact where each character of a piece stands for a byte. Elsewhere a word's tokens share it evenly.
        """
        data = np.frombuffer(text.encode(errors="replace"), np.uint8)
        if self.byte_level:
            lengths = ints([len(self._pieces[token]) for token in self.encode(text)])
            if lengths.sum() == len(data):
                characters = np.cumsum((data & 0xC0) != 0x80) - 1  # of each byte
                return list(characters[lengths.cumsum() - lengths].tolist())
        before = len(self.encode("a"))

        @cache
        def count(word: str) -> int:  # by itself, a word would gain the space that begins a text
            return len(self.encode("a" + word)) - before if word[0].isspace() else len(self.encode(word))

        words = ((match.start(), match[0]) for match in _WORD.finditer(text))
        return [start + len(word) * n // count(word) for start, word in words for n in range(count(word))]

    @cached_property
    def byte_level(self) -> bool:
        """Whether it is byte-level BPE, whose pieces spell each byte as one character."""
        return "".join(map(self.piece, self.encode("a a"))).endswith("Ġa")

    def decode(self, tokens: Sequence[int]) -> str:
        """The text of `tokens`, less those that the checkpoint marks as special."""
        return self._inner.decode([t for t in tokens if t < self.size and t not in self.special])

    def piece(self, token: int) -> str:
        """A token as the vocabulary spells it."""
        return self._inner.id_to_token(token) or ""

    def beginning_with(self, characters: str) -> Ints:
        """Every ordinary token whose text begins with one of `characters`."""
        if characters not in self._beginning:
            # Vocabularies spell a character as itself, as byte-level BPE does, or as a fallback byte.
            starts = tuple(
                spelling
                for c in characters
                for spelling in (c, chr(ord(c) + 256) if c <= " " else c, f"<0x{ord(c):02X}>")
            )
            found = [token for token, piece in enumerate(self._pieces) if piece.startswith(starts)]
            self._beginning[characters] = ints([token for token in found if token not in self.control])
        return self._beginning[characters]

    @cached_property
    def _pieces(self) -> list[str]:
        return [piece or "" for piece in map(self._inner.id_to_token, range(self.size))]

    @cached_property
    def _spaces_every_part(self) -> bool:
        return self.decode(self.encode("a") + self.encode(self._anchor + "a")[1:]) != "aa"

    def _wrapping(self) -> tuple[list[int], list[int]]:
        text, wrapped = self._inner.encode("a"), self._inner.encode("a", wrapped=True)
        start = next(n for n in range(len(wrapped) + 1) if wrapped[n : n + len(text)] == text)
        return (wrapped[:start], wrapped[start + len(text) :]) if text else ([], [])

    def _alias_control_tokens(self, editable: Any, added: Mapping[int, Any], ends: Sequence[object]) -> None:
        control = {
            token: e
            for token, e in added.items()
            if len(e.content) > 1
            and (
                e.special
                or token in ends
                or e.content == self.named.get("eos_token")
                or _TAG.fullmatch(e.content)
            )
        }
        self.control: dict[int, str] = {token: entry.content for token, entry in control.items()}
        secret = secrets.token_hex(8)
        self._anchor = f"\ue000{secret}\ue001"
        self._aliases = {entry.content: f"\ue000{secret}{token}\ue001" for token, entry in control.items()}
        editable.add_special_tokens([entry.content for entry in control.values() if not entry.special])
        editable.add_tokens(
            [tokenizers.AddedToken(self._anchor, normalized=False)]
            + [
                tokenizers.AddedToken(
                    self._aliases[e.content], lstrip=e.lstrip, rstrip=e.rstrip, normalized=False
                )
                for e in control.values()
            ]
        )
        rests = {re.escape(first): _any_of(rest) for first, rest in _by_first(self._aliases).items()}
        self._control = re.compile("|".join(first + rest for first, rest in rests.items()) or "(?!)")
        starts = "|".join(f"{first}(?={rest})" for first, rest in rests.items())
        self._control_start = re.compile(starts or "(?!)")


def _end_ids(checkpoint: Checkpoint) -> list[object]:
    found: list[object] = []
    for source in (checkpoint.config, checkpoint.json("generation_config.json")):
        named = source.get("eos_token_id")
        found += named if isinstance(named, list) else [named]
    return found


def _without_trailing_space(source: str, settings: Mapping[str, Any]) -> str:
    """SentencePiece and transformers drop a text's trailing whitespace; T5's tokenizer.json keeps it."""
    if not str(settings.get("tokenizer_class")).startswith(("T5Tokenizer", "MT5Tokenizer")):
        return source
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    splits = {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, metaspace]}
    return json.dumps(json.loads(source) | {"pre_tokenizer": splits})


def _by_first(words: Iterable[str]) -> dict[str, list[str]]:
    """What follows each first character."""
    rests: dict[str, list[str]] = {}
    for word in filter(None, words):
        rests.setdefault(word[0], []).append(word[1:])
    return rests


def _any_of(words: list[str]) -> str:
    """A pattern for the longest of the words. It is a trie, since `re` would try thousands of them in turn."""
    if shared := os.path.commonprefix(words):  # noqa: RUF071 - these are not paths
        return re.escape(shared) + _any_of([word[len(shared) :] for word in words])
    firsts: dict[str, str] = {}  # the characters that the same pattern follows share a branch
    for first, rests in _by_first(words).items():
        rest = _any_of(rests)
        firsts[rest] = firsts.get(rest, "") + re.escape(first)
    branches = "|".join(f"[{first}]{rest}" for rest, first in firsts.items())
    return branches and f"(?:{branches}{'|' if '' in words else ''})"


def _spelling(entry: Any) -> str:
    return str(entry.get("content", "") if isinstance(entry, dict) else entry)
