"""Outlining tokens that the database's parser has already accepted. This is no grammar: it only finds the names.

It reads SQLite, and `standard/parser.py` adds what the other databases write differently.
"""

import contextlib
from collections.abc import Iterator

from sayso.sql.lexer import NAMES, Token
from sayso.sql.syntax_tree import (
    ColumnRef,
    Cte,
    FromItem,
    FunctionCall,
    ResultColumn,
    Select,
    SelectCore,
    Use,
)
from sayso.sql.verdict import Diagnostic, DiagnosticError

JOIN_WORDS = frozenset({"NATURAL", "LEFT", "RIGHT", "FULL", "OUTER", "INNER", "CROSS"})
_ALIASES = NAMES - JOIN_WORDS - {"INDEXED"}
_QUERY = frozenset({"SELECT", "VALUES", "WITH"})
COMPOUND = frozenset({"UNION", "INTERSECT", "EXCEPT"})
_PREFIX = frozenset({"-", "+", "~", "NOT", "EXISTS"})
_LITERAL = frozenset(
    {"number", "blob", "parameter", "NULL", "CURRENT_DATE", "CURRENT_TIME", "CURRENT_TIMESTAMP"}
)
INFIX = frozenset({"+", "-", "*", "/", "%", "&", "|", "||", "<<", ">>", "->", "->>", "<", "<=", ">", ">="})
INFIX |= {"=", "==", "!=", "<>", "AND", "OR", "BETWEEN", "ESCAPE", "LIKE", "GLOB", "MATCH"}


class EndOfOutline(Exception):
    """The tokens ran out, or took a turn that this parser does not know. What is open stays open."""


