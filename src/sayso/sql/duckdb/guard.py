"""What a query may use in DuckDB, judged on the syntax tree that DuckDB itself gives."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sayso.sql.lexer import quote_string

_TABLE_FUNCTIONS = frozenset({"generate_series", "json_each", "json_tree", "range", "unnest"})
_HARMLESS = frozenset({"error", "gen_random_uuid", "random", "uuid"})  # though DuckDB marks them
# DuckDB marks none of these. They read settings, take SQL as text, or take an aggregate's state as bytes.
_UNMARKED = frozenset(
    "combine combine_aggr current_setting finalize getenv getvariable json_deserialize_sql json_serialize_plan "  # noqa: SIM905
    "json_serialize_sql to_aggregate_state".split()
)
_REWRITTEN = {
    "percentile_cont": True,
    "percentile_disc": True,
    "unlist": False,
    "unnest": False,
}  # and not listed
_READS = frozenset({"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE"})
_CALL = re.compile(r'(\w+)"?\(')

Fault = tuple[str, int | None, bool]  # a message, a position in bytes, and whether every mode rejects it


@dataclass(frozen=True)
class Guard:
    functions: dict[str, bool]  # the allow-list: name -> is it an aggregate
    known: frozenset[str]
    system_views: frozenset[str]
    table_functions: frozenset[str] = _TABLE_FUNCTIONS

    @classmethod
    def of(cls, connection: Any) -> "Guard":
        """From a new database: the built-in functions with no side effect, and the macros that call only those."""
        rows = connection.execute(
            "SELECT lower(function_name), function_type, has_side_effects, macro_definition FROM duckdb_functions()"
        ).fetchall()
        known = frozenset(row[0] for row in rows)
        values = [row for row in rows if row[1] in ("scalar", "aggregate", "window", "macro")]
        unsafe = {name for name, _, has_effects, _ in values if has_effects} - _HARMLESS | _UNMARKED
        unsafe |= known - {row[0] for row in values} - _TABLE_FUNCTIONS
        calls = [(name, set(_CALL.findall(body))) for name, _, _, body in values if body]
        while callers := {name for name, called in calls if name not in unsafe and called & unsafe}:
            unsafe |= callers
        plain = {name for name, kind, *_ in values if kind in ("scalar", "macro")}
        functions = {name: name not in plain for name in sorted({row[0] for row in values} - unsafe)}
        views = connection.execute("SELECT lower(view_name) FROM duckdb_views() WHERE internal").fetchall()
        return cls(functions | _REWRITTEN, known, frozenset(name for (name,) in views))

    def fault(self, connection: Any, sql: str, tables: set[str]) -> Fault | None:
        """`tables` has the user's own, in lower case."""
        tree = _parse(connection, sql)
        if tree["error"] and tree["error_type"] == "parser":
            return tree["error_message"], int(tree["position"]) if "position" in tree else None, True
        if tree["error"] or len(tree["statements"]) != 1:
            return "only one read-only query is allowed", 0, True
        nodes = list(_nodes(tree))
        ctes = {node["key"].lower() for node in nodes if isinstance(node.get("key"), str)}
        # Outside a CTE's scope, its name would be the system's view.
        own = tables | {
            name for name in ctes if not name.startswith(("duckdb_", "pg_", "pragma_", "sqlite_"))
        }
        in_from = {id(node["function"]) for node in nodes if node.get("type") == "TABLE_FUNCTION"}
        for node in nodes:
            kind, position = node.get("type"), node.get("query_location")
            if kind == "SHOW_REF" or (
                isinstance(kind, str) and kind.endswith("_NODE") and kind not in _READS
            ):
                return "only a read-only query is allowed", position, True
            if name := node.get("function_name", "").lower():
                if name not in self.known and name not in self.functions:
                    return f"no such function: {name}", position, False
                if name not in (self.table_functions if id(node) in in_from else self.functions):
                    return f"{name}() is not allowed in a read-only query", position, False
            if kind == "BASE_TABLE":
                *schemas, name = (part.lower() for part in node["qualified_name"]["path"])
                is_other = name in self.system_views or re.search(r"[./\\]", name)  # or a file's
                if {"information_schema", "pg_catalog", "system"} & {*schemas} or (
                    is_other and name not in own
                ):
                    return f"no such table: {name}", position, False
        return None


def _parse(connection: Any, sql: str) -> Any:
    arguments = f"{quote_string(sql)}, skip_null := true, skip_empty := true, skip_default := true"
    return json.loads(
        connection.execute(f"SELECT system.main.json_serialize_sql({arguments})").fetchall()[0][0]
    )


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    stack = [tree]
    while stack:
        if isinstance(node := stack.pop(), dict):
            yield node
            stack += node.values()
        elif isinstance(node, list):
            stack += node
