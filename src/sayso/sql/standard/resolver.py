"""Where the standard's rules of scope differ from SQLite's."""

from dataclasses import replace

from sayso.sql.lexer import Token
from sayso.sql.resolver import Resolver, WithStack
from sayso.sql.scope import UNKNOWN, Binding, Relation, Scope
from sayso.sql.syntax_tree import ColumnRef, Cte, FromItem, Select, SelectCore


class StandardResolver(Resolver):
    def is_string(self, word: Token) -> bool:
        return False

    def renamed(self, relation: Relation, cte: Cte) -> Relation:
        """A list may rename only the first few columns."""
        names = relation.names().union(column.name for column in cte.columns)
        return Relation(possible=frozenset(names), generated_names=True, unknown=relation.unknown)

    def beside(self, left: list[Binding], outer: Scope | None) -> Scope | None:
        """PostgreSQL wants LATERAL for this, which is left to it to say."""
        return Scope(list(left), outer, merges_names=True) if left else outer

    def limit_scope(self, outer: Scope | None) -> Scope:
        return Scope([], outer)

    def order_scope(self, select: Select, scopes: list[Scope]) -> Scope:
        scope = super().order_scope(select, scopes)
        return replace(scope, aliases=scope.aliases | _result_names(select.cores[0]))

    def clauses(self, core: SelectCore, scope: Scope, withs: WithStack) -> Scope:
        self.joins(core.items, scope, withs)
        aliases: frozenset[str] = frozenset()
        for result in core.results:
            sees = "SELECT" in self.dialect.alias_clauses
            self.uses(result.uses, replace(scope, aliases=aliases) if aliases and sees else scope, withs)
            aliases |= {result.alias.name} if result.alias else set()
        self.uses(core.other_rows, scope, withs)
        aliased = replace(scope, aliases=aliases)
        filtering = aliased if "WHERE" in self.dialect.alias_clauses else scope
        is_nested = scope.outer is not None  # an aggregate may then belong to the query outside
        self.uses(core.where, filtering, withs, aggregates=is_nested)
        self.uses(core.groups, replace(scope, aliases=_result_names(core)), withs, aggregates=is_nested)
        self.uses([*core.having, *core.windows], filtering, withs)
        return aliased

    def joins(self, items: list[FromItem], scope: Scope, withs: WithStack) -> None:
        """An ON sees only the tables so far, so it is settled before its FROM closes."""
        for number, item in enumerate(items):
            self.joins(item.joined or [], replace(scope, merges_names=True), withs)
            if not item.uses:
                continue
            last = max((at for at, bound in enumerate(scope.bindings) if bound.item is item), default=None)
            seen = scope.bindings if last is None else scope.bindings[: last + 1]
            # After a comma, or in a join within a join, it sees even fewer, so a name is not surely ambiguous.
            is_chain = not item.is_function and all(each.has_on for each in items[1 : number + 1])
            own = replace(scope, bindings=seen, closed=True, merges_names=scope.merges_names or not is_chain)
            self.uses(item.uses, own, withs, aggregates=scope.outer is not None)

    def table(self, item: FromItem, outer: Scope | None, withs: WithStack) -> Relation:
        if not item.parts:
            return UNKNOWN
        first, last = item.parts[0], item.parts[-1]
        if item.is_function:
            if last.name not in self.dialect.table_functions:
                self.function(last)
            return UNKNOWN
        if first.name in self.dialect.databases and (item.dangling or item.parts[1:]):
            return UNKNOWN
        if not item.found and not item.dangling and last.name in self.dialect.table_functions:
            return UNKNOWN
        # Without RECURSIVE, a CTE is hidden from those before it.
        if any(
            cte.name.name == last.name and cte.name.start > last.start for each in withs for cte in each.ctes
        ):
            return UNKNOWN
        return super().table(item, outer, withs)

    def reference(self, reference: ColumnRef, scope: Scope) -> None:
        parts = reference.parts
        is_dotted = reference.dangling or len(parts) > 1
        if is_dotted and self.dialect.has_fields and self.may_have_fields(reference, scope):
            return None
        if len(parts) + reference.dangling > 2 and parts[0].name in self.names.qualifiers:
            return None  # through its schema, which is rare enough to leave to the database
        if self.dialect.has_fields and len(parts) + reference.dangling > 2:  # a field of table.column
            reference = replace(reference, parts=parts[:2], dangling=False, closed=False)
        # A table's name stands for its whole row, which a writer rarely means outside a call.
        is_meant = not self.strict or self.tokens[reference.index - 1].kind == "("
        is_row = not is_dotted and is_meant and parts[0].name in scope.qualifiers()
        return None if is_row else super().reference(reference, scope)

    def may_have_fields(self, reference: ColumnRef, scope: Scope) -> bool:
        """Whether its first part may be a struct, or a column that a function is being called on."""
        first = reference.parts[0]
        for level in scope.outward():
            relations = [each.relation for each in level.bindings if each.relation.may_have(first)]
            is_bound = bool(level.bound_to(first.name))
            if not level.closed:
                return not is_bound
            if first.name in level.aliases and not is_bound:
                return True
            if any(not relation.columns.get(first.name) for relation in relations if not relation.unknown):
                return True
            if is_bound:
                return False
            if relations and (not reference.closed or any(relation.unknown for relation in relations)):
                return True
        return False


def _result_names(core: SelectCore) -> frozenset[str]:
    """All that a result column may be called: one with no alias is named after its column or function."""
    return frozenset(
        token.name for each in core.results for token in ([each.alias] if each.alias else each.tokens)
    )
