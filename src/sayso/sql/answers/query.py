"""A finished query in plain names, read as far as repairing and judging it need: what each name stands for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from sayso.sql.answers.contents import Column, Contents
from sayso.sql.lexer import EQUALITY, Token, unquote
from sayso.sql.parser import COMPOUND, JOIN_WORDS
from sayso.sql.syntax_tree import ColumnRef, FromItem, FunctionCall, Select, SelectCore, Use

AGGREGATES = frozenset({"count", "sum", "avg", "total", "min", "max", "group_concat", "string_agg"})
_CLAUSES = frozenset({"SELECT", "FROM", "WHERE", "GROUP", "HAVING", "WINDOW", "ORDER", "LIMIT"})
_ENDS = COMPOUND | {";"}


@dataclass(eq=False)
class Source:
    """A table in a FROM. Ranges hold indexes of tokens."""

    table: str
    name: str  # its alias, or else the table's
    span: range  # from the words that join it, to the end of its ON
    on: range
    inner: bool


@dataclass(eq=False)
class Block:
    """One SELECT with a FROM. It is `simple` if that has only the catalog's tables, joined by ON."""

    core: SelectCore
    outer: Block | None
    clauses: dict[str, range]
    sources: list[Source]
    simple: bool
    compound: bool
    references: list[Reference] = field(default_factory=list)  # its own, without its subqueries'
    calls: list[FunctionCall] = field(default_factory=list)

    @property
    def aggregates(self) -> bool:
        return "GROUP" in self.clauses or any(call.name.name in AGGREGATES for call in self.calls)

    def source_of(self, table: str) -> Source | None:
        found = [source for source in self.sources if source.table == table]
        return found[0] if len(found) == 1 else None


@dataclass(eq=False)
class Reference:
    block: Block
    span: range
    qualifier: str | None
    name: str
    sources: list[Source]  # that have the column: none if it is missing, and several if it is ambiguous
    function: str  # the innermost that it is passed to

    @property
    def column(self) -> Column | None:
        return (self.sources[0].table, self.name) if len(self.sources) == 1 else None

    @property
    def clause(self) -> str:
        return next((kind for kind, span in self.block.clauses.items() if self.span.start in span), "")


