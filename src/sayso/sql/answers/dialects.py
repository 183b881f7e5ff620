"""Repairs for a model that writes much the same SQL whatever the database."""

import re

from sayso.sql.answers.names import Edit
from sayso.sql.answers.query import AGGREGATES, COMPARISONS, Query
from sayso.sql.answers.question import Question

_NUMBER = re.compile(r" *-?\d+(?:\.\d+)? *")


def group_shown(query: Query) -> list[Edit]:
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


def cast_numbers(query: Query) -> list[Edit]:
    """Casts a column of numbers stored as text, where it is added up or compared with a number."""
    for reference in query.references:
        after = query.kinds[reference.span.stop : reference.span.stop + 2]
        compared = after[0] in (*COMPARISONS, "BETWEEN") and after[1] == "number"
        texts = query.contents.texts.get(reference.column or ("", ""))
        wanted = compared or (reference.function in ("sum", "avg") and after[0] == ")")
        if wanted and texts and all(map(_NUMBER.fullmatch, texts)):
            return [
                (*query.place(reference.span), f"CAST({query.text_of(reference.span)} AS DOUBLE PRECISION)")
            ]
    return []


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
