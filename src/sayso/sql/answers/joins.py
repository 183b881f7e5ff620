"""Repairs of a query's joins. A small model knows which columns it wants far better than how to reach them.

Each takes a query and returns the edits that mend one fault, or none.
"""

from collections.abc import Sequence

from sayso.sql.answers.contents import Column, Contents, Link
from sayso.sql.answers.keys import name_columns
from sayso.sql.answers.names import Edit
from sayso.sql.answers.query import Block, Query, Reference, Source
from sayso.sql.answers.question import Question
from sayso.sql.answers.values import name_words, words


def join_missing(query: Query, question: Question) -> list[Edit]:
    """Finds the table of a column that is out of reach or ambiguous, and joins it by foreign keys if need be."""
    for reference in query.references:
        block, owners = reference.block, query.contents.owners.get(reference.name, [])
        if len(reference.sources) == 1 or not owners or not block.simple:
            continue
        if present := [source for source in block.sources if source.table in owners]:
            origins = {query.contents.origin((source.table, reference.name)) for source in present}
            if len(origins) > 1 or len({source.table for source in present}) < len(present):
                return []
            return [(*query.place(reference.span), f"{present[0].name}.{reference.name}")]
        starts = [source.table for source in block.sources if block.source_of(source.table)]
        paths = query.contents.paths(starts, owners)
        if path := _best_path(paths, question, reference.qualifier):
            start = block.source_of(path[0].start)
            end = query.place(block.clauses["FROM"])[1]
            assert start is not None
            # A column that is only shown must not cost the rows that lack it.
            shown = query.result_of(reference) is not None and not any(link.repeats for link in path)
            joins = _joins(path, start.name, path[-1].end, "LEFT JOIN" if shown else "JOIN")
            return [(end, end, f" {joins}"), *_qualified(query, block, path)]
        return []
    return []


def join_by_keys(query: Query, question: Question) -> list[Edit]:
    """Replaces an ON that sets a key against a column that it does not refer to."""
    for block in query.blocks:
        for source in block.sources if block.simple else ():
            sides = query.joined_on(block, source)
            crosses = sides and _crosses_keys(query.contents, _column(sides[0]), _column(sides[1]))
            if not crosses and not is_tautology(query, source):
                continue
            earlier = [s for s in block.sources[: block.sources.index(source)] if block.source_of(s.table)]
            paths = query.contents.paths([s.table for s in earlier], [source.table])
            written = [path for path in paths if sides and path[0].start == sides[1].sources[0].table]
            path = _best_path(written or paths, question, None)
            if not path or any(s.table == link.end for link in path[:-1] for s in block.sources):
                continue
            start = next(s for s in earlier if s.table == path[0].start)
            if len(path) == 1:
                return [(*query.place(source.on), _condition(path[0], start.name, source.name))]
            joins = _joins(path, start.name, source.name, "JOIN" if source.inner else "LEFT JOIN")
            return [(*query.place(source.span), joins), *_qualified(query, block, path[:-1])]
    return []


def idle_sources(query: Query) -> list[tuple[Block, Source]]:
    """The tables of inner joins that nothing but one ON refers to, and whose rows are not counted in groups."""
    found = []
    for block in query.blocks:
        counted = "GROUP" in block.clauses and any(c.name.name == "count" for c in block.calls)
        if counted or not block.simple or len(block.sources) < 2:
            continue
        for source in block.sources:
            joined = block.sources[1] if source is block.sources[0] else source
            uses = [reference for reference in query.references if source in reference.sources]
            sides = query.joined_on(block, joined)
            if sides and len(uses) == 1 and uses[0] in sides and (joined.inner or joined is source):
                found.append((block, source))
    return found


def without(query: Query, block: Block, source: Source) -> list[Edit]:
    """Drops one of the `idle_sources`."""
    if source is not block.sources[0]:
        return [(query.tokens[source.span.start - 1].end, query.place(source.span)[1], "")]
    second = block.sources[1]
    joining = next(index for index in second.span if query.kinds[index] in ("JOIN", ","))
    table = range(joining + 1, second.on.start - 1)
    return [(*query.place(range(source.span.start, second.span.stop)), query.text_of(table))]


def repeats_rows(query: Query, block: Block, source: Source) -> bool:
    """Whether the block's joins can give one of this table's rows more than once."""
    reached, contents = [source], query.contents
    pairs = [sides for other in block.sources if (sides := query.joined_on(block, other))]
    for here in reached:
        for near, far in (*pairs, *(pair[::-1] for pair in pairs)):
            if near.sources == [here] and far.sources[0] not in reached:
                table = contents.tables[far.sources[0].table]
                if _column(far) in contents.targets and table.primary_key != (far.name,):
                    return True
                reached.append(far.sources[0])
    return False


