"""Repairs that fit a query's texts to the stored ones. Each returns the edits that mend one fault, or none."""

import re

from sayso.sql.answers.contents import Column, Contents
from sayso.sql.answers.names import Edit
from sayso.sql.answers.query import Query, Reference
from sayso.sql.answers.question import Question
from sayso.sql.answers.spellings import are_words, is_unit, spelling
from sayso.sql.lexer import fold, quote_string

_CATEGORIES = 200  # a column with more texts is more likely searched by an index, which lower() would defeat
_MOST_CASES = 50  # texts that a query may list to merge their spellings


def move_value(query: Query, question: Question) -> list[Edit]:
    """Turns `class_code = 'Yoga'` to the column that has Yoga. `join_missing` then brings in its table."""
    contents = query.contents
    for reference in query.references:
        compared, column = query.compared_strings(reference), reference.column
        if not compared or not column or not reference.block.simple:
            continue
        texts = [spelling(text) for text in compared[1]]
        if any(text in contents.spellings(column) or not re.search(r"[^\W\d]", text) for text in texts):
            continue
        if contents.columns[column].meaning and column not in contents.texts:  # `fit` reads yes as 1
            continue
        # "Shipped to Paris" may rightly find nothing, although some bills go there.
        meant = column[0] not in contents.whole or question.words_in(column[1])
        if (
            meant
            and column not in contents.targets
            and (column in contents.texts or not contents.is_key(column))
        ):
            continue
        holders = [
            (match.table, match.column)
            for match in contents.values.find(texts[0])
            if all(text in contents.spellings((match.table, match.column)) for text in texts)
        ]
        # A column that shares texts with a holder is of the same kind, and just has no such row.
        own = contents.spellings(column).keys()
        if not contents.is_key(column) and any(own & contents.spellings(each).keys() for each in holders):
            continue
        target = contents.origin(column)[0]
        for table, name in sorted(holders, key=lambda holder: (holder[0] != target, holder[0] != column[0])):
            source = reference.block.source_of(table)
            if source or contents.paths([column[0]], [table]):
                return [(*query.place(reference.span), f"{source.name if source else table}.{name}")]
    return []


def match_spellings(query: Query, question: Question) -> list[Edit]:
    """Makes `status = 'delivered'` find Delivered and DELIVERED too."""
    for reference in query.references:
        if (column := reference.column) is None:
            continue
        if column not in query.contents.texts and query.contents.tables[column[0]].kind != "view":
            continue  # a view's texts are not read
        if edits := _equal_spellings(query, reference, column) or _like_spellings(query, reference, column):
            return edits
    return []


def _equal_spellings(query: Query, reference: Reference, column: Column) -> list[Edit]:
    if not (compared := query.compared_strings(reference)):
        return []
    (span, texts), contents = compared, query.contents
    stored = contents.spellings(column)
    negated = query.kinds[span.start] in ("NOT", "!=", "<>")
    name, place = query.text_of(reference.span), query.place(range(reference.span.start, span.stop))
    unread = column[0] not in contents.whole and not contents.is_key(column)
    scans = len(stored) <= _CATEGORIES or any(spelling(text) not in stored for text in texts)
    if unread and scans and all(text.isascii() and are_words([text]) and not is_unit(text) for text in texts):
        known = [own for text in texts for own in (text, *stored.get(spelling(text), ()))]
        return [(*place, _among(_folded(name), [fold(own).strip(" ") for own in known], negated))]
    wanted = []
    for text in texts:
        own = stored.get(spelling(text), [])
        wanted += own if len(own) == 1 or (own and contents.are_one(column, own)) else [text]
    return [] if set(wanted) == set(texts) else [(*place, _among(name, wanted, negated))]


