"""Signs that a query is not what was asked for. Each is counted, and `choice` weighs the counts."""

import calendar
import re
from collections.abc import Iterator

from sayso.sql.answers.joins import idle_sources, is_tautology, repeats_rows
from sayso.sql.answers.keys import name_columns
from sayso.sql.answers.query import AGGREGATES, Query
from sayso.sql.answers.question import Question, stem
from sayso.sql.answers.spellings import spelling
from sayso.sql.answers.values import name_words, words
from sayso.sql.execute import QueryResult

_NUMBERS = {
    "two": 2,
    "three": 3,
    "four": 4,
    "five": 5,
    "six": 6,
    "seven": 7,
    "eight": 8,
    "nine": 9,
    "ten": 10,
}
_DATES = set(words(" ".join([*calendar.month_name, *calendar.month_abbr, *calendar.day_name])))
_NEGATION = r"not|no|never|without|except|neither|none|other than|excluding|\w+n[’']t"
_SUPERLATIVE = (
    r"(?<!at )(?:most|least|\w{2,}est)|worst|top|first(?! name| and)|last(?! name)|max\w*|min(?:imum)?"
)
_COUNT = r"how many|(?<!phone )numbers? of|count"


def query_signs(query: Query, question: Question) -> Iterator[str]:
    yield from _name_signs(query, question)
    yield from _value_signs(query, question)
    yield from _join_signs(query, question)
    yield from _cue_signs(query, question)


def result_signs(result: QueryResult) -> Iterator[str]:
    if not result.cut and all(value in (None, 0) for row in result.rows for value in row):
        yield "finds nothing"
    elif len(set(result.rows)) < len(result.rows):
        yield "repeats rows"


def _name_signs(query: Query, question: Question) -> Iterator[str]:
    contents = query.contents
    joining = {index for block in query.blocks for source in block.sources for index in source.on}
    used = [r for r in query.references if r.column and r.span.start not in joining]
    tables = {source.table for block in query.blocks for source in block.sources}
    names = {reference.name for reference in used} | tables
    if any(reference.name == "*" for reference in used):
        names |= {column.name for table in tables for column in contents.tables[table].columns}
        yield "shows every column"
    covered = {word for name in names for word in question.words_in(name)}
    covered |= {stem(word) for match in question.matches for word in words(match.value)}
    yield from ("leaves out a table" for _ in set().union(*map(question.words_in, contents.tables)) - covered)
    named = (question.words_in(name) for name in contents.owners if question.share_of(name) >= 0.5)
    yield from ("leaves out a column" for _ in set().union(*named) - covered)
    yield from ("uses an unasked table" for table in tables if not question.words_in(table))
    valued = {match[:2] for match in question.matches}
    shown = {
        reference.column for reference in used if reference.clause == "SELECT" and not reference.block.outer
    }
    for column in {reference.column for reference in used if reference.function != "count"}:
        table, name = column or ("", "")
        if name == "*" or question.words_in(name) - question.words_in(table) or question.share_of(name) == 1:
            continue
        if column in shown and name not in name_columns(contents.tables[table]):
            yield "shows an unasked key" if contents.is_key((table, name)) else "shows an unasked column"
        elif column not in shown and column not in valued and not contents.is_key((table, name)):
            yield "uses an unasked column"
    if not question.mentions([*contents.tables, *contents.owners]):
        yield "has nothing to go by"
    if not used and not tables:
        yield "reads no table"