class Query:
    def __init__(self, text: str, contents: Contents) -> None:
        self.text, self.contents = text, contents
        self.tokens = [*contents.catalog.dialect.tokenize(text), *[Token(";", ";", len(text), len(text))] * 4]
        self.kinds = [token.kind for token in self.tokens]
        self.blocks: list[Block] = []
        self._at = {token.start: index for index, token in reversed(list(enumerate(self.tokens)))}
        self._ctes: set[str] = set()
        self._top = contents.catalog.dialect.outline(self.tokens)
        self._select(self._top, None)
        self.references = [reference for block in self.blocks for reference in block.references]

    @property
    def main(self) -> Block | None:
        """The block that gives the result, unless several do."""
        return next((b for b in self.blocks if b.core is self._top.cores[0] and not b.compound), None)

    def place(self, span: range) -> tuple[int, int]:
        return self.tokens[span.start].start, self.tokens[span.stop - 1].end

    def text_of(self, span: range) -> str:
        return self.text[slice(*self.place(span))]

    def string(self, index: int) -> str:
        return unquote("'", self.text_of(range(index, index + 1))[1:-1])

    def result_of(self, reference: Reference) -> int | None:
        """Which of its block's result columns is just this reference."""
        tokens = self.tokens[reference.span.start : reference.span.stop]
        return next((n for n, r in enumerate(reference.block.core.results) if r.tokens == tokens), None)

    def compared_strings(self, reference: Reference) -> tuple[range, list[str]] | None:
        """The rest of `column = 'a'` or of `column NOT IN ('a', 'b')`, and its strings."""
        start = at = reference.span.stop
        if "||" in (self.kinds[reference.span.start - 1], self.kinds[at + 2]):
            return None
        if self.kinds[at] in EQUALITY and self.kinds[at + 1] == "string" and self.kinds[at + 2] != "COLLATE":
            return range(start, at + 2), [self.string(at + 1)]
        at += self.kinds[at] == "NOT"
        strings = []
        while self.kinds[start + (self.kinds[start] == "NOT")] == "IN" and self.kinds[at + 2] == "string":
            strings.append(self.string(at := at + 2))
            if self.kinds[at + 1] != ",":
                return (range(start, at + 2), strings) if self.kinds[at + 1] == ")" else None
        return None

    def joined_on(self, block: Block, source: Source) -> tuple[Reference, Reference] | None:
        """If its ON is one equality: its own side, and the other table's."""
        sides = [reference for reference in block.references if reference.span.start in source.on]
        if len(sides) != 2 or not all(side.column for side in sides):
            return None
        whole = len(sides[0].span) + 1 + len(sides[1].span) == len(source.on)
        own, other = sides if sides[0].sources == [source] else sides[::-1]
        linked = own.sources == [source] and other.sources != [source] and other.sources[0] in block.sources
        return (own, other) if whole and linked and self.kinds[sides[0].span.stop] == "=" else None

    def _select(self, select: Select, outer: Block | None) -> None:
        for cte in select.ctes:
            self._ctes.add(cte.name.name)
            self._select(cte.select, outer)
        for core in select.cores:
            if core.from_position is None or not core.closed or not core.results[0].tokens:
                for use in (use for result in core.results for use in result.uses):
                    self._use(use, None, "")
                continue
            block = self._block(core, outer, len(select.cores) > 1)
            uses = [*(use for result in core.results for use in result.uses), *core.row_uses, *core.having]
            for use in [*uses, *core.windows, *core.items, *([] if block.compound else select.order)]:
                self._use(use, block, "")

    def _use(self, use: Use, block: Block | None, function: str) -> None:
        if isinstance(use, Select):
            self._select(use, block)
        elif isinstance(use, FromItem):
            if use.select:
                self._select(use.select, block.outer if block else None)
        elif isinstance(use, FunctionCall):
            if block:
                block.calls.append(use)
            for inner in (*use.arguments, *use.window):
                self._use(inner, block, function if function in AGGREGATES else use.name.name)
        elif block and (reference := self._reference(use, block, function)):
            block.references.append(reference)

    def _reference(self, use: ColumnRef, block: Block, function: str) -> Reference | None:
        """None for a result's alias, and for a column of anything but the catalog's tables."""
        name, qualifier = use.parts[-1].name, use.parts[-2].name if len(use.parts) > 1 else None
        span = range(use.index, use.index + 2 * len(use.parts) - 1)
        reference = Reference(block, span, qualifier, name, [], function)
        aliased = not qualifier and any(r.alias and r.alias.name == name for r in block.core.results)
        if aliased and reference.clause == "ORDER":
            return None
        for level in _outward(block):
            named = [source for source in level.sources if qualifier in (None, source.name)]
            reference.sources = [s for s in named if name == "*" or (s.table, name) in self.contents.columns]
            if reference.sources or (qualifier and named):
                return reference
            if not level.simple or (aliased and reference.clause != "SELECT"):
                return None
        return reference if name in self.contents.owners else None

    def _block(self, core: SelectCore, outer: Block | None, compound: bool) -> Block:
        first = self._at[core.results[0].tokens[0].start]
        marks = [first - 1 - (self.kinds[first - 1] != "SELECT")]
        for index in self.level(first):
            if self.kinds[index] in _CLAUSES and self.kinds[index - 1 : index + 1] != ["DISTINCT", "FROM"]:
                marks.append(index)
        stops = [*marks[1:], index]
        clauses = {self.kinds[a]: range(a, b) for a, b in zip(marks, stops, strict=True)}
        sources = list(self._sources(core.items, clauses["FROM"])) if "FROM" in clauses else []
        simple = len(sources) == len(core.items) and not any(i.natural or i.using for i in core.items)
        self.blocks.append(block := Block(core, outer, clauses, sources, simple, compound))
        return block

    def level(self, start: int) -> Iterator[int]:
        """The tokens outside brackets from `start` on, up to and with the one that ends their block."""
        depth = 0
        for index in range(start, len(self.kinds)):
            depth += (self.kinds[index] == "(") - (self.kinds[index] == ")")
            if depth <= 0 or self.kinds[index] == ";":
                yield index
                if depth < 0 or self.kinds[index] in _ENDS:
                    return

    def _sources(self, items: Sequence[FromItem], clause: range) -> Iterator[Source]:
        level = [index for index in self.level(clause.start) if index in clause]
        joining = JOIN_WORDS | {"JOIN", ","}
        starts = [i for i in level if self.kinds[i] in joining and self.kinds[i - 1] not in joining | {"."}]
        bounds = [clause.start + 1, *starts, clause.stop]
        for item, start, stop in zip(items, bounds, bounds[1:], strict=False):
            if (
                len(item.parts) == 1
                and (table := item.parts[0].name) in self.contents.tables.keys() - self._ctes
            ):
                on = next((i + 1 for i in level if start <= i < stop and self.kinds[i] == "ON"), stop)
                name = (item.alias or item.parts[0]).name
                inner = self.kinds[start] not in ("LEFT", "RIGHT", "FULL")
                yield Source(table, name, range(start, stop), range(on, stop), inner)


def _outward(block: Block | None) -> Iterator[Block]:
    while block is not None:
        yield block
        block = block.outer
