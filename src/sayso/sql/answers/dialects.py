"""Repairs that give a query in SQLite's lenient manner its meaning in a strict database."""

import re

from sayso.sql.answers.names import Edit
from sayso.sql.answers.query import AGGREGATES, Query, Reference
from sayso.sql.answers.question import Question
from sayso.sql.lexer import ARITHMETIC, COMPARISONS, quote_string

_NUMBER = re.compile(r" *-?\d+(?:\.\d+)? *")
_MISSING = frozenset({"null", "none", "nan", "n/a", "na", "-", "?"})
_OF_DATES = frozenset({"extract", "date_part", "date_trunc", "date_diff", "to_char", "strftime", "age"})
_OF_DATES |= {"year", "quarter", "month", "week", "day"}
_OF_TEXTS = frozenset({"substr", "substring", "length", "lower", "upper", "trim"})


def group_shown(query: Query, question: Question) -> list[Edit]:
    """Groups by the columns that are shown beside a grouped key, as a strict database demands."""
    for block in (block for block in query.blocks if "GROUP" in block.clauses):
        bare = [r for r in block.references if r.column and r.function not in AGGREGATES]
        grouped = {r.column for r in bare if r.clause == "GROUP" and r.column}
        keyed = {query.contents.origin(column)[0] for column in grouped if query.contents.is_key(column)}
        for reference in (r for r in bare if r.clause in ("SELECT", "ORDER") and r.column not in grouped):
            if reference.sources[0].table in keyed:
                end = query.place(block.clauses["GROUP"])[1]
                return [(end, end, f", {query.text_of(reference.span)}")]
    return []


def cast_numbers(query: Query, question: Question) -> list[Edit]:
    """Casts a column of numbers stored as text, where it is added up, calculated with or compared with a number."""
    for reference in query.references:
        texts = query.contents.texts.get(reference.column or ("", ""), ())
        missing = [text for text in texts if not _NUMBER.fullmatch(text)]
        are_numbers = len(missing) < len(texts) and _MISSING.issuperset(map(str.lower, missing))
        if are_numbers and _is_used_as_number(query, reference):
            value = query.text_of(reference.span)
            for text in ("", *missing):  # the empty text is never sampled
                value = f"NULLIF({value}, {quote_string(text)})"
            return [(*query.place(reference.span), f"CAST({value} AS DOUBLE PRECISION)")]
    return []


def _is_used_as_number(query: Query, reference: Reference) -> bool:
    operator, other, *inside = query.tokens[reference.span.stop : reference.span.stop + 4]
    if operator.kind in (*COMPARISONS, "BETWEEN"):
        if other.kind == "(" and inside[0].kind == "SELECT":
            return inside[1].name in ("avg", "sum", "count")
        return other.kind == "number"
    calculated = not ARITHMETIC.isdisjoint((operator.kind, query.kinds[reference.span.start - 1]))
    return calculated or (reference.function in ("sum", "avg") and operator.kind == ")")


def cast_dates(query: Query, question: Question) -> list[Edit]:
    """Casts a column of dates stored as text, where a function of dates takes it."""
    for reference in query.references:
        column = reference.column
        is_text = column in query.contents.texts and query.kinds[reference.span.stop] != "AS"
        if column and is_text and reference.function in _OF_DATES and query.contents.holds_dates(column):
            return [(*query.place(reference.span), f"CAST({query.text_of(reference.span)} AS TIMESTAMP)")]
    return []


def cast_to_text(query: Query, question: Question) -> list[Edit]:
    """Casts a date or a number that is treated as text, as in `day LIKE '2024%'`."""
    for reference in query.references:
        after = query.kinds[reference.span.stop : reference.span.stop + 2]
        searched = after[0] == "LIKE" or after == ["NOT", "LIKE"]
        passed = reference.function in _OF_TEXTS and after[0] in (",", ")")
        if (searched or passed) and not re.search("CHAR|TEXT|^$", _type_of(query, reference)):
            return [(*query.place(reference.span), f"CAST({query.text_of(reference.span)} AS TEXT)")]
    return []


def spell_booleans(query: Query, question: Question) -> list[Edit]:
    """PostgreSQL does not take 1 for true."""
    for reference in query.references:
        operator, value = query.tokens[reference.span.stop : reference.span.stop + 2]
        is_bit = operator.kind in COMPARISONS and value.kind == "number" and value.name in ("0", "1")
        if is_bit and _type_of(query, reference) == "BOOLEAN":
            return [(value.start, value.end, "TRUE" if value.name == "1" else "FALSE")]
    return []


def _type_of(query: Query, reference: Reference) -> str:
    column = query.contents.columns.get(reference.column or ("", ""))
    return column.type if column else ""


def widen_floats(query: Query, question: Question) -> list[Edit]:
    """Outside SQLite a REAL has only seven digits, too few for money."""
    if not query.contents.catalog.dialect.is_standard:
        return []
    return [
        (token.start, token.end, "DOUBLE PRECISION")
        for at, token in enumerate(query.tokens)
        if token.kind == "word"
        and token.name in ("real", "float")
        and query.kinds[at + 1] != "("
        and (query.kinds[at - 1] == "::" or (query.kinds[at - 1], query.kinds[at + 1]) == ("AS", ")"))
    ]


def round_decimals(query: Query) -> list[Edit]:
    """PostgreSQL rounds no float to a number of places."""
    for at, token in enumerate(query.tokens):
        if token.name == "round" and query.kinds[at + 1] == "(":
            comma = next((index for index in query.level(at + 2) if query.kinds[index] == ","), None)
            if comma and query.tokens[comma - 2].name != "numeric":
                span = range(at + 2, comma)
                return [(*query.place(span), f"CAST({query.text_of(span)} AS NUMERIC)")]
    return []


def nulls_last(query: Query, question: Question) -> list[Edit]:
    """A missing value is neither the lowest, as in SQLite, nor the highest, as in PostgreSQL."""
    first = {"SQLite": "ASC", "PostgreSQL": "DESC"}.get(query.contents.catalog.dialect.name)
    for block in query.blocks:
        if "LIMIT" not in block.clauses or not (order := block.clauses.get("ORDER")):
            continue
        end = next((index for index in query.level(order.start) if query.kinds[index] == ","), order.stop)
        term = range(order.start + 2, min(end, order.stop))
        names = {query.tokens[index].name for index in term}
        for number, result in enumerate(block.core.results, 1):
            if str(number) in names or (result.alias and result.alias.name in names):
                names |= {token.name for token in result.tokens}
        direction = "DESC" if query.kinds[term.stop - 1] == "DESC" else "ASC"
        if direction == first and names.isdisjoint(("count", "nulls", "random")):
            return [(query.place(term)[1], query.place(term)[1], " NULLS LAST")]
    return []
