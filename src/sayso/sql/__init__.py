"""Writing SQL that is checked against a database token by token, and running it safely."""

from sayso.sql.asking import NoQueryError, QueryAnswer, WrittenQuery
from sayso.sql.catalog import Catalog
from sayso.sql.checker import Checker
from sayso.sql.constraint import QueryConstraint, Rejection
from sayso.sql.database import load_catalog
from sayso.sql.definitions import ColumnDef, ForeignKey, Table
from sayso.sql.execute import QueryResult, run_query
from sayso.sql.sqlite.catalog import catalog_from_sql
from sayso.sql.verdict import Verdict

__all__ = [
    "Catalog",
    "Checker",
    "ColumnDef",
    "ForeignKey",
    "NoQueryError",
    "QueryAnswer",
    "QueryConstraint",
    "QueryResult",
    "Rejection",
    "Table",
    "Verdict",
    "WrittenQuery",
    "catalog_from_sql",
    "load_catalog",
    "run_query",
]
