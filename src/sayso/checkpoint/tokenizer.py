"""Text to tokens and back, in a way that keeps users' text from becoming control tokens.

A *prompt* is a string in which control tokens such as `<|im_end|>` are live. Users' text enters one
through `escape`, which breaks each control token's spelling with a marker that `encode_prompt` removes
again. The tokenizer itself never matches a control token's spelling: live ones are swapped for secret
aliases first. So a prompt is tokenised in one piece, exactly as the checkpoint's authors would.
"""

import os
import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import tokenizers

from sayso.arrays import Ints, ints
from sayso.checkpoint.interface import Checkpoint
from sayso.errors import SaysoError

CHARACTERS_PER_TOKEN = 16
"""More than any ordinary text has, so a text past this many per token of room is hardly worth encoding."""

# Stored prompts hold these, so they never change.
_MARKER = "\U0010fffd"
_BREAK, _LITERAL_MARKER = _MARKER + "0", _MARKER + "1"

_TAG = re.compile(r"<.+>|\[.+\]")  # added tokens such as <think> are control tokens, marked special or not
_NAMED = ("bos_token", "eos_token", "pad_token", "unk_token", "sep_token", "cls_token", "mask_token")


class Tokenizer:
    """A checkpoint's tokenizer. It is safe to share between threads."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._inner = checkpoint.read_tokenizer()
        self._inner.no_truncation()
        self._inner.no_padding()
        settings = checkpoint.tokenizer_config
        if str(settings.get("tokenizer_class")).startswith(("T5Tokenizer", "MT5Tokenizer")):
            # SentencePiece and transformers drop a text's trailing whitespace; T5's tokenizer.json keeps it.
            splits = tokenizers.pre_tokenizers
            self._inner.pre_tokenizer = splits.Sequence([splits.WhitespaceSplit(), splits.Metaspace()])
        self.named: dict[str, str] = {key: _spelling(settings[key]) for key in _NAMED if settings.get(key)}
        """Such as `eos_token`, for chat templates."""
        added = self._inner.get_added_tokens_decoder()
        # Asked to count the added tokens too, the library copies its whole vocabulary.
        self.size: int = max(self._inner.get_vocab_size(with_added_tokens=False), max(added, default=0) + 1)
        self.end_tokens = self._end_tokens(checkpoint)
        """Every token that the checkpoint names as an end of text."""
        self.unknown: int | None = self._inner.token_to_id(self.named.get("unk_token", ""))
        self.before, self.after = self._wrapping()
        """The tokens that it puts around plain text, such as a BOS."""
        self._alias_control_tokens(added)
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
        for token in self._inner.encode_batch_fast([text], add_special_tokens=False)[0].ids:  # frees the GIL
            if token in self._alias_ids:
                tokens.append(self._alias_ids[token])
            elif token in self.control and token != self.unknown:  # a unigram model can spell one by itself
                for character in self.control[token]:
                    tokens += self._inner.encode(character, add_special_tokens=False).ids
            else:
                tokens.append(token)
        return tokens

    def starts(self, text: str) -> list[int]:
        """Where each token of plain text begins, in characters."""
        (encoded,) = self._inner.encode_batch([text], add_special_tokens=False)  # frees the GIL
        return [start for start, _ in encoded.offsets]

    def decode(self, tokens: Sequence[int]) -> str:
        """The text of `tokens`, less those that the checkpoint marks as special."""
        shown = [token for token in tokens if token < self.size and token not in self.special]
        return str(self._inner.decode(shown, skip_special_tokens=False))

    def piece(self, token: int) -> str:
        """A token as the vocabulary spells it."""
        return str(self._inner.id_to_token(token) or "")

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

    def _end_tokens(self, checkpoint: Checkpoint) -> frozenset[int]:
        found = {self._inner.token_to_id(self.named["eos_token"])} if "eos_token" in self.named else set()
        for source in (checkpoint.config, checkpoint.json("generation_config.json")):
            named = source.get("eos_token_id")
            found.update(named if isinstance(named, list) else [named])
        return frozenset(token for token in found if isinstance(token, int) and 0 <= token < self.size)

    def _wrapping(self) -> tuple[list[int], list[int]]:
        wrapped = self._inner.encode("a")
        text = [i for i, added in enumerate(wrapped.special_tokens_mask) if not added]
        return (wrapped.ids[: text[0]], wrapped.ids[text[-1] + 1 :]) if text else ([], [])

    def _alias_control_tokens(self, added: Mapping[int, Any]) -> None:
        self.special = frozenset(token for token, entry in added.items() if entry.special) | self.end_tokens
        control = {
            token: entry
            for token, entry in added.items()
            if len(entry.content) > 1 and (token in self.special or _TAG.fullmatch(entry.content))
        }
        self.control: dict[int, str] = {token: entry.content for token, entry in control.items()}
        secret = secrets.token_hex(8)
        self._anchor = f"\ue000{secret}\ue001"
        self._aliases = {entry.content: f"\ue000{secret}{token}\ue001" for token, entry in control.items()}
        self._inner.add_special_tokens([entry.content for entry in control.values() if not entry.special])
        self._inner.encode_special_tokens = True
        self._inner.add_tokens(
            [tokenizers.AddedToken(self._anchor, normalized=False)]
            + [
                tokenizers.AddedToken(
                    self._aliases[e.content], lstrip=e.lstrip, rstrip=e.rstrip, normalized=False
                )
                for e in control.values()
            ]
        )
        self._alias_ids = {self._inner.token_to_id(self._aliases[e.content]): t for t, e in control.items()}
        rests = {re.escape(first): _any_of(rest) for first, rest in _by_first(self._aliases).items()}
        self._control = re.compile("|".join(first + rest for first, rest in rests.items()) or "(?!)")
        starts = "|".join(f"{first}(?={rest})" for first, rest in rests.items())
        self._control_start = re.compile(starts or "(?!)")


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
