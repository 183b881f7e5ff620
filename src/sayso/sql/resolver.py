"""Finding the first name in an outline that no further text can make valid.

It lets a name pass wherever it is unsure: the database has the last word. It follows SQLite's rules of scope, and
`standard/resolver.py` those of the other databases.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from sayso.sql.dialect import Dialect
from sayso.sql.lexer import QUOTED, Token
from sayso.sql.scope import BOOLEANS, UNKNOWN, Binding, Namespace, Relation, Scope, result_relation
from sayso.sql.syntax_tree import ColumnRef, Cte, FromItem, FunctionCall, Select, SelectCore, Use
from sayso.sql.typecheck import type_mistake
from sayso.sql.verdict import Diagnostic, DiagnosticError, excerpt

_MAX_SELECTS = 2000  # CTEs that use each other can expand exponentially

WithStack = tuple[Select, ...]  # the enclosing queries that have a WITH, innermost first


class Resolver:
    """One walk over one outline. It raises DiagnosticError, or RecursionError if the query is too involved."""

    def __init__(
        self, text: str, tokens: list[Token], names: Namespace, dialect: Dialect, *, strict: bool, types: bool
    ) -> None:
        self.text, self.tokens, self.names, self.dialect = text, tokens, names, dialect
        self.strict, self.types = strict, types
        self.functions = dialect.functions
        self.expanded: dict[tuple[Cte, Scope | None], Relation] = {}
        self.expanding: set[Cte] = set()
        self.selects = 0
        self.deferred: Diagnostic | None = None  # the last token names nothing, though a longer one might

    def defer(self, error: DiagnosticError) -> None:
        """A fault of the last token must not hide one that no other token there could fix."""
        if not error.diagnostic.allowed:
            raise error
        self.deferred = error.diagnostic

    def refuse(
        self, reason: str, parts: list[Token], allowed: Callable[[], Iterable[str]] = tuple
    ) -> DiagnosticError:
        """`reason` has a placeholder for the name, as the text spells it."""
        spelled = excerpt(self.text[parts[0].start : parts[-1].end])
        names = frozenset(allowed() if parts[-1] is self.tokens[-1] else ())
        return DiagnosticError(Diagnostic(reason.format(spelled), parts[-1].start, allowed=names))

    def select(self, select: Select, outer: Scope | None = None, withs: WithStack = ()) -> Scope | None:
        """Checks a query, and returns the scope of its first SELECT if the text gets that far."""
        self.selects += 1
        if self.selects > _MAX_SELECTS:
            raise RecursionError
        if select.ctes:
            withs = (select, *withs)
            # SQLite reads a CTE only where it is used, and in the scope of that place.
            for cte in select.ctes if self.strict else ():
                self.cte(cte, outer, withs)
        scopes = [self.core(core, outer, withs) for core in select.cores]
        if not scopes:
            return None
        if select.order:
            self.uses(select.order, self.order_scope(select, scopes), withs)
        if select.limit:
            self.uses(select.limit, self.limit_scope(outer), withs)
        return scopes[0]

    def order_scope(self, select: Select, scopes: list[Scope]) -> Scope:
        """ORDER BY looks at the result columns first, and in a compound at those of every SELECT."""
        last = scopes[-1]
        aliases = frozenset(alias for scope in scopes for alias in scope.aliases)
        starred = any(result.tokens[-1].kind == "*" for result in select.cores[0].results)
        if len(scopes) > 1 or starred:
            bindings = [binding for scope in scopes for binding in scope.bindings]
            if any(core.is_values or not core.closed for core in select.cores):
                bindings.append(Binding(None, UNKNOWN, FromItem()))
            return Scope(bindings, last.outer, True, aliases, last.from_position, merges_names=True)
        return last

    def limit_scope(self, outer: Scope | None) -> Scope:
        return Scope([])

    def subquery(self, select: Select, outer: Scope | None, withs: WithStack) -> Relation:
        scope = self.select(select, outer, withs)
        return result_relation(select.cores[0], scope) if scope else UNKNOWN

    def cte(self, cte: Cte, outer: Scope | None, withs: WithStack) -> Relation:
        relation = self.expanded.get((cte, outer), UNKNOWN)
        if (cte, outer) not in self.expanded and cte not in self.expanding:
            self.expanding.add(cte)
            relation = self.expanded[cte, outer] = self.subquery(cte.select, outer, withs)
            self.expanding.remove(cte)
        return self.renamed(relation, cte) if cte.columns else relation

    def renamed(self, relation: Relation, cte: Cte) -> Relation:
        names = {column.name for column in cte.columns}
        if names & BOOLEANS:  # SQLite renames these
            return UNKNOWN
        return Relation(dict.fromkeys(names, ""), generated_names=len(names) < len(cte.columns))

    def core(self, core: SelectCore, outer: Scope | None, withs: WithStack) -> Scope:
        bindings = self.bind(core.items, outer, withs)
        merges_names = any(item.joined is not None for item in core.items)
        scope = Scope(
            bindings, outer, core.closed, from_position=core.from_position, merges_names=merges_names
        )
        return self.clauses(core, scope, withs)

    def clauses(self, core: SelectCore, scope: Scope, withs: WithStack) -> Scope:
        """Checks all but the tables, and returns the scope that ORDER BY starts from."""
        for result in core.results:
            self.uses(result.uses, scope, withs)
        self.uses(core.other_rows, scope, withs)
        if aliases := frozenset(result.alias.name for result in core.results if result.alias):
            scope = replace(scope, aliases=aliases)
        # In a subquery, an aggregate may belong to the query outside.
        self.uses(core.row_uses, scope, withs, aggregates=scope.outer is not None)
        self.uses(core.having, scope, withs)
        if self.strict:  # SQLite skips a window that nothing uses
            self.uses(core.windows, scope, withs)
        return scope

    def bind(self, items: list[FromItem], outer: Scope | None, withs: WithStack) -> list[Binding]:
        bindings: list[Binding] = []
        taken: set[str] = set()
        for item in items:
            if item.joined is not None:
                inner = self.bind(item.joined, self.beside(bindings, outer), withs)
                bindings += inner
                relation = _merged(inner)
                if len(item.joined) == 1 and (parts := item.joined[0].parts):  # `(t AS x)` can lose its alias
                    bindings.append(Binding(parts[-1].name, relation, item))
            elif item.select is not None:
                relation = self.subquery(item.select, self.beside(bindings, outer), withs)
            else:
                relation = self.table(item, outer, withs)
            if not item.named:
                continue
            name = item.alias or (item.parts[-1] if item.parts else None)
            if (
                name
                and self.strict
                and not (self.dialect.is_standard and name is not item.alias and item.parts[1:])
            ):
                if name.name in taken:
                    raise self.refuse("two tables are called {}: give each its own alias", [name])
                taken.add(name.name)
            for column in item.using:
                self.using(column, relation, bindings)
            bindings.append(Binding(name.name if name else None, UNKNOWN if item.renames else relation, item))
        return bindings

    def beside(self, left: list[Binding], outer: Scope | None) -> Scope | None:
        """What a subquery in a FROM sees."""
        return outer

    def using(self, column: Token, right: Relation, left: list[Binding]) -> None:
        if not (right.may_have(column) and any(binding.relation.may_have(column) for binding in left)):
            reason = "cannot join using column {}: it is not in both tables"
            lacking = _merged(left) if right.may_have(column) else right
            self.defer(self.refuse(reason, [column], lacking.names))

    def table(self, item: FromItem, outer: Scope | None, withs: WithStack) -> Relation:
        if not item.parts:
            return UNKNOWN
        first, name = item.parts[0].name, item.parts[-1].name
        is_qualified = item.dangling or len(item.parts) > 1
        if is_qualified and first not in self.names.qualifiers:
            raise self.refuse("no such database: {}", item.parts[:1])
        if item.dangling or (not item.found and name in self.names.qualifiers):
            return UNKNOWN
        tables = self.names.schemas[first] if is_qualified else self.names.tables
        if is_qualified:
            withs = ()
        for depth, select in enumerate(withs):
            for cte in select.ctes:
                if cte.name.name == name:
                    return self.cte(cte, outer, withs[depth:])
        if name in tables:
            return tables[name]
        if any(not select.cores for select in withs):  # a CTE may be defined after its first use
            return UNKNOWN
        others = [cte.name.name for select in withs for cte in select.ctes]
        others += () if item.found else (*self.names.qualifiers, *self.dialect.table_functions)
        self.defer(self.refuse("no such table: {}", item.parts, lambda: [*tables, *others]))
        return UNKNOWN

    def uses(self, uses: list[Use], scope: Scope, withs: WithStack, *, aggregates: bool = True) -> None:
        for use in uses:
            if isinstance(use, ColumnRef):
                self.reference(use, scope)
            elif isinstance(use, FunctionCall):
                self.call(use, scope, withs, aggregates=aggregates)
            elif isinstance(use, Select):
                self.select(use, scope, withs)
            else:
                self.table(use, scope, withs)

    def function(self, name: Token) -> Mapping[int, bool]:
        forms = self.functions.get(name.name)
        if name.name in self.dialect.forbidden and (self.strict or forms is None):
            raise self.refuse("{}() is not allowed in a read-only query", [name])
        if forms is None and self.functions:  # some builds of SQLite cannot list them
            raise self.refuse("no such function: {}", [name])
        return forms or {-1: False}

    def call(self, call: FunctionCall, scope: Scope, withs: WithStack, *, aggregates: bool) -> None:
        forms = self.function(call.name)
        if call.count is None:
            is_aggregate: bool | None = all(forms.values())
        elif (is_aggregate := forms.get(call.count, forms.get(-1))) is None:
            raise self.refuse("wrong number of arguments to function {}()", [call.name])
        if is_aggregate and not aggregates:
            raise self.refuse("misuse of aggregate function {}()", [call.name])
        self.uses(call.arguments, scope, withs, aggregates=aggregates and not (is_aggregate and call.plain))
        self.uses(call.window, scope, withs)

    def reference(self, reference: ColumnRef, scope: Scope) -> None:
        parts = reference.parts
        qualifiers = parts if reference.dangling else parts[:-1]
        if len(qualifiers) == 2 and parts[0].name not in self.names.qualifiers:
            raise self.refuse("no such database: {}", parts[:1])
        if not reference.closed and len(qualifiers) == 1 and parts[0].name in self.names.qualifiers:
            return
        if reference.dangling or parts[-1].kind == "*":
            if qualifiers:
                self.qualifier(qualifiers, scope.outward() if reference.dangling else [scope])
        elif reference.closed or qualifiers or not self.may_continue(parts[0].name, scope):
            self.column(reference, scope)

    def may_continue(self, name: str, scope: Scope) -> bool:
        """Whether a bracket or a dot could follow `name`."""
        is_function = name in self.functions or not self.functions
        is_qualifier = name in self.names.qualifiers or name in scope.qualifiers()
        return is_function or is_qualifier or not all(level.closed for level in scope.outward())

    def qualifier(self, parts: list[Token], scopes: Iterable[Scope]) -> None:
        if all(scope.closed and not scope.bound_to(parts[-1].name) for scope in scopes):
            raise self.refuse("no such table or alias: {}", parts)

    def column(self, reference: ColumnRef, scope: Scope) -> None:
        column = reference.parts[-1]
        qualifier = reference.parts[-2].name if len(reference.parts) > 1 else None
        for level in scope.outward():
            bindings = level.bound_to(qualifier)
            if matches := [binding for binding in bindings if binding.relation.may_have(column)]:
                return self.check_matches(reference, matches, level)
            if qualifier is None and column.name in level.aliases:
                return None
            # An open FROM can add any column, and can even bind an alias again, unless that is forbidden.
            settled = self.strict and qualifier is not None and bindings and not level.merges_names
            if not level.closed and not settled:
                return None
        is_boolean = column.name in BOOLEANS and column.kind not in QUOTED
        if qualifier is None and (self.is_string(column) or is_boolean):
            return None
        return self.defer(self.no_such_column(reference, qualifier, scope))

    def is_string(self, word: Token) -> bool:
        """Whether a word that names nothing stands for itself."""
        return word.kind == "double" and not self.strict

    def check_matches(self, reference: ColumnRef, matches: list[Binding], scope: Scope) -> None:
        name = reference.parts[-1].name
        # In ORDER BY, an alias wins over the columns of its name.
        aliased = len(reference.parts) == 1 and name in scope.aliases
        if len(matches) > 1 and not scope.merges_names and not aliased and len(reference.parts) < 3:
            certain = [binding for binding in matches if name in binding.relation.columns]
            if any(binding.competes_for(name) for binding in certain[1:]):
                raise self.refuse("ambiguous column name: {}", reference.parts)
        if self.types and reference.closed and not aliased:
            kinds = {binding.relation.columns.get(name, "") for binding in matches}
            if len(kinds) == 1 and (mistake := type_mistake(reference, kinds.pop(), self.tokens)):
                raise self.refuse(mistake, reference.parts)

    def no_such_column(self, reference: ColumnRef, qualifier: str | None, scope: Scope) -> DiagnosticError:
        def allowed() -> set[str]:
            names = scope.columns(qualifier)
            if qualifier is None:
                names.update(self.functions, scope.qualifiers(), self.names.qualifiers, BOOLEANS)
            return names

        column = reference.parts[-1]
        reason = "no such column: {}"
        if column.kind == "double" and qualifier is None:
            reason += " (a string takes single quotes)"
        owners = [level for level in scope.outward() if level.bound_to(qualifier)]
        diagnostic = self.refuse(reason, reference.parts, allowed).diagnostic
        return DiagnosticError(
            replace(diagnostic, column=column.name, from_position=[*owners, scope][0].from_position)
        )


def _merged(bindings: list[Binding]) -> Relation:
    """A bracketed join, seen from outside as one table."""
    possible = frozenset(name for binding in bindings for name in binding.relation.names())
    return Relation(
        possible=possible, generated_names=True, unknown=any(b.relation.unknown for b in bindings)
    )
