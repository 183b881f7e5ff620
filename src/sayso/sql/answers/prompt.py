"""What the model reads before it writes a query. All that is constant for a database comes first."""

import bisect
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from sayso.checkpoint.tokenizer import CHARACTERS_PER_TOKEN
from sayso.errors import ContextError, SaysoError
from sayso.messages import with_setting
from sayso.runtime.engine import Engine
from sayso.sql.answers.contents import Column, Contents
from sayso.sql.answers.question import Question
from sayso.sql.answers.values import ValueMatch, words
from sayso.sql.definitions import Table
from sayso.sql.dialect import Dialect
from sayso.sql.lexer import quote_string
from sayso.sql.sqlite.dialect import SQLITE
from sayso.sql.verdict import excerpt

_CATEGORIES, _CATEGORY_LENGTH = 4, 20
_PLAIN_TYPES = {"BIGINT": "INTEGER", "DOUBLE": "REAL", "DOUBLE PRECISION": "REAL", "VARCHAR": "TEXT"}


def build_prompt(
    engine: Engine, contents: Contents, question: Question, budget: int
) -> tuple[list[int], list[Table] | None]:
    """At most `budget` tokens and, if the whole schema does not fit in them, the part that they show."""
    tables, matches = list(contents.tables.values()), question.matches
    if not tables:
        raise SaysoError("The database has no table to ask about.", "Check that it is the right file.")
    render = _chat_prompt if engine.runtime.info.causal else _seq2seq_prompt

    def encode(shown: Sequence[Table]) -> list[int] | None:
        visible = {(table.name, column.name) for table in shown for column in table.columns}
        text = render(engine, contents, shown, question, [m for m in matches if m[:2] in visible])
        tokens = engine.tokenizer.encode_prompt(text) if len(text) <= budget * CHARACTERS_PER_TOKEN else None
        return tokens if tokens and len(tokens) <= budget else None

    def longest_fitting(count: int, part: Callable[[int], list[Table]]) -> list[Table]:
        fitting = bisect.bisect(range(1, count + 1), False, key=lambda n: encode(part(n)) is None)
        return part(fitting) if fitting else []

    if tokens := encode(tables):
        return tokens, None
    asked = set(question.words)
    ranked = _by_relevance(tables, asked, matches)
    shown = longest_fitting(len(ranked), lambda count: ranked[:count])
    if not shown:  # even one table is too wide
        best, matched = ranked[0], {match.column for match in matches}
        columns = sorted(
            best.columns, key=lambda c: -len(asked.intersection(words(c.name))) - (c.name in matched)
        )
        shown = longest_fitting(len(columns), lambda count: [replace(best, columns=tuple(columns[:count]))])
    if not shown or not (tokens := encode(shown)):
        fix = "Shorten them, or raise {} if the model's context allows."
        raise ContextError(
            f"The question and notes leave no room for a table in a prompt of {max(budget, 0):,} tokens.",
            with_setting(fix, "max_prompt_tokens", "--max-prompt-tokens", "Shorten them."),
        )
    return tokens, shown


def _by_relevance(tables: list[Table], asked: set[str], matches: Sequence[ValueMatch]) -> list[Table]:
    """By the question's words in their names and values, rare words first; then by the tables that they join."""
    in_columns = {
        table.name: asked.intersection(words(" ".join(c.name for c in table.columns))) for table in tables
    }
    in_name = {table.name: asked.intersection(words(table.name)) for table in tables}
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
    contents: Contents,
    tables: Sequence[Table],
    question: Question,
    matches: Sequence[ValueMatch],
) -> str:
    shown, dialect = {table.name for table in tables}, _dialect_to_write(contents, tables, question)
    parts = ["\n".join(_definition(contents, table, shown) for table in tables)]
    if question.notes:
        parts.append(f"Notes: {question.notes}")
    task = f"Write one {dialect.name} query that answers the question. Use only these tables and columns."
    parts.append(f"{task} {dialect.hint}".strip())
    if matches:
        found = (f"{match.table}.{match.column} = {quote_string(match.value)}" for match in matches)
        parts.append(f"Values in the database: {', '.join(found)}")
    parts.append(f"Question: {question.text}")
    prompt = engine.chat.render([{"role": "user", "content": "\n\n".join(parts)}])
    return f"{prompt}```sql\n" if engine.chat.present else f"{prompt}\n\n```sql\n"


def _dialect_to_write(contents: Contents, tables: Sequence[Table], question: Question) -> Dialect:
    """A small model writes SQLite best, and `Repairer` fits that to the database. Only dates differ too much."""
    columns = ((table.name, column.name) for table in tables for column in table.columns)
    needs_own = question.may_concern_time and any(map(contents.holds_dates, columns))
    return contents.catalog.dialect if needs_own else SQLITE


def _definition(contents: Contents, table: Table, shown: set[str]) -> str:
    present, lines = {column.name for column in table.columns}, []
    plain_types = _PLAIN_TYPES if contents.catalog.dialect.is_standard else {}
    for column in table.columns:
        comment = column.meaning or _categories(contents, (table.name, column.name))
        kind = plain_types.get(column.type) or excerpt(column.type)
        lines.append(f"{column.name} {kind} {comment and f'/* {excerpt(comment, 100)} */'}".rstrip())
    if table.primary_key and present.issuperset(table.primary_key):
        lines.append(f"PRIMARY KEY ({', '.join(table.primary_key)})")
    for key in table.foreign_keys:
        if key.table in shown and present.issuperset(key.columns):
            target = f"({', '.join(key.references)})" if key.references else ""
            lines.append(f"FOREIGN KEY ({', '.join(key.columns)}) REFERENCES {key.table}{target}")
    return f"CREATE TABLE {table.name} ({', '.join(lines)});"


def _categories(contents: Contents, column: Column) -> str:
    """A column's texts, if it has only a few short ones. A question may mean one of them in other words."""
    if len(contents.texts.get(column, ())) > 8 * _CATEGORIES or contents.is_key(column):
        return ""
    groups = contents.spellings(column).values()
    texts = [text for own in groups for text in (own[:1] if contents.are_one(column, own) else own)]
    few = len(texts) <= _CATEGORIES and all(
        len(text) <= _CATEGORY_LENGTH and "*/" not in text for text in texts
    )
    return ", ".join(map(quote_string, texts)) if few else ""


def _seq2seq_prompt(
    engine: Engine,
    contents: Contents,
    tables: Sequence[Table],
    question: Question,
    matches: Sequence[ValueMatch],
) -> str:
    """The form that T5 checkpoints for Spider are trained on: `question | database | table : column , ...`."""

    def column(table: Table, name: str) -> str:
        found = " , ".join(m.value for m in matches if m[:2] == (table.name, name))
        return f"{name} ( {found} )" if found else name

    listed = (f"{t.name} : {' , '.join(column(t, c.name) for c in t.columns)}" for t in tables)
    text = " | ".join([f"{question.text} {question.notes}".strip(), "database", *listed])
    return engine.chat.render([{"role": "user", "content": text}])