def _like_spellings(query: Query, reference: Reference, column: Column) -> list[Edit]:
    """Only SQLite's LIKE ignores capitals."""
    at = reference.span.stop + (query.kinds[reference.span.stop] == "NOT")
    if query.kinds[at : at + 2] != ["LIKE", "string"] or query.contents.catalog.dialect.name == "SQLite":
        return []
    part = query.string(at + 1).strip("%")
    texts = query.contents.texts.get(column)
    if texts and not any(part.lower() in text.lower() and part not in text for text in texts):
        return []
    return [
        (*query.place(span), f"lower({query.text_of(span)})")
        for span in (reference.span, range(at + 1, at + 2))
    ]


def group_spellings(query: Query, question: Question) -> list[Edit]:
    """Makes one group, or one distinct value, of Delivered and DELIVERED."""
    for reference in query.references:
        block, column = reference.block, reference.column
        before, after = query.kinds[reference.span.start - 1], query.kinds[reference.span.stop]
        if column is None or column not in query.contents.texts or after == "||":
            continue
        counted = before == "DISTINCT" and reference.function == "count" and after == ")"
        grouped = reference.clause == "GROUP" and not reference.function
        merges = "GROUP" in block.clauses or query.kinds[block.clauses["SELECT"].start + 1] == "DISTINCT"
        shown = merges and block is query.main and query.result_of(reference) is not None
        if not (counted or grouped or shown) or not (clashes := _clashes(query.contents, column)):
            continue
        if shown and "GROUP" in block.clauses and not _groups_by(query, reference):
            continue
        passed_on = any(r.column == column and r.clause == "SELECT" for r in block.references)
        if not counted and block is not query.main and passed_on:
            continue  # another part of the query compares it with the stored texts
        same = [
            other
            for other in block.references
            if other.column == column
            and not other.function
            and other.clause in ("SELECT", "GROUP", "HAVING", "ORDER")
        ]
        edits = []
        for other in [reference] if counted else same:
            merged, result = _merged(query.text_of(other.span), clashes), query.result_of(other)
            unnamed = result is not None and block.core.results[result].alias is None
            edits.append((*query.place(other.span), f"{merged} AS {other.name}" if unnamed else merged))
        return edits
    return []


def _groups_by(query: Query, reference: Reference) -> bool:
    """Whether a result column is grouped by its number or its alias."""
    at = query.result_of(reference) or 0
    alias = reference.block.core.results[at].alias
    names = {query.tokens[index].name for index in reference.block.clauses["GROUP"]}
    return str(at + 1) in names or (alias is not None and alias.name in names)


def _clashes(contents: Contents, column: Column) -> list[list[str]]:
    """The texts to merge. Where rows are unread, any of a few categories may have more spellings."""
    every = list(contents.spellings(column).values())
    groups = [own for own in every if len(own) > 1]
    if not groups or not all(contents.are_one(column, own) for own in groups):
        return []
    return every if column[0] not in contents.whole and len(every) <= _MOST_CASES else groups


def _merged(name: str, clashes: list[list[str]]) -> str:
    """Each text in one of its stored spellings, or all in lower case if they are too many to list."""
    cases, is_short = [], len(clashes) <= _MOST_CASES
    for own in clashes:
        keys = [fold(text).strip(" ") for text in own]
        if len(set(keys)) > 1 or not keys[0].isascii():  # SQLite's lower() knows only ASCII
            cases.append((_among(name, own, False), own))
        elif is_short:
            cases.append((_among(_folded(name), keys, False), own))
    listed = "".join(f"WHEN {test} THEN {quote_string(min(own, key=_untidiness))} " for test, own in cases)
    return f"coalesce(CASE {listed}END, {name if is_short else _folded(name)})" if cases else _folded(name)


def _untidiness(text: str) -> tuple[bool, bool, bool, str]:
    return text != " ".join(text.split()), not text.istitle(), text.isupper() and len(text) > 3, text


def _folded(name: str) -> str:
    return f"lower(trim({name}))"


def _among(name: str, texts: list[str], negated: bool) -> str:
    strings = list(map(quote_string, dict.fromkeys(texts)))
    if len(strings) == 1:
        return f"{name} {'!=' if negated else '='} {strings[0]}"
    return f"{name} {'NOT IN' if negated else 'IN'} ({', '.join(strings)})"
