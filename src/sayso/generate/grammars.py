"""JSON Schemas, regexes, Lark grammars and lists of choices as constraints, through llguidance."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from sayso.arrays import Ints, ints
from sayso.checkpoint.tokenizer import Tokenizer
from sayso.errors import SaysoError, SchemaError
from sayso.generate import json_schema
from sayso.generate.constraint import Mask
from sayso.generate.digits import NumberState
from sayso.generate.json_mask import mask_schema
from sayso.generate.limits import check_lark
from sayso.generate.token_bytes import TokenBytes
from sayso.schema.regexes import compiled_pattern, looks_around, loosened, regex_size

MAX_SOURCE = 4 << 20  # characters
PARSER_LIMITS: dict[str, Any] = {"max_items_in_row": 10_000}  # the default refuses 500 optional properties

_FLAGS = {re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}
# What follows a value belongs to the grammar, since tokens such as `"},` run past the value's end.
_MEMBER = r"""start: " "? @value /[,}\n][,}" \n]{0,8}/?"""


@dataclass
class GrammarConstraint:
    """A constraint that computes a whole mask at each step."""

    grammars: Grammars
    _matcher: LLMatcher
    _number: NumberState | None  # only in JSON
    _is_valid: Callable[[str], bool] | None = None  # of a whole text, if the grammar allows too much
    _written: bytes = b""
    _mask: Mask | None = None
    _eager: bool = False  # it ends as soon as it can

    def allowed(self, tokens: Ints) -> Mask:
        if self._mask is None:
            self._mask = self._compute_mask()
        return self._mask[tokens]

    def advance(self, token: int) -> None:
        if not self._matcher.validate_tokens([token]):  # a refused token would break the matcher for good
            self._check()
            raise SaysoError(f"The constraint does not allow token {token} here.", "Ask `allowed` first.")
        self._matcher.consume_token(token)
        self._check()
        self._mask = None
        if self._is_valid is not None:
            self._written += self.grammars.vocabulary.pieces[token]
        if self._number is not None:
            self._number = self._number.after(self.grammars.vocabulary.pieces[token])

    def fork(self) -> GrammarConstraint:
        return replace(self, _matcher=self._matcher.deep_copy())

    def can_end(self) -> bool:
        if self._is_valid is None or not self._matcher.is_accepting():
            return self._matcher.is_accepting()
        text = self._written.decode(errors="replace")
        return self._is_valid(text.removeprefix(" ") if self.grammars.vocabulary.drops_first_space else text)

    def must_end(self) -> bool:
        return (self._eager or self._matcher.is_stopped()) and self.can_end()

    def forced(self) -> list[int]:
        """llguidance holds back any forced bytes that could merge with what the model writes next."""
        return [] if self._matcher.is_stopped() else self._matcher.compute_ff_tokens()

    def forced_bytes(self) -> bytes:
        """All the bytes that must come next, including those that `forced` holds back."""
        return b"" if self._matcher.is_stopped() else self._matcher.compute_ff_bytes()

    def take(self, data: bytes) -> bool:
        """Append text if it is allowed, and say whether it was. It sets no bound on a number's digits."""
        tokens = self._spelling(data)
        self._mask = None
        if tokens is not None and self._is_valid is not None:
            self._written += data
        return tokens is not None and self._matcher.consume_tokens(tokens)

    def would_take(self, data: bytes) -> bool:
        return self._spelling(data) is not None

    def _spelling(self, data: bytes) -> list[int] | None:
        tokens = self.grammars.spell(data)
        return tokens if tokens and self._matcher.validate_tokens(tokens) == len(tokens) else None

    def _compute_mask(self) -> Mask:
        ordinary = self.grammars.vocabulary.ordinary
        bits = np.unpackbits(np.frombuffer(self._matcher.compute_bitmask(), np.uint8), bitorder="little")
        if "NoExtensionBias" not in self._matcher.get_error():  # that one is a dead end: an empty mask
            self._check()
        mask: Mask = bits[: len(ordinary)].view(np.bool_) & ordinary
        if forced := self._matcher.compute_ff_bytes():  # it skips a forced byte that no token begins with
            mask &= self.grammars.first_bytes == forced[0]
        if self._number is not None and (room := self._number.room) is not None:
            bounded = mask & (self.grammars.leading_digits <= room)
            if bounded.any() or self.can_end():  # unless the schema itself calls for more digits
                return bounded
        return mask

    def _check(self) -> None:
        if self._matcher.is_error():
            raise SchemaError(
                f"The constraint could not be followed: {_cause(self._matcher)}.", "Simplify it."
            )


