"""Repairs of what a query shows. Each returns the edits that mend one fault, or none."""

import re

from sayso.sql.answers.joins import repeats_rows
from sayso.sql.answers.keys import name_columns
from sayso.sql.answers.names import Edit
from sayso.sql.answers.query import Query
from sayso.sql.answers.question import Question, stem
from sayso.sql.answers.values import name_words

_MONEY = ("revenue", "turnover", "income", "spend", "spent", "value", "worth")
_PRICE, _QUANTITY = {"price", "per"}, {"quantity", "qty"}
_PACKING, _STOCK = r"(?:quantity|qty|units?|items?|pieces?)_per|reorder", r"stock|on_hand|inventory|available"


def add_names(query: Query, question: Question) -> list[Edit]:
    """Asked who, or which customer, a query that shows only an id shows the name too.

    A subquery finds it, since a join could lose or repeat rows.
    """
    block, contents = query.main, query.contents
    if not block or not block.simple or question.says("ids?|codes?|keys?|skus?|refs?"):
        return []
    shown = {(r.sources[0].table, r.name) for r in query.references if r.clause == "SELECT" and r.column}
    for reference in block.references:
        result = query.result_of(reference)
        if result is None or reference.column is None:
            continue
        table, key = contents.origin(reference.column)
        own = reference.column == (table, key)
        names = [name for name in name_columns(contents.tables[table]) if name != key]
        asked = question.says("^who|^whom|^whose") or question.words_in(table) or question.words_in(key)
        spelled = (question.share_of(key) == 1 and not key.endswith("_no")) or question.says(
            f"{table}? numbers?"
        )
        if not asked or spelled or not names or (own and contents.tables[table].primary_key != (key,)):
            continue
        if any((table, name) in shown for name in names) or (own and not question.says("who|whom|which")):
            continue
        outer, results = reference.sources[0].name, block.core.results
        if own and not block.aggregates:
            added = [f"{outer}.{name}" if len(block.sources) > 1 else name for name in names]
        else:
            source, inner = (f"{table} named", "named") if table == outer else (table, table)
            used = {token.name for token in query.tokens}
            added = [
                f"(SELECT {name} FROM {source} WHERE {inner}.{key} = {outer}.{reference.name}) "
                f"AS {f'{table}_{name}' if name in used else name}"
                for name in names
            ]
        numbered = any(
            query.kinds[i - 1] in ("BY", ",") for i, kind in enumerate(query.kinds) if kind == "number"
        )
        after = results[-1 if numbered else result]
        end = (after.alias or after.tokens[-1]).end
        return [(end, end, "".join(f", {column}" for column in added))]
    return []


def multiply_out(query: Query, question: Question) -> list[Edit]:
    """Asked for money that no column holds, a sum of prices or of quantities becomes that of their products."""
    contents = query.contents
    known = {word for name in (*contents.tables, *contents.owners) for word in name_words(name)}
    money = [word for word in _MONEY if stem(word) in question.stems and word not in known]
    if not money or question.says("units|quantity|how many"):
        return []
    for reference in query.references:
        around = query.kinds[reference.span.start - 1], query.kinds[reference.span.stop]
        if reference.function != "sum" or not reference.column or around != ("(", ")"):
            continue
        source, own = reference.sources[0], set(name_words(reference.name))
        wanted = _QUANTITY if own & _PRICE else _PRICE if own & _QUANTITY else set()
        block = reference.block
        if wanted is _QUANTITY:  # that of each row which is added up, and not a product's own
            tables = [s.table for s in (source, *block.sources) if not repeats_rows(query, block, s)]
        else:
            parents = (link.end for link in contents.links[source.table] if not link.repeats)
            tables = [source.table, *parents, *(other.table for other in block.sources)]
        unfit = re.compile(_PACKING if set(money) <= {"value", "worth"} else f"{_PACKING}|{_STOCK}")
        for table in tables:
            columns = {c.name: set(name_words(c.name)) for c in contents.tables[table].columns}
            others = [name for name, its in columns.items() if wanted & its and not unfit.search(name)]
            if len(others) == 1 and {"total", "line", "net", "gross"}.isdisjoint(own | columns[others[0]]):
                owner, end = reference.block.source_of(table), query.place(reference.span)[1]
                return [(end, end, f" * {owner.name if owner else table}.{others[0]}")]
    return []
