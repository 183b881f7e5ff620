"""What DuckDB and PostgreSQL write differently from SQLite.

Their grammars are large. At syntax that it does not know, the parser stops with every scope still open, so that
nothing is rejected on a guess.
"""

from collections.abc import Iterator

from sayso.sql.lexer import NAMES, Token
from sayso.sql.parser import COMPOUND, INFIX, EndOfOutline, Parser
from sayso.sql.syntax_tree import ColumnRef, FromItem, FunctionCall, Select, SelectCore, Use

CONSTANTS = frozenset(
    "current_catalog current_date current_role current_schema current_time current_timestamp current_user "  # noqa: SIM905
    "false localtime localtimestamp session_user system_user true user".split()
)
# They look like functions, and no database lists them all as such.
SPECIAL_FORMS = frozenset(
    "array coalesce columns cube extract greatest grouping grouping_id if ifnull interval least normalize nullif "  # noqa: SIM905
    "overlay position rollup row substring trim try try_cast unlist unnest".split()
)
_EXPANDING = frozenset({"columns", "unlist", "unnest"})  # one of these may become many columns
# Their arguments have names, or are no expressions.
_OPAQUE = _EXPANDING | {
    "make_interval",
    "normalize",
    "struct_insert",
    "struct_pack",
    "struct_update",
    "union_value",
}
_UNITS = frozenset(
    f"{unit}{plural}"
    for unit in "year quarter month week day hour minute second millisecond microsecond decade".split()  # noqa: SIM905
    for plural in ("", "s")
)
_IN_TYPES = frozenset({"precision", "varying", "with", "without", "time", "zone"})
_AFTER_FROM = COMPOUND | {
    "SELECT",
    "WHERE",
    "GROUP",
    "HAVING",
    "WINDOW",
    "ORDER",
    "LIMIT",
    "OFFSET",
    ")",
    ";",
}
_WRITES = frozenset({"insert", "update", "delete", "merge"})
_OPERATOR_MARKS = frozenset("+-*/<>=~!@#%^&|?")