class Grammars:
    """Compiles constraints for one vocabulary, and keeps the most recent."""

    def __init__(self, vocabulary: TokenBytes, tokenizer: Tokenizer) -> None:
        self.vocabulary = vocabulary
        pieces = vocabulary.pieces
        self.leading_digits = ints([len(piece) - len(piece.lstrip(b"0123456789")) for piece in pieces])
        self.first_bytes = ints([piece[0] if piece else -1 for piece in pieces])
        self._tokens = _Tokens(vocabulary, tokenizer)
        self._tokenizer = LLTokenizer(TokenizerWrapper(self._tokens), slices=LLTokenizer.json_slices())
        self._compiled = functools.lru_cache(maxsize=64)(self._compile)
        self.screen: Callable[[str], None] = lambda grammar: None
        """Sees each grammar before llguidance does, and may refuse it. The server tries it in a child process."""

    def compile(self, schema: Any, regex: Any, grammar: Any, choices: Any) -> GrammarConstraint:
        given = {"json_schema": schema, "regex": regex, "grammar": grammar, "choices": choices}
        kinds = [kind for kind, source in given.items() if source is not None]
        if len(kinds) != 1:
            raise SaysoError(f"Give exactly one of {', '.join(given)}; got {' and '.join(kinds) or 'none'}.")
        kind = kinds[0]
        read = {"json_schema": json_schema.schema_text, "regex": _regex_text, "choices": _choices_text}
        source = read[kind](given[kind]) if kind in read else grammar
        matcher, is_valid = self._compiled(kind, _checked(kind, source)).deep_copy(), None
        if kind == "json_schema" and (output := json_schema.output_schema(source)).needs_check:
            is_valid = lambda text: output.fault(text) is None  # noqa: E731
        elif kind == "regex" and _mask_regex(source) != source:
            is_valid = compiled_pattern(f"^(?:{source})$")
        return GrammarConstraint(self, matcher, NumberState() if kind == "json_schema" else None, is_valid)

    def named(self, schema: Any) -> GrammarConstraint:
        """For JSON that `OutputSchema.finish` is to mend and check."""
        source = _checked("json_schema", json_schema.schema_text(schema))
        return GrammarConstraint(self, self._compiled("named", source).deep_copy(), NumberState())

    def member(self, schema: Any) -> GrammarConstraint:
        """The value that follows a key's colon in a JSON object, and perhaps the punctuation after it."""
        matcher = self._compiled("member", json_schema.schema_text(schema))
        return GrammarConstraint(self, matcher.deep_copy(), NumberState())

    def arguments(self, schema: Any) -> GrammarConstraint:
        """As `member`, for an object. It ends with the token that closes it, which may hold more punctuation."""
        return replace(self.member(schema), _eager=True)

    def spell(self, data: bytes) -> list[int]:
        """Any tokens that make up `data`; none if the vocabulary cannot."""
        tokens = self._tokens.by_longest_match(data)
        return tokens if self.vocabulary.bytes_of(tokens) == data else []

    def _compile(self, kind: str, source: str) -> LLMatcher:
        grammar: dict[str, Any]
        if kind == "member":
            value = {"name": "value", "json_schema": mask_schema(source, names=True)}
            return self._matcher("schema", [{"lark_grammar": _MEMBER}, value])
        if kind in ("json_schema", "named"):
            grammar, kind = {"json_schema": mask_schema(source, names=kind == "named")}, "json_schema"
        else:
            try:
                grammar = {"lark_grammar": _lark(kind, source)}
            except SchemaError as error:
                raise error.within(f"Cannot use this {kind}") from None
        matcher = self._matcher(kind, [grammar])
        if not self.vocabulary.drops_first_space:
            return matcher
        # The text may follow a space that decoding drops. If it can begin with one itself, it must.
        space = self._tokens(b" ")
        optional = "" if space and matcher.validate_tokens(space) else "?"
        return self._matcher(
            kind, [{"lark_grammar": f'start: " "{optional} @text'}, grammar | {"name": "text"}]
        )

    def _matcher(self, kind: str, grammars: list[Any]) -> LLMatcher:
        text = json.dumps({"grammars": grammars})
        self.screen(text)
        matcher = LLMatcher(self._tokenizer, text, log_level=0, limits=LLParserLimits(**PARSER_LIMITS))
        if matcher.is_error():
            if "oneOf" in matcher.get_error().partition("\n")[0] and kind != "grammar":
                raise SchemaError(
                    "The branches of a 'oneOf' may overlap, so no mask can keep a value to just one.",
                    "Use 'anyOf', or give each branch another type, or a required key with its own 'const'.",
                )
            raise SchemaError(f"Cannot use this {kind}: {_cause(matcher)}.", "Correct or remove that part.")
        return matcher


