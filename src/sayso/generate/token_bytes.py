"""Each token's bytes: what streaming and constraints need to know about a tokenizer."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from sayso.checkpoint.tokenizer import Tokenizer

_BYTE = re.compile(r"<0x([0-9A-F]{2})>")


class TokenBytes:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self.end_tokens: frozenset[int] = tokenizer.end_tokens
        """Every token that ends a text."""
        self.pieces: Sequence[bytes] = _pieces(tokenizer)
        """Each token's bytes, by id. A special token has none, and a token may hold part of a character."""
        first = tokenizer.encode(" a")
        self.drops_first_space: bool = self.bytes_of(first) != tokenizer.decode(first).encode()
        """Whether one space at the very start is no part of the text, as with SentencePiece."""

    def __len__(self) -> int:
        return len(self.pieces)

    def decode(self, tokens: Sequence[int]) -> str:
        """The text of an output that begins with `tokens`."""
        text = self.bytes_of(tokens).decode(errors="replace")
        return text.removeprefix(" ") if self.drops_first_space else text

    @cached_property
    def ordinary(self) -> NDArray[np.bool_]:
        """The tokens that a constraint is asked about: those that are plain text."""
        ordinary = np.array([bool(piece) for piece in self.pieces])
        ordinary[list(self._tokenizer.control)] = False
        return ordinary

    @cached_property
    def basic(self) -> NDArray[np.int64]:
        """The end tokens, and those of one byte."""
        single = [token for token, piece in enumerate(self.pieces) if len(piece) == 1]
        return np.array([*self.end_tokens, *single], np.int64)

    def bytes_of(self, tokens: Sequence[int]) -> bytes:
        return b"".join(self.pieces[token] for token in tokens if token < len(self.pieces))


def _pieces(tokenizer: Tokenizer) -> list[bytes]:
    # Byte-level BPE spells each unprintable byte as the next free character from U+0100 on.
    unprintable = [byte for byte in range(256) if byte <= 32 or 127 <= byte <= 160 or byte == 173]
    to_latin1 = {256 + index: byte for index, byte in enumerate(unprintable)}
    before = tokenizer.encode("a")
    skip = len(tokenizer.decode(before))

    def piece(token: int) -> bytes:
        spelling = tokenizer.piece(token)
        if token in tokenizer.special:
            return b""
        if tokenizer.byte_level:
            latin1 = spelling.translate(to_latin1)
            if max(latin1, default="") <= "\xff":
                return latin1.encode("latin-1")
        elif fallback := _BYTE.fullmatch(spelling):
            return bytes.fromhex(fallback[1])
        return tokenizer.decode([*before, token])[skip:].encode()

    return [piece(token) for token in range(tokenizer.size)]