def list_once(query: Query, question: Question) -> list[Edit]:
    """A list of one table's rows has each once, however many rows it was joined to.

    It groups by the key, since DISTINCT would merge two customers of one name.
    """
    block = query.main
    if (
        not block
        or not block.simple
        or block.aggregates
        or "DISTINCT" in query.kinds[:2]
        or question.for_each
    ):
        return []
    shown = [reference for reference in block.references if reference.clause in ("SELECT", "ORDER")]
    sources = {source for reference in shown for source in reference.sources}
    if len(sources) != 1 or any(r.name == "*" for r in shown) or "OVER" in query.kinds:
        return []
    table = query.contents.tables[(source := sources.pop()).table]
    names_rows = {*name_columns(table), *table.primary_key} & {reference.name for reference in shown}
    if not table.primary_key or not names_rows or not repeats_rows(query, block, source):
        return []
    columns = dict.fromkeys([*table.primary_key, *(reference.name for reference in shown)])
    end = query.place(block.clauses.get("WHERE") or block.clauses["FROM"])[1]
    return [(end, end, f" GROUP BY {', '.join(f'{source.name}.{name}' for name in columns)}")]


def count_once(query: Query, question: Question) -> list[Edit]:
    """Asked how many customers, it counts each once, however many orders it was joined to."""
    block = query.main
    if not block or not block.simple or "GROUP" in block.clauses or not question.says("^how many"):
        return []
    # In "how many customer visits", it is not the customers that are counted.
    subject = next((words(word) for word in question.subject[:1] if word.endswith("s")), ("",))[0]
    named = [source for source in block.sources if subject in name_words(source.table)]
    if len(named) != 1:
        return []
    start, key = block.clauses["SELECT"].start + 1, query.contents.tables[named[0].table].primary_key
    counts_rows = [token.name for token in query.tokens[start : start + 4]] == ["count", "(", "*", ")"]
    if counts_rows and len(key) == 1 and repeats_rows(query, block, named[0]):
        return [(*query.place(range(start + 2, start + 3)), f"DISTINCT {named[0].name}.{key[0]}")]
    return []


def _column(reference: Reference) -> Column:
    return reference.sources[0].table, reference.name


def is_tautology(query: Query, source: Source) -> bool:
    """Whether it is joined ON `c.id = c.id`."""
    names = [query.tokens[index].name for index in source.on]
    half = len(names) // 2
    return half > 0 and names == [*names[:half], "=", *names[:half]]


def _crosses_keys(contents: Contents, first: Column, second: Column) -> bool:
    """A column that is no declared key may hold anything, so an ON between two such stays as it is."""
    if contents.origin(first) == contents.origin(second) or first[0] == second[0]:
        return False
    if not contents.spellings(first).keys().isdisjoint(contents.spellings(second)):
        return False
    primary = all(contents.tables[table].primary_key == (name,) for table, name in (first, second))
    return (
        first in contents.targets or second in contents.targets or (primary and first[1] == "id" == second[1])
    )


def _best_path(paths: Sequence[list[Link]], question: Question, qualifier: str | None) -> list[Link] | None:
    """The one that the model's alias or the question points to, or that repeats least. None if that is a tie."""

    def merit(path: list[Link]) -> tuple[bool, int, int]:
        names = [name for link in path for name in (link.end, *link.pairs[0])]
        return (
            bool(qualifier) and path[-1].end[0] == (qualifier or " ")[0],
            len({word for name in names for word in question.words_in(name)}),
            -sum(link.repeats for link in path),
        )

    ranked = sorted(paths, key=merit, reverse=True)
    return ranked[0] if len(ranked) == 1 or (ranked and merit(ranked[0]) > merit(ranked[1])) else None


def _joins(path: Sequence[Link], start: str, end: str, words: str) -> str:
    names = [start, *(link.end for link in path[:-1]), end]
    return " ".join(
        f"{words} {link.end}{'' if far == link.end else f' {far}'} ON {_condition(link, near, far)}"
        for link, near, far in zip(path, names, names[1:], strict=False)
    )


def _condition(link: Link, near: str, far: str) -> str:
    return " AND ".join(f"{near}.{own} = {far}.{other}" for own, other in link.pairs)


def _qualified(query: Query, block: Block, path: Sequence[Link]) -> list[Edit]:
    """Keeps the meaning of the names that the new tables have too, and of `*`."""
    return [
        (*query.place(r.span), ", ".join(f"{source.name}.{r.name}" for source in r.sources))
        for r in block.references
        if not r.qualifier
        and (
            r.name == "*" or (r.column and any((link.end, r.name) in query.contents.columns for link in path))
        )
    ]