def _value_signs(query: Query, question: Question) -> Iterator[str]:
    contents = query.contents
    strings = {words(query.string(at)) for at, kind in enumerate(query.kinds) if kind == "string"}
    written = {word for string in strings for word in string}
    names = {word for name in (*contents.tables, *contents.owners) for word in name_words(name)}
    for phrase in {words(match.value) for match in question.matches}:
        if not written.issuperset(phrase) and not names.issuperset(phrase):
            yield "leaves out a value"
    matched = {word for match in question.matches for word in words(match.value)}
    proper = set(words(" ".join(re.findall(r"(?<=[a-z,] )[A-Z][a-z]{2,}", question.text))))
    if proper - written - names - matched - _DATES and not question.text.istitle():
        yield "leaves out a value"
    equal: set[tuple[object, ...]] = set()
    for reference in query.references:
        compared, column = query.compared_strings(reference), reference.column
        if not compared or not column:
            continue
        for text in compared[1]:
            # A typed column's literals are respelled later.
            typed = contents.columns[column].meaning and column not in contents.texts
            if column[0] in contents.whole and not typed and spelling(text) not in contents.spellings(column):
                asked_for = set(words(text)) <= set(question.words) and not text.isdigit()
                absent = asked_for and column in contents.texts and not contents.values.find(text)
                yield "seeks what is nowhere" if absent else "seeks in the wrong place"
            if not set(words(text)) <= {*question.words, *words(question.notes)}:
                yield "seeks an unasked text"
        if query.kinds[compared[0].start] == "=" and "OR" not in query.kinds and reference.clause == "WHERE":
            if (key := (reference.block, reference.sources[0], column)) in equal:
                yield "contradicts itself"
            equal.add(key)
    asked = set(re.findall(r"\d+(?:\.\d+)?", re.sub(r"(?<=\d),(?=\d{3})", "", question.text)))
    asked |= {str(number) for word, number in _NUMBERS.items() if word in question.words}
    numbers = {token.name for token in query.tokens if token.kind == "number"}
    yield from ("leaves out a number" for _ in asked - numbers - written)
    yield from (
        "uses an unasked number"
        for _ in numbers - asked - {*words(question.notes), "0", "1", "2", "100", "100.0", "1.0"}
    )


def _join_signs(query: Query, question: Question) -> Iterator[str]:
    contents = query.contents
    yield from ("joins in vain" for _, source in idle_sources(query) if not question.words_in(source.table))
    for block in query.blocks:
        for source in block.sources[1:]:
            yield "joins"
            sides = [side.column for side in query.joined_on(block, source) or () if side.column]
            if len({contents.origin(side) for side in sides}) > 1 or is_tautology(query, source):
                yield "joins off the keys"
        summed = [
            r.sources[0] for r in block.references if r.column and r.function in ("sum", "avg", "total")
        ]
        if summed and all(repeats_rows(query, block, source) for source in summed):
            yield "adds up repeated rows"
    for reference in query.references:
        if reference.column and reference.name != "*" and reference.function in ("sum", "avg"):
            alone = query.kinds[reference.span.start - 1] == "(" and query.kinds[reference.span.stop] == ")"
            if alone and contents.is_key(reference.column):
                yield "adds up a key"


def _cue_signs(query: Query, question: Question) -> Iterator[str]:
    kinds = set(query.kinds)
    calls = {call.name.name for block in query.blocks for call in block.calls}
    results = [result for block in query.blocks if not block.outer for result in block.core.results]
    shown = {token.name for result in results for token in result.tokens} & AGGREGATES
    bare = any(
        r.clause == "SELECT" and r.function not in AGGREGATES for r in query.references if not r.block.outer
    )
    negates = bool(kinds & {"NOT", "EXCEPT", "!=", "<>", "NULL", "0"})
    ranks = bool(calls & {"min", "max"}) or "LIMIT" in kinds
    in_value = any(re.match(rf"(?i)(?:{_NEGATION})\W", match.value) for match in question.matches)  # No Show
    if question.says(_NEGATION) != negates and not in_value:
        yield "negates unasked" if negates else "does not negate"
    if question.says(_SUPERLATIVE) != ranks:
        yield "ranks unasked" if ranks else "does not rank"
    if question.says("average|mean|avg") != ("avg" in calls):
        yield "mistakes an average"
    if question.says(f"^(?:{_COUNT})|how many|count") and not shown & {"count", "sum"}:
        yield "does not count"
    if "count" in shown and not question.says(_COUNT):
        yield "counts unasked"
    if question.says("total|sum|how much|altogether") and not shown & {"count", "sum"}:
        yield "does not add up"
    if shown and "GROUP" not in kinds:
        if question.for_each:
            yield "does not group"
        if bare:
            yield "mixes rows with a total"
        elif question.says("^who|^which"):
            yield "gives only a total"
    if question.says("^how many") and bare and not question.says("each|every|per|by"):
        yield "counts in groups"
    if "ORDER" in kinds and not ranks and not question.wants_order:
        yield "sorts unasked"
    if question.says("different|distinct|unique") and not kinds & {"DISTINCT", "GROUP"}:
        yield "is not distinct"
    if "DISTINCT" in kinds and not question.says("different|distinct|unique"):
        yield "is distinct unasked"
    if kinds & {"WHERE", "HAVING"}:
        yield "filters"
