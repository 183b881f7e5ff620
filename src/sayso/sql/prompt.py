"""What the model reads before it writes a query. All that is constant for a database comes first."""

import bisect
import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from sayso.checkpoint.tokenizer import CHARACTERS_PER_TOKEN
from sayso.errors import ContextError, SaysoError
from sayso.messages import with_setting
from sayso.runtime.engine import Engine
from sayso.sql.catalog import Catalog
from sayso.sql.definitions import Table
from sayso.sql.lexer import quote_string
from sayso.sql.values import ValueMatch, words
from sayso.sql.verdict import excerpt

_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")


def build_prompt(
    engine: Engine, catalog: Catalog, question: str, notes: str, matches: Sequence[ValueMatch], budget: int
) -> tuple[list[int], list[Table] | None]:
    """At most `budget` tokens and, if the whole schema does not fit in them, the part that they show."""
    tables = [
        replace(table, columns=tuple(column for column in table.columns if not column.hidden))
        for table in catalog.tables
        if not table.internal
    ]
    if not tables:
        raise SaysoError("The database has no table to ask about.", "Check that it is the right file.")
    render = _chat_prompt if engine.runtime.info.causal else _seq2seq_prompt

    def encode(shown: Sequence[Table]) -> list[int] | None:
        visible = {(table.name, column.name) for table in shown for column in table.columns}
        text = render(engine, catalog, shown, question, notes, [m for m in matches if m[:2] in visible])
        tokens = engine.tokenizer.encode_prompt(text) if len(text) <= budget * CHARACTERS_PER_TOKEN else None
        return tokens if tokens and len(tokens) <= budget else None

    def longest_fitting(count: int, part: Callable[[int], list[Table]]) -> list[Table]:
        fitting = bisect.bisect(range(1, count + 1), False, key=lambda n: encode(part(n)) is None)
        return part(fitting) if fitting else []

    if tokens := encode(tables):
        return tokens, None
    asked = set(words(question))
    ranked = _by_relevance(tables, asked, matches)
    shown = longest_fitting(len(ranked), lambda count: ranked[:count])
    if not shown:  # even one table is too wide
        best, matched = ranked[0], {match.column for match in matches}
        columns = sorted(best.columns, key=lambda c: -len(_words(c.name) & asked) - (c.name in matched))
        shown = longest_fitting(len(columns), lambda count: [replace(best, columns=tuple(columns[:count]))])
    if not shown or not (tokens := encode(shown)):
        fix = "Shorten them, or raise {} if the model's context allows."
        raise ContextError(
            f"The question and notes leave no room for a table in a prompt of {max(budget, 0):,} tokens.",
            with_setting(fix, "max_prompt_tokens", "--max-prompt-tokens", "Shorten them."),
        )
    return tokens, shown


def _words(name: str) -> set[str]:
    return set(words(_CAMEL_CASE.sub(" ", name)))


def _by_relevance(tables: list[Table], asked: set[str], matches: Sequence[ValueMatch]) -> list[Table]:
    """By the question's words in their names and values, rare words first; then by the tables that they join."""
    in_columns = {table.name: asked & _words(" ".join(c.name for c in table.columns)) for table in tables}
    in_name = {table.name: asked & _words(table.name) for table in tables}
    table_counts = Counter(word for table in tables for word in in_columns[table.name] | in_name[table.name])
    idf = {word: math.log(1 + len(tables) / count) for word, count in table_counts.items()}
    score = {
        name: sum(idf[w] for w in [*in_columns[name], *in_name[name], *in_name[name]]) for name in in_columns
    }
    for name in {match.table for match in matches}:
        score[name] += math.log(1 + len(tables))
    join_score = dict.fromkeys(score, 0.0)
    for table in tables:
        for other in {key.table for key in table.foreign_keys} & score.keys():
            join_score[table.name] += score[other] / 3
            join_score[other] = max(join_score[other], score[table.name] / 3)
    return sorted(tables, key=lambda table: -score[table.name] - join_score[table.name])


def _chat_prompt(
    engine: Engine,
    catalog: Catalog,
    tables: Sequence[Table],
    question: str,
    notes: str,
    matches: Sequence[ValueMatch],
) -> str:
    shown = {table.name for table in tables}
    parts = ["\n".join(_definition(catalog, table, shown) for table in tables)]
    if notes:
        parts.append(f"Notes: {notes}")
    dialect, quote = catalog.dialect, catalog.dialect.quote
    task = f"Write one {dialect.name} query that answers the question. Use only these tables and columns."
    parts.append(f"{task} {dialect.hint}".strip())
    if matches:
        found = (
            f"{catalog.quote_table(m.table)}.{quote(m.column)} = {quote_string(m.value)}" for m in matches
        )
        parts.append(f"Values in the database: {', '.join(found)}")
    parts.append(f"Question: {question}")
    prompt = engine.chat.render([{"role": "user", "content": "\n\n".join(parts)}])
    return f"{prompt}```sql\n" if engine.chat.present else f"{prompt}\n\n```sql\n"


def _definition(catalog: Catalog, table: Table, shown: set[str]) -> str:
    quote = catalog.dialect.quote

    def listed(names: Sequence[str]) -> str:
        return ", ".join(map(quote, names))

    present = {column.name.lower() for column in table.columns}
    lines = [
        f"{quote(c.name)} {excerpt(c.type)} {c.meaning and f'/* {excerpt(c.meaning)} */'}".rstrip()
        for c in table.columns
    ]
    if table.primary_key and present.issuperset(map(str.lower, table.primary_key)):
        lines.append(f"PRIMARY KEY ({listed(table.primary_key)})")
    for key in table.foreign_keys:
        if key.table in shown and present.issuperset(map(str.lower, key.columns)):
            target = f"({listed(key.references)})" if key.references else ""
            lines.append(
                f"FOREIGN KEY ({listed(key.columns)}) REFERENCES {catalog.quote_table(key.table)}{target}"
            )
    return f"CREATE TABLE {catalog.quote_table(table.name)} ({', '.join(lines)});"


def _seq2seq_prompt(
    engine: Engine,
    catalog: Catalog,
    tables: Sequence[Table],
    question: str,
    notes: str,
    matches: Sequence[ValueMatch],
) -> str:
    """The form that T5 checkpoints for Spider are trained on: `question | database | table : column , ...`."""
    quote = catalog.dialect.quote

    def column(table: Table, name: str) -> str:
        found = " , ".join(m.value for m in matches if m[:2] == (table.name, name))
        return f"{quote(name).lower()} ( {found} )" if found else quote(name).lower()

    listed = (
        f"{catalog.quote_table(t.name).lower()} : {' , '.join(column(t, c.name) for c in t.columns)}"
        for t in tables
    )
    text = " | ".join([f"{question} {notes}".strip(), "database", *listed])
    return engine.chat.render([{"role": "user", "content": text}])
