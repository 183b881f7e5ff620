"""The tokenizers library, whose 0.x and 1.x have different interfaces. Nothing else depends on its version."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import tokenizers

_COMPILES = hasattr(tokenizers, "CompiledTokenizer")  # from 1.0 on, one object is edited and another encodes


def added_tokens(editable: tokenizers.Tokenizer) -> dict[int, tokenizers.AddedToken]:
    if not _COMPILES:
        return dict(editable.get_added_tokens_decoder())
    # Only a compiled one lists them, and compiling twice takes far longer than this.
    listed, _ = json.JSONDecoder().raw_decode(editable.to_str().partition('"added_tokens":')[2])
    return {entry.pop("id"): tokenizers.AddedToken(entry.pop("content"), **entry) for entry in listed}


class Codec:
    """A tokenizer that is edited no more. It never pads or truncates, and a special token's spelling is text."""

    def __init__(self, editable: tokenizers.Tokenizer) -> None:
        if _COMPILES:
            editable.truncation = editable.padding = None
            self._inner = editable.compile()
        else:
            editable.no_truncation()
            editable.no_padding()
            editable.encode_special_tokens = True
            self._inner = editable
        self.token_to_id: Callable[[str], int | None] = self._inner.token_to_id
        self.id_to_token: Callable[[int], str | None] = self._inner.id_to_token
        # Asked to count the added tokens too, the library copies its whole vocabulary.
        self.size_without_added: int = self._inner.get_vocab_size(with_added_tokens=False)

    def encode(self, text: str, *, wrapped: bool = False) -> list[int]:
        """`wrapped` adds the tokens that go around a text, such as a BOS. It frees the GIL."""
        encoded: Any
        if _COMPILES:
            encoded = self._inner.encode(text, add_special_tokens=wrapped, encode_special_tokens=True)
        else:
            (encoded,) = self._inner.encode_batch_fast([text], add_special_tokens=wrapped)
        return list(encoded.ids)

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._inner.decode(tokens, skip_special_tokens=False))
