"""The checker as a constraint on generation."""

import codecs
import copy
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from sayso.arrays import Ints
from sayso.errors import SaysoError
from sayso.generate.constraint import Revision
from sayso.generate.vocabulary import Vocabulary
from sayso.sql.backtracking import backtrack_points
from sayso.sql.checker import Checker
from sayso.sql.database import load_catalog
from sayso.sql.interface import CatalogSource
from sayso.sql.lexer import Lexer, Token
from sayso.sql.settings import check_choice, check_limit
from sayso.sql.verdict import Mode, Verdict

Schedule = Literal["incremental", "finalizing"]

# A database bounds none of these, so a model with no valid continuation would extend one until max_tokens.
_MAX_SPACE, _MAX_NAME, _MAX_STRING = 40, 64, 256
_FENCE = "```"
_PARTIAL = Verdict("partial")
_NO_CHARACTER = "these bytes are no character that can stand here"


@dataclass(frozen=True)
class Rejection:
    """The model wanted `token` after `text`. The fault is at `position` in the two joined."""

    text: str
    token: str  # empty for the end token
    position: int
    reason: str


class QueryConstraint:
    """Lets a model write only one read-only query that `Checker(database, mode, strict=True)` accepts.

    `incremental` checks every token, and `finalizing` only the end. It keeps to the schema as it is now.
    A text ends only on a complete query: with the end token, a semicolon, or a closing code fence, which is left out.
    Since any token may be taken back, a stream yields the query whole. transformers cannot take tokens back, so with
    a logits processor, use beams, and check that each output ended.

    `on_reject` is called whenever the model's top token is refused.
    """

    def __init__(
        self,
        database: CatalogSource,
        vocabulary: Vocabulary,
        mode: Mode = "guards",
        schedule: Schedule = "incremental",
        max_tokens_to_check: int = 4,
        *,
        on_reject: Callable[[Rejection], None] | None = None,
    ) -> None:
        if not isinstance(vocabulary, Vocabulary):
            raise SaysoError(
                "A SQL constraint needs a vocabulary.",
                "Give `model.vocabulary`, or `sayso.Vocabulary.of(tokenizer)`.",
            )
        check_settings(mode, schedule, max_tokens_to_check)
        catalog = self._catalog = load_catalog(database)
        self.max_tokens_to_check = max_tokens_to_check
        self._checker, self._tokenize = Checker(catalog, mode, strict=True), Lexer(catalog.dialect.tokenize)
        self._vocabulary, self._schedule, self._on_reject = vocabulary, schedule, on_reject
        names = [name for t in catalog.tables for name in (t.name, *(c.name for c in t.columns))]
        self._longest_name = max([_MAX_NAME, *(len(name) + name.count('"') + 2 for name in names)])
        self._letters = {letter for name in names if not name.isascii() for letter in name}
        self._text, self._partial = "", b""  # whole characters, and the start of the next
        self._starts: tuple[int, ...] = ()  # where each token so far begins in the text

    def checked_by(self, checker: Checker) -> Self:
        """The same constraint, with another judge of the text."""
        other = self.fork()
        other._checker = checker
        return other

    def allowed(self, tokens: Ints) -> list[bool]:
        return [self._verdict(int(token)).status != "rejected" for token in tokens]

    def advance(self, token: int) -> None:
        self._starts += (len(self._text),)
        self._text, self._partial = self._with_token(token)

    def fork(self) -> Self:
        return copy.copy(self)

    def can_end(self) -> bool:
        return self._final_verdict().status == "complete"

    def must_end(self) -> bool:
        return self._terminator(self._text) is not None

    def trim(self, text: str) -> str:
        """`text` without a closing code fence."""
        terminator = self._terminator(text)
        return text if terminator is None or terminator.kind == ";" else text[: terminator.start].rstrip()

    def revisions(self, token: int) -> Sequence[Revision]:
        ends = token in self._vocabulary.end_tokens or not self._vocabulary.bytes_of([token])
        verdict = self._final_verdict() if ends else self._verdict(token)
        if verdict.position is None:
            return []
        piece = (self._partial + self._vocabulary.bytes_of([token])).decode(errors="replace")
        if self._on_reject is not None:
            self._on_reject(Rejection(self._text, piece, verdict.position, verdict.reason))
        starts = (*self._starts, len(self._text))
        return backtrack_points(self._text + piece, starts, verdict, self._catalog)

    def _with_token(self, token: int) -> tuple[str, bytes]:
        data = self._partial + self._vocabulary.bytes_of([token])
        new, used = codecs.utf_8_decode(data, "strict", False)
        return self._text + new, data[used:]

    def _verdict(self, token: int) -> Verdict:
        if self.must_end():
            return Verdict("rejected", "the query has ended", len(self._text))
        try:
            text, partial = self._with_token(token)
        except UnicodeDecodeError:
            return Verdict("rejected", _NO_CHARACTER, len(self._text))
        if not partial:
            return self._check(text)
        # The unfinished character is viable if an arbitrary one with these bytes is, or one from a known name.
        known = (letter for letter in self._letters.union(text) if letter.encode().startswith(partial))
        if any(
            self._check(text + letter).status != "rejected" for letter in (*_any_character(partial), *known)
        ):
            return _PARTIAL
        return Verdict("rejected", _NO_CHARACTER, len(text))

    def _final_verdict(self) -> Verdict:
        if self._partial:
            return Verdict("rejected", "the last character is unfinished", len(self._text))
        return self._checker.check(self.trim(self._text), final=True)

    def _terminator(self, text: str) -> Token | None:
        """The semicolon or code fence that ends the query."""
        if ";" not in text and _FENCE not in text:
            return None
        tokens = self._tokenize(text)
        return next((t for t in tokens if t.kind == ";" or text.startswith(_FENCE, t.start)), None)

    def _check(self, text: str) -> Verdict:
        if terminator := self._terminator(text):
            after = text[terminator.start + (1 if terminator.kind == ";" else len(_FENCE)) :]
            if after.strip(" \t\r\n"):
                return Verdict("rejected", "the query has ended", len(text) - len(after))
            return self._unbounded_token(text[: terminator.start]) or self._checker.check(
                text[: terminator.start], final=True
            )
        if verdict := self._unbounded_token(text):
            return verdict
        verdict = self._checker.check(text) if self._schedule == "incremental" else _PARTIAL
        if verdict.status == "rejected" and (fence := re.search(r"(?<=\s)``?\Z", text)):
            query = self._checker.check(text[: fence.start()], final=True)
            return _PARTIAL if query.status == "complete" else verdict
        return verdict

    def _unbounded_token(self, text: str) -> Verdict | None:
        """A comment, or a space or token that is too long, among what the newest token touched."""
        end = len(text)
        for token in [*reversed(self._tokenize(text)), Token("", "", 0, 0)]:
            gap = text[token.end : end]
            if gap.strip(" \t\r\n"):
                return Verdict("rejected", "a written query has no comments", end - len(gap.lstrip()))
            if len(gap) > _MAX_SPACE:
                return Verdict("rejected", f"over {_MAX_SPACE} spaces in a row", token.end)
            limit = _MAX_STRING if text.startswith("'", token.start) else self._longest_name
            if token.end - token.start > limit:
                return Verdict("rejected", f"a name or value of over {limit} characters", token.start)
            if (end := token.start) < len(self._text) - 1:
                break
        return None


def check_settings(mode: Mode, schedule: Schedule, max_tokens_to_check: int) -> None:
    check_choice("mode", mode, Mode)
    check_choice("schedule", schedule, Schedule)
    check_limit("max_tokens_to_check", max_tokens_to_check, int, 1, 1024)


def _any_character(partial: bytes) -> str:
    """Some character that begins with these bytes, if there is one."""
    for filler in (b"\x80\x80\x80", b"\xa0\x80\x80"):
        if (letter := (partial + filler).decode(errors="replace")[0]) != "\ufffd":
            return letter
    return ""
