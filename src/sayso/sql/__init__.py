"""Checking SQL against a database as it is written, and running it safely."""

from sayso.sql.catalog import Catalog, catalog_from_sql, load_catalog
from sayso.sql.checker import Checker
from sayso.sql.execute import QueryResult, run_query
from sayso.sql.tables import Column, ForeignKey, Table
from sayso.sql.verdict import Verdict

__all__ = [
    "Catalog",
    "Checker",
    "Column",
    "ForeignKey",
    "QueryResult",
    "Table",
    "Verdict",
    "catalog_from_sql",
    "load_catalog",
    "run_query",
]