class StandardParser(Parser):
    def __init__(self, tokens: list[Token], reserved: frozenset[str]) -> None:
        super().__init__(tokens)
        self.reserved = reserved

    def word(self, ahead: int = 0) -> str:
        """The token if it is an unquoted word, keyword or not."""
        kind = self.peek(ahead)
        return self.tokens[self.index + ahead].name if kind == "word" or kind.isupper() else ""

    def accept_word(self, *words: str) -> bool:
        self.index += (found := self.word() in words)
        return found

    def is_name(self) -> bool:
        return self.peek() in NAMES and self.word() not in self.reserved

    def comma_list(self) -> Iterator[None]:
        yield
        while self.accept(",") and self.peek() not in ("FROM", *_AFTER_FROM):  # DuckDB allows one at the end
            yield

    def select(self, select: Select) -> None:
        super().select(select)
        if self.word() in ("offset", "fetch", "row", "rows"):
            while self.peek() not in (")", ";", "FOR"):
                if self.take().kind == "(":
                    self.skip_to_bracket()
        if self.peek() == "FOR":
            raise self.refuse("only a read-only query is allowed, so it cannot lock rows")

    def core(self, select: Select) -> None:
        if self.word() in _WRITES:
            raise self.refuse("only a read-only query is allowed")
        if self.peek() == "VALUES":
            return super().core(select)
        select.cores.append(core := SelectCore())
        if self.accept("("):  # it stays open, so an ORDER BY may name anything
            core.items.append(FromItem(select=(inner := Select())))
            return self.subquery(inner)
        if self.accept("SELECT"):
            self.results(core)
        elif self.peek() != "FROM":
            raise EndOfOutline
        if self.peek() == "INTO":
            raise self.refuse("only a read-only query is allowed")
        if self.peek() == "FROM":
            core.from_position = self.take().start
            self.from_items(core.items)
        if self.peek() not in _AFTER_FROM and self.word() not in ("qualify", "fetch", "for"):
            raise EndOfOutline
        core.closed = True
        if self.accept("SELECT"):  # in DuckDB it may come second
            self.results(core)
        self.filters(core)
        if self.accept_word("qualify"):
            self.expression(core.having)
        return None

    def results(self, core: SelectCore) -> None:
        if self.accept("DISTINCT", "ALL") and self.accept("ON"):
            self.expect("(")
            self.skip_to_bracket()
        if self.peek() == "FROM":
            return
        start = self.index
        super().results(core)
        core.opaque = any(token.name in _EXPANDING for token in self.tokens[start : self.index])

    def alias(self) -> Token | None:
        return self.take() if self.accept("AS") or self.is_name() else None

    def from_item(self, item: FromItem) -> None:
        self.accept_word("lateral", "only")
        if self.word() in self.reserved or self.word() == "rows":
            raise EndOfOutline
        if self.peek() == "(" and self.peek(1) == "FROM":
            self.index += 1
            item.select = Select()
            self.subquery(item.select)
        else:
            self.source(item)
        if self.accept("WITH"):  # ORDINALITY
            self.take()
        item.alias = self.alias()
        if item.alias and self.accept("("):
            item.renames = True
            self.skip_to_bracket()
        item.named = True

    def table(self, item: FromItem, arguments: list[Use]) -> None:
        self.table_name(item)
        if self.accept("("):
            item.is_function = True
            self.arguments(item.parts[-1], arguments)

    def expression(self, uses: list[Use]) -> None:
        self.operand(uses)
        while True:
            if self.peek() in INFIX or self.peek()[0] in _OPERATOR_MARKS or self.word() in ("in", "ilike"):
                self.index += 1
                self.operand(uses)
            elif self.accept_word("similar", "at"):
                self.index += 1 if self.peek() == "TO" else 2  # TIME ZONE
                self.operand(uses)
            elif self.accept("IS"):
                self.accept("NOT")
                if self.take().kind == "DISTINCT":
                    self.expect("FROM")
                    self.operand(uses)
            elif self.accept("::"):
                self.type_name()
            elif self.accept("COLLATE", "."):  # a field, or a call on what came before
                self.take()
                if self.accept("("):
                    self.skip_to_bracket()
            elif self.accept("["):
                self.skip_to_bracket()
            elif self.accept("NOT"):
                self.accept("NULL")
            elif not self.accept("ISNULL", "NOTNULL"):
                return

    def type_name(self) -> None:
        name = self.take().name
        while self.word() in (_UNITS | {"to"} if name == "interval" else _IN_TYPES) or self.peek() == "(":
            if self.take().kind == "(":
                self.skip_to_bracket()

    def operand(self, uses: list[Use]) -> None:
        while (
            self.peek() in ("NOT", "EXISTS")
            or (self.peek()[0] in _OPERATOR_MARKS and self.peek() != "*")
            or (self.word() in ("any", "some", "all", "array") and self.peek(1) in ("(", "["))
        ):
            self.index += 1
        if self.accept("[", "{"):
            self.skip_to_bracket()
        elif self.accept("ALL") or self.accept_word(*CONSTANTS):
            if self.accept("("):
                self.skip_to_bracket()
        elif self.word() == "try_cast":
            self.index += 1
            self.expect("(")
            self.expression(uses)
            self.skip_to_bracket()
        elif self.peek() == "(" and self.peek(1) == "FROM":
            self.index += 1
            uses.append(select := Select())
            self.subquery(select)
        elif self.word() in self.reserved - {
            "null",
            "case",
            "cast",
            "left",
            "right",
            "glob",
            "map",
            "columns",
        }:
            raise EndOfOutline
        elif self.peek() == "RAISE":
            self.reference(self.take(), uses)
        else:
            super().operand(uses)

    def reference(self, first: Token, uses: list[Use]) -> None:
        uses.append(reference := ColumnRef([first], self.index - 1))
        while self.accept("."):
            reference.dangling = True
            reference.parts.append(self.take())
            reference.dangling = False
        if first.name == "interval" and self.peek() in ("string", "number", "("):
            uses.pop()
            self.operand(uses)
            while self.accept_word("to", *_UNITS):
                pass
        elif self.accept("("):
            uses[-1] = call = FunctionCall(reference.parts[-1])
            call.count = self.arguments(call.name, call.arguments)
            self.after_call(call)
        elif self.peek() in ("string", "{") or self.word() in (*_IN_TYPES - {"time", "zone"}, "sets"):
            uses.pop()  # DATE '2024-01-31', TIMESTAMP WITH TIME ZONE '...', MAP {...} or GROUPING SETS (...)
            while self.accept_word(*_IN_TYPES, "sets"):
                pass
            self.operand(uses)
        else:
            reference.closed = True

    def arguments(self, function: Token, uses: list[Use]) -> int | None:
        """Takes them with their closing bracket. It returns how many there are, if it can tell."""
        if function.name in _OPAQUE:
            self.skip_to_bracket()
            return None
        self.accept("DISTINCT", "ALL", "*")
        self.accept_word("both", "leading", "trailing")
        if function.name == "extract":
            self.take()
        count = 0
        while self.peek() not in (")", "ORDER"):
            if self.word() == "lambda":
                self.skip_to_bracket()
                return None
            if self.accept(",", "FROM", "FOR") or self.accept_word("placing"):
                continue
            self.expression(uses)
            if self.accept(":=") or self.peek() not in (",", ")", "ORDER", "FROM", "FOR"):
                raise EndOfOutline
            count += 1
        self.order(uses)
        self.expect(")")
        return count

    def after_call(self, call: FunctionCall) -> None:
        if self.word() == "within" and self.peek(1) == "GROUP":
            self.index += 2
            self.window(call.arguments)
        super().after_call(call)