class _Tokens:
    """The vocabulary as llguidance's `TokenizerWrapper` wants it. Its own reader refuses T5's."""

    def __init__(self, vocabulary: TokenBytes, tokenizer: Tokenizer) -> None:
        # Holding the vocabulary would close a cycle through llguidance, which the collector cannot see into.
        self._tokenizer = tokenizer
        ordinary = [*vocabulary.ordinary.tolist(), False]
        # The loop deals with end tokens, so llguidance gets one of its own, past the real vocabulary.
        self.eos_token_id, self.bos_token_id = len(vocabulary), None
        self.special_token_ids = [token for token, plain in enumerate(ordinary) if not plain]
        self.tokens = [
            vocabulary.pieces[t] if plain else b"\xff<[%d]>" % t for t, plain in enumerate(ordinary)
        ]

    @functools.cached_property
    def _by_bytes(self) -> dict[bytes, int]:
        return {piece: token for token, piece in enumerate(self.tokens)}

    def __call__(self, data: bytes) -> list[int]:
        """Forced text as the tokenizer would split it, or else by longest match. It stops short of a
        character that the vocabulary lacks, where the tokenizer would put <unk>."""
        tokens = self._tokenizer.encode_rest(self._tokenizer.escape(data.decode(errors="ignore")))
        whole = b"".join(self.tokens[token] for token in tokens) == data
        return tokens if whole else self.by_longest_match(data)

    def by_longest_match(self, data: bytes) -> list[int]:
        tokens = []
        while size := next((n for n in range(min(len(data), 64), 0, -1) if data[:n] in self._by_bytes), 0):
            tokens.append(self._by_bytes[data[:size]])
            data = data[size:]
        return tokens


def _checked(kind: str, source: object) -> str:
    if not isinstance(source, str):
        raise SchemaError(f"{kind} must be a string, not a {type(source).__name__}.")
    if len(source) > MAX_SOURCE:
        raise SchemaError(f"The {kind} is longer than {MAX_SOURCE:,} characters.", "Shorten it.")
    if half := re.search("[\ud800-\udfff]", source):
        raise SchemaError(f"The {kind} holds {half[0]!r}, which is not a character.")
    return source


def _lark(kind: str, source: str) -> Any:
    if kind == "grammar":
        check_lark(source)
        return source
    if kind == "regex":
        regex_size(source)
        source = _mask_regex(source)
    return json.loads(LLMatcher.grammar_from_regex(source))["grammars"][0]["lark_grammar"]


def _mask_regex(source: str) -> str:
    """Word boundaries are checked on the whole text. Look-arounds are left for llguidance to refuse."""
    return source if looks_around(source) else loosened(source, whole=True)


def _regex_text(regex: Any) -> Any:
    if not isinstance(regex, re.Pattern):
        return regex
    if regex.flags & re.ASCII:
        raise SchemaError("re.ASCII is not supported in a regex.", "Write classes such as [0-9] instead.")
    flags = "".join(letter for flag, letter in _FLAGS.items() if regex.flags & flag)
    return f"(?{flags}){regex.pattern}" if flags else regex.pattern


def _choices_text(choices: Any) -> str:
    listed = isinstance(choices, Iterable) and not isinstance(choices, str | bytes | Mapping)
    values: Sequence[Any] = list(choices) if listed else []
    if not values or not all(isinstance(value, str | int | float | None) for value in values):
        raise SchemaError("choices must be a list of one or more strings or numbers, such as ['yes', 'no'].")
    texts = (value if isinstance(value, str) else json.dumps(value) for value in values)
    spelled = ("".join(c if c.isalnum() else f"\\x{{{ord(c):x}}}" for c in text) for text in texts)
    return "(?:" + "|".join(spelled) + ")"


def _cause(matcher: LLMatcher) -> str:
    """llguidance's message on one line, less its excerpts and its dump of the parser."""
    lines = matcher.get_error().partition("<state>")[0].splitlines()
    return " ".join(line for line in lines if line and not line.startswith(" "))[:400].rstrip(".")
