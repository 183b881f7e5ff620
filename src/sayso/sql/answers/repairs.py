"""From what the model wrote to a query that compiles, and that avoids the mistakes which code can see."""

import re
from collections.abc import Callable

from sayso.sql.answers import dialects
from sayso.sql.answers.columns import add_names, multiply_out
from sayso.sql.answers.contents import Contents
from sayso.sql.answers.joins import count_once, join_by_keys, join_missing, list_once
from sayso.sql.answers.literals import group_spellings, match_spellings, move_value
from sayso.sql.answers.names import Edit, PlainChecker, edited
from sayso.sql.answers.query import Query
from sayso.sql.answers.question import Question
from sayso.sql.parser import COMPOUND
from sayso.sql.verdict import Mode, Verdict

Repair = Callable[[Query, Question], list[Edit]]

_MOST_REPAIRS = 12  # of one kind, in one query
# What a strict database says of groups and types that SQLite would take, and the repairs for that.
_TOO_STRICT = re.compile(
    r"GROUP BY|(?:operator|function .*) does not exist|invalid input syntax|No function matches|Cannot compare|"
    r"Could not (?:choose|convert)"
)
_STRICT_REPAIRS: tuple[Repair, ...] = (
    move_value,
    join_by_keys,
    dialects.group_shown,
    dialects.cast_numbers,
    dialects.cast_dates,
    dialects.cast_to_text,
    dialects.spell_booleans,
)
_SETTLING = ("ORDER", "LIMIT", *COMPOUND)  # the database compiles all that is before one


class Repairer(PlainChecker):
    """Checks drafts: texts that are queries once their missing tables are joined and their types are cast."""

    def __init__(self, contents: Contents, question: Question, mode: Mode) -> None:
        super().__init__(contents.catalog, contents.names, mode)
        self._contents, self._question = contents, question
        self._strict = PlainChecker(contents.catalog, contents.names)  # `lex` and `parse` promise less
        self._is_standard = contents.catalog.dialect.is_standard
        self._compiled: dict[str, Query | None] = {}

    def check(self, text: str, final: bool = False) -> Verdict:
        verdict = first = super().check(draft := text, final)
        if final:
            return Verdict("complete") if self._is_mendable(first) and self.compiled(text) else first
        for _ in range(_MOST_REPAIRS):
            if verdict.status != "rejected" or (masked := self._masked(text, verdict)) is None:
                break
            verdict = super().check(text := masked)
        if verdict.status == "rejected" and self._is_standard and self._is_mendable(first):
            mended = self._with_settled_part_mended(draft)
            return Verdict("partial") if mended and self.check(mended).status != "rejected" else verdict
        return verdict if verdict is first or verdict.status == "rejected" else Verdict("partial")

    def compiled(self, draft: str) -> Query | None:
        if draft not in self._compiled:
            self._compiled[draft] = self._completed(self._contents.names.simplify(draft))
        return self._compiled[draft]

    def fault(self, draft: str) -> str:
        return self._strict.check(draft, final=True).reason

    def corrected(self, query: Query) -> Query:
        """With the repairs that may change what it means."""
        return self._repeat(query, join_by_keys, move_value, multiply_out)

    def finished(self, query: Query) -> Query:
        """With those that make it do what it means."""
        query = self._repeat(query, match_spellings, list_once, count_once, add_names, group_spellings)
        return self._repeat(query, dialects.nulls_last, dialects.widen_floats)

    def edit(self, query: Query, edits: list[Edit]) -> Query | None:
        """None if the database refuses the outcome."""
        return self._completed(edited(query.text, edits))

    def _repeat(self, query: Query, *repairs: Repair) -> Query:
        for repair in repairs:
            for _ in range(_MOST_REPAIRS):
                edits = repair(query, self._question)
                if not edits or not (mended := self.edit(query, edits)):
                    break
                query = mended
        return query

    def _completed(self, text: str) -> Query | None:
        for _ in range(_MOST_REPAIRS):
            verdict = self._strict.check(text, final=True)
            if verdict.status != "complete" and not self._is_mendable(verdict):
                break
            query = Query(text, self._contents)
            if verdict.status == "complete":
                return query
            edits = join_missing(query, self._question)
            for repair in _STRICT_REPAIRS if self._is_too_strict(verdict) else ():
                edits = edits or repair(query, self._question)
            if not (edits := edits or (dialects.round_decimals(query) if "round(" in verdict.reason else [])):
                break
            text = edited(text, edits)
        return None

    def _is_too_strict(self, verdict: Verdict) -> bool:
        return self._is_standard and _TOO_STRICT.search(verdict.reason) is not None

    def _is_mendable(self, verdict: Verdict) -> bool:
        return bool(verdict.tables) or "ambiguous" in verdict.reason.lower() or self._is_too_strict(verdict)

    def _with_settled_part_mended(self, text: str) -> str | None:
        """None if that part cannot be mended, or needs no mending."""
        for token in reversed(self._tokenize(text)):
            growing = token.end == len(text) and any(w.startswith(token.name.upper()) for w in _SETTLING)
            if (growing or token.kind in _SETTLING) and (query := self.compiled(text[: token.start])):
                return None if query.text == text[: token.start] else query.text + text[token.start :]
        return None

    def _masked(self, text: str, verdict: Verdict) -> str | None:
        """`text` with a constant in place of the column at fault, if a join might supply that."""
        tokens, contents = self._tokenize(text), self._contents
        at = next(
            (i for i, token in enumerate(tokens) if token.end > (verdict.position or 0)), len(tokens) - 1
        )
        at += 2 * (at + 2 < len(tokens) and tokens[at + 1].kind == ".")
        if at < 1:
            return None
        name, start = tokens[at], tokens[at - 2 if tokens[at - 1].kind == "." else at].start
        if name.end == len(text):
            owners = {
                t for column, own in contents.owners.items() if column.startswith(name.name) for t in own
            }
        elif verdict.tables or "ambiguous" in verdict.reason.lower():
            owners = set(contents.owners.get(contents.names[name.name], ()))
        else:
            return None
        present = {token.name for token in tokens} & contents.tables.keys()
        if name.end - start < 2 and name.end < len(text):
            return None
        if name.kind == "string" or not (present & owners or contents.paths(present, owners)):
            return None
        return (
            text[:start]
            + ("NULL" if name.end - start > 3 else "''").ljust(name.end - start)
            + text[name.end :]
        )