class Parser:
    def __init__(self, tokens: list[Token]) -> None:
        self.tokens = tokens
        self.kinds = [token.kind for token in tokens]
        self.index = 0

    def outline(self) -> Select:
        """The tree of a query, as far as its tokens go. A finished query ends with a semicolon."""
        select = Select()
        with contextlib.suppress(EndOfOutline):
            self.select(select)
        return select

    def peek(self, ahead: int = 0) -> str:
        try:
            return self.kinds[self.index + ahead]
        except IndexError:
            raise EndOfOutline from None

    def take(self) -> Token:
        self.peek()
        self.index += 1
        return self.tokens[self.index - 1]

    def accept(self, *kinds: str) -> bool:
        if self.peek() not in kinds:
            return False
        self.index += 1
        return True

    def expect(self, kind: str) -> None:
        if not self.accept(kind):
            raise EndOfOutline

    def accept_by(self, keyword: str) -> bool:
        """Takes a keyword and the BY that the database's parser has made sure of."""
        return self.accept(keyword) and self.accept("BY")

    def comma_list(self) -> Iterator[None]:
        """Yields once for each element of a list, and takes the commas between."""
        yield
        while self.accept(","):
            yield

    def refuse(self, reason: str) -> DiagnosticError:
        """For mistakes that SQLite's parser reports only some tokens later."""
        return DiagnosticError(Diagnostic(reason, self.tokens[self.index].start, syntax=True))

    def select(self, select: Select) -> None:
        if self.accept("WITH"):
            self.accept("RECURSIVE")
            for _ in self.comma_list():
                self.cte(select)
        self.core(select)
        while self.peek() in COMPOUND:
            select.complete_until = self.take().start
            self.accept("ALL", "DISTINCT")
            self.core(select)
        if self.peek() == "ORDER":
            select.complete_until = self.tokens[self.index].start
        self.order(select.order)
        if self.peek() == "LIMIT":
            select.complete_until = self.take().start
            self.expression(select.limit)
            if self.accept("OFFSET", ","):
                self.expression(select.limit)
        if self.peek() in COMPOUND:
            raise self.refuse(f"ORDER BY and LIMIT must come after {self.peek()}, not before")

    def subquery(self, select: Select) -> None:
        self.select(select)
        self.expect(")")

    def cte(self, select: Select) -> None:
        cte = Cte(self.take(), Select())
        if self.accept("("):
            self.names(cte.columns)
        self.expect("AS")
        self.accept("NOT")
        self.accept("MATERIALIZED")
        self.expect("(")
        select.ctes.append(cte)
        self.subquery(cte.select)

    def names(self, names: list[Token]) -> None:
        for _ in self.comma_list():
            names.append(self.take())
        self.expect(")")

    def core(self, select: Select) -> None:
        if self.peek() not in ("SELECT", "VALUES"):
            raise self.refuse("only a read-only query is allowed, so SELECT must follow WITH")
        core = SelectCore(is_values=self.take().kind == "VALUES")
        select.cores.append(core)
        if core.is_values:
            return self.values(core)
        self.accept("DISTINCT", "ALL")
        self.results(core)
        if self.peek() == "FROM":
            core.from_position = self.take().start
            self.from_items(core.items)
        core.closed = True
        return self.filters(core)

    def filters(self, core: SelectCore) -> None:
        if self.accept("WHERE"):
            self.expression(core.where)
        if self.accept_by("GROUP"):
            self.expressions(core.groups)
        if self.accept("HAVING"):
            self.expression(core.having)
        for _ in self.comma_list() if self.accept("WINDOW") else ():
            self.take()
            self.expect("AS")
            self.window(core.windows)

    def values(self, core: SelectCore) -> None:
        core.closed = True
        self.expect("(")
        self.results(core)
        self.expect(")")
        while self.accept(","):
            self.expect("(")
            self.expressions(core.other_rows)
            self.expect(")")

    def results(self, core: SelectCore) -> None:
        for _ in self.comma_list():
            result, start = ResultColumn(), self.index
            core.results.append(result)
            if self.peek() == "*":
                result.uses.append(ColumnRef([self.take()], start, closed=True))
            else:
                self.expression(result.uses)
            result.tokens = self.tokens[start : self.index]
            result.alias = self.alias()

    def alias(self) -> Token | None:
        if self.accept("AS"):
            return self.take()
        if self.peek() == "WINDOW" and self.peek(1) in NAMES and self.peek(2) == "AS":
            return None
        return self.take() if self.peek() in _ALIASES else None

    def from_items(self, items: list[FromItem]) -> None:
        natural = False
        while True:
            item = FromItem(natural=natural)
            items.append(item)
            self.from_item(item)
            if self.peek() in ("ON", "USING") and len(items) == 1:
                raise self.refuse(f"a JOIN is required before {self.peek()}")
            if self.accept("USING"):
                self.expect("(")
                self.names(item.using)
            item.closed = True
            if self.accept("ON"):
                item.has_on = True
                self.expression(item.uses)
            natural = False
            if self.peek() in JOIN_WORDS:
                while self.peek() != "JOIN":
                    if self.peek() not in JOIN_WORDS:
                        raise self.refuse("unknown join type: JOIN must follow")
                    natural |= self.take().kind == "NATURAL"
            if not self.accept("JOIN", ","):
                return

    def source(self, item: FromItem) -> None:
        if not self.accept("("):
            self.table(item, item.uses)
        elif self.peek() in _QUERY:
            item.select = Select()
            self.subquery(item.select)
        else:
            item.joined = []
            self.from_items(item.joined)
            self.expect(")")

    def from_item(self, item: FromItem) -> None:
        self.source(item)
        item.alias = self.alias()
        item.named = True
        if self.accept_by("INDEXED"):
            self.take()
        elif self.accept("NOT"):
            self.expect("INDEXED")

    def table_name(self, item: FromItem) -> None:
        item.parts.append(self.take())
        while self.accept("."):
            item.dangling = True
            item.parts.append(self.take())
            item.dangling = False
        item.found = True

    def table(self, item: FromItem, arguments: list[Use]) -> None:
        self.table_name(item)
        if self.accept("(") and not self.accept(")"):
            self.expressions(arguments)
            self.expect(")")

    def order(self, uses: list[Use]) -> None:
        for _ in self.comma_list() if self.accept_by("ORDER") else ():
            self.expression(uses)
            self.accept("ASC", "DESC")
            if self.accept("NULLS"):
                self.take()

    def window(self, uses: list[Use]) -> None:
        self.expect("(")
        if self.peek() in NAMES and self.peek() not in ("PARTITION", "RANGE", "ROWS", "GROUPS"):
            self.take()
        if self.accept_by("PARTITION"):
            self.expressions(uses)
        self.order(uses)
        self.skip_to_bracket()  # a frame holds constants only

    def skip_to_bracket(self) -> None:
        depth = 1
        while depth:
            kind = self.take().kind
            depth += (kind in ("(", "[", "{")) - (kind in (")", "]", "}"))

    def expressions(self, uses: list[Use]) -> int:
        count = 0
        for _ in self.comma_list():
            self.expression(uses)
            count += 1
        return count

    def expression(self, uses: list[Use]) -> None:
        """Precedence does not affect scope, so an expression is just operands with operators between."""
        self.operand(uses)
        while True:
            if self.peek() in INFIX:
                self.index += 1
                self.operand(uses)
            elif self.accept("REGEXP"):  # a function, which most builds lack
                uses.append(FunctionCall(self.tokens[self.index - 1]))
                self.operand(uses)
            elif self.accept("NOT"):
                self.accept("NULL")
            elif self.accept("IS"):
                self.accept("NOT")
                if self.accept("DISTINCT"):
                    self.expect("FROM")
                self.operand(uses)
            elif self.accept("IN"):
                if self.peek() == "(":
                    self.operand(uses)
                else:
                    uses.append(item := FromItem())
                    self.table(item, uses)
            elif self.accept("COLLATE"):
                self.take()
            elif not self.accept("ISNULL", "NOTNULL"):
                return

    def operand(self, uses: list[Use]) -> None:
        while self.peek() in _PREFIX:
            self.index += 1
        token = self.take()
        if token.kind in _LITERAL or (token.kind == "string" and self.peek() != "."):
            return
        if token.kind == "(":
            if self.peek() in _QUERY:
                uses.append(select := Select())
                self.subquery(select)
            elif not self.accept(")"):
                self.expressions(uses)
                self.expect(")")
        elif token.kind == "CASE":
            if self.peek() != "WHEN":
                self.expression(uses)
            while self.accept("WHEN", "THEN", "ELSE"):
                self.expression(uses)
            self.expect("END")
        elif token.kind in ("CAST", "RAISE"):
            self.expect("(")
            if token.kind == "CAST":
                self.expression(uses)
            self.skip_to_bracket()
        elif token.kind in NAMES:
            self.reference(token, uses)
        else:
            raise EndOfOutline

    def reference(self, first: Token, uses: list[Use]) -> None:
        uses.append(reference := ColumnRef([first], self.index - 1))
        if self.accept("("):
            uses[-1] = call = FunctionCall(first)
            return self.call(call)
        while self.accept("."):
            reference.dangling = True
            reference.parts.append(self.take())
            reference.dangling = False
        reference.closed = True
        return None

    def call(self, call: FunctionCall) -> None:
        self.accept("DISTINCT", "ALL", "*")
        count = 0 if self.peek() in (")", "ORDER") else self.expressions(call.arguments)
        self.order(call.arguments)
        self.expect(")")
        call.count = count
        self.after_call(call)

    def after_call(self, call: FunctionCall) -> None:
        if self.peek() == "FILTER" and self.peek(1) == "(":
            self.index += 2
            self.expect("WHERE")
            self.expression(call.window)
            self.expect(")")
        if self.peek() != "OVER" or (self.peek(1) != "(" and self.peek(1) not in NAMES):
            call.plain = True
        elif self.peek(1) == "(":
            self.index += 1
            self.window(call.window)
        else:
            self.index += 2
