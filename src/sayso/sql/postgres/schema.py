"""Reading a PostgreSQL database's tables, keywords and functions. It runs in the worker."""

from typing import Any

from sayso.sql.postgres.connection import Connection
from sayso.sql.postgres.guard import ALLOWED, IS_ALLOWED, IS_FOREIGN, IS_SYSTEM, OWN_PATH

_SHORT_TYPES = {
    "character varying": "varchar",
    "character": "char",
    "timestamp without time zone": "timestamp",
    "timestamp with time zone": "timestamptz",
    "time without time zone": "time",
}
_NAMES = """ARRAY(SELECT attname FROM unnest({}) WITH ORDINALITY AS k (number, place)
    JOIN pg_attribute ON attrelid = {} AND attnum = number ORDER BY place)"""
_TABLES = f"""
SELECT c.oid, n.nspname AS schema, c.relname AS name, CASE c.relkind WHEN 'v' THEN 'view' ELSE 'table' END AS kind,
    c.relispartition OR c.oid IN (
        SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'e') AS internal,
    ARRAY(SELECT json_build_array(attname, CASE t.typtype WHEN 'e' THEN 'enum'
                WHEN 'd' THEN format_type(t.typbasetype, NULL) ELSE format_type(t.oid, NULL) END,
            col_description(c.oid, attnum))
        FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND has_column_privilege(c.oid, attnum, 'SELECT')
            AND c.relispopulated AND NOT {IS_FOREIGN} ORDER BY attnum) AS columns,
    coalesce((SELECT {_NAMES.format("conkey", "conrelid")} FROM pg_constraint
        WHERE conrelid = c.oid AND contype = 'p'), '{{}}') AS primary_key,
    ARRAY(SELECT json_build_array({_NAMES.format("conkey", "conrelid")}, m.nspname, other.relname,
            {_NAMES.format("confkey", "confrelid")})
        FROM pg_constraint f JOIN pg_class other ON other.oid = confrelid
        JOIN pg_namespace m ON m.oid = other.relnamespace
        WHERE conrelid = c.oid AND contype = 'f' AND conparentid = 0 ORDER BY f.oid) AS foreign_keys
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT {IS_SYSTEM}
    AND has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')
ORDER BY c.oid"""
_FUNCTIONS = f"""
SELECT p.proname AS name, bool_and({IS_ALLOWED}) AS allowed, bool_and(p.prokind IN ('a', 'w')) AS aggregate,
    bool_or(p.proretset) AS rows
FROM pg_proc p GROUP BY 1 ORDER BY 1"""
_OPERATORS = f"""
SELECT DISTINCT oprname FROM pg_operator JOIN pg_proc p ON p.oid = oprcode WHERE NOT {IS_ALLOWED} ORDER BY 1"""
_REACHED = "SELECT oid FROM pg_catalog.pg_class WHERE pg_catalog.pg_table_is_visible(oid)"


def describe(connection: Connection) -> dict[str, Any]:
    """What the role may read, and nothing else."""
    reached = {row["oid"] for row in connection.json_rows(_REACHED)}
    connection.execute_simple(f"{OWN_PATH}; SET LOCAL jit = off")
    tables = connection.json_rows(_TABLES)
    for table in tables:
        table["reached"] = table.pop("oid") in reached
        for column in table["columns"]:
            column[1] = _SHORT_TYPES.get(column[1], column[1].rpartition(".")[2]).upper()
    keywords = connection.json_rows("SELECT word, catcode FROM pg_get_keywords() ORDER BY 1")
    functions = connection.json_rows(_FUNCTIONS)
    listed = [function for function in functions if function["name"] in ALLOWED]
    words = {
        "keywords": [each["word"] for each in keywords],
        "never_names": [each["word"] for each in keywords if each["catcode"] in "RT"],
        "not_always_names": [each["word"] for each in keywords if each["catcode"] == "C"],
        "functions": {function["name"]: function["aggregate"] for function in listed},
        "forbidden": [function["name"] for function in functions if not function["allowed"]],
        "table_functions": [function["name"] for function in listed if function["rows"]],
        "databases": [connection.json_rows("SELECT current_database() AS name")[0]["name"]],
    }
    return {
        "tables": tables,
        "words": words,
        "operators": [row["oprname"] for row in connection.json_rows(_OPERATORS)],
    }
