"""What the model reads before it writes a query. All that is constant for a database comes first."""

import bisect
import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from sayso.checkpoint.tokenizer import CHARACTERS_PER_TOKEN
from sayso.errors import ContextError, SaysoError
from sayso.runtime.engine import Engine
from sayso.sql.catalog import Catalog
from sayso.sql.tables import Table
from sayso.sql.tokens import quote
from sayso.sql.values import Match, words
from sayso.sql.verdict import excerpt

_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")


def build_prompt(
    engine: Engine, catalog: Catalog, question: str, notes: str, matches: Sequence[Match], room: int
) -> tuple[list[int], list[Table] | None]:
    """At most `room` tokens and, if the whole schema does not fit in them, the part that they show."""
    tables = [
        replace(table, columns=tuple(column for column in table.columns if not column.hidden))
        for table in catalog.tables
        if not table.internal
    ]
    if not tables:
        raise SaysoError("The database has no table to ask about.", "Check that it is the right file.")
    render = _chat if engine.runtime.info.causal else _serialised

    def encode(shown: Sequence[Table]) -> list[int] | None:
        visible = {(table.name, column.name) for table in shown for column in table.columns}
        text = render(engine, shown, question, notes, [m for m in matches if m[:2] in visible])
        tokens = engine.tokenizer.encode_prompt(text) if len(text) <= room * CHARACTERS_PER_TOKEN else None
        return tokens if tokens and len(tokens) <= room else None

    def most(count: int, part: Callable[[int], list[Table]]) -> list[Table]:
        fitting = bisect.bisect(range(1, count + 1), False, key=lambda n: encode(part(n)) is None)
        return part(fitting) if fitting else []

    if tokens := encode(tables):
        return tokens, None
    asked = set(words(question))
    ranked = _by_relevance(tables, asked, matches)
    shown = most(len(ranked), lambda count: ranked[:count])
    if not shown:  # even one table is too wide
        best, matched = ranked[0], {match.column for match in matches}
        columns = sorted(best.columns, key=lambda c: -len(_words(c.name) & asked) - (c.name in matched))
        shown = most(len(columns), lambda count: [replace(best, columns=tuple(columns[:count]))])
    if not shown or not (tokens := encode(shown)):
        raise ContextError(
            f"The question and notes leave no room for a table in a prompt of {max(room, 0):,} tokens.",
            "Shorten them, or raise max_prompt_tokens if the model's context allows.",
        )
    return tokens, shown


def _words(name: str) -> set[str]:
    return set(words(_HUMP.sub(" ", name)))


def _by_relevance(tables: list[Table], asked: set[str], matches: Sequence[Match]) -> list[Table]:
    """By the question's words in their names and values, rare words first; then by the tables that they join."""
    held = {table.name: asked & _words(" ".join(c.name for c in table.columns)) for table in tables}
    named = {table.name: asked & _words(table.name) for table in tables}
    spread = Counter(word for table in tables for word in held[table.name] | named[table.name])
    weight = {word: math.log(1 + len(tables) / count) for word, count in spread.items()}
    own = {name: sum(weight[w] for w in [*held[name], *named[name], *named[name]]) for name in held}
    for name in {match.table for match in matches}:
        own[name] += math.log(1 + len(tables))
    near = dict.fromkeys(own, 0.0)
    for table in tables:
        for other in {key.table for key in table.foreign_keys} & own.keys():
            near[table.name] += own[other] / 3
            near[other] = max(near[other], own[table.name] / 3)
    return sorted(tables, key=lambda table: -own[table.name] - near[table.name])


def _chat(
    engine: Engine, tables: Sequence[Table], question: str, notes: str, matches: Sequence[Match]
) -> str:
    shown = {table.name for table in tables}
    parts = ["\n".join(_definition(table, shown) for table in tables)]
    if notes:
        parts.append(f"Notes: {notes}")
    parts.append("Write one SQLite query that answers the question. Use only these tables and columns.")
    if matches:
        found = (f"{quote(m.table)}.{quote(m.column)} = {_literal(m.value)}" for m in matches)
        parts.append(f"Values in the database: {', '.join(found)}")
    parts.append(f"Question: {question}")
    prompt = engine.chat.render([{"role": "user", "content": "\n\n".join(parts)}])
    return prompt + "\n\n" * (not engine.chat.present) + "```sql\n"


def _definition(table: Table, shown: set[str]) -> str:
    def listed(names: Sequence[str]) -> str:
        return ", ".join(map(quote, names))

    present = {column.name.lower() for column in table.columns}
    lines = [f"{quote(column.name)} {excerpt(column.type)}".rstrip() for column in table.columns]
    if table.primary_key and present.issuperset(map(str.lower, table.primary_key)):
        lines.append(f"PRIMARY KEY ({listed(table.primary_key)})")
    for key in table.foreign_keys:
        if key.table in shown and present.issuperset(map(str.lower, key.columns)):
            target = f"({listed(key.references)})" if key.references else ""
            lines.append(f"FOREIGN KEY ({listed(key.columns)}) REFERENCES {quote(key.table)}{target}")
    return f"CREATE TABLE {quote(table.name)} ({', '.join(lines)});"


def _literal(value: str) -> str:
    return "'" + value.replace("'", "''") + "'"


def _serialised(
    engine: Engine, tables: Sequence[Table], question: str, notes: str, matches: Sequence[Match]
) -> str:
    """The form that T5 checkpoints for Spider are trained on: `question | database | table : column , ...`."""

    def column(table: Table, name: str) -> str:
        found = " , ".join(m.value for m in matches if m[:2] == (table.name, name))
        return f"{quote(name).lower()} ( {found} )" if found else quote(name).lower()

    listed = (f"{quote(t.name).lower()} : {' , '.join(column(t, c.name) for c in t.columns)}" for t in tables)
    text = " | ".join([f"{question} {notes}".strip(), "database", *listed])
    return engine.chat.render([{"role": "user", "content": text}])
