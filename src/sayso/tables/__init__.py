"""Reading and writing users' tables."""

from sayso.tables.cells import cell_text
from sayso.tables.columns import StateColumns, find_column, match_column, state_columns
from sayso.tables.reader import open_table
from sayso.tables.table import Column, ReadOptions, Row, Table, TableError

__all__ = [
    "Column",
    "ReadOptions",
    "Row",
    "StateColumns",
    "Table",
    "TableError",
    "cell_text",
    "find_column",
    "match_column",
    "open_table",
    "state_columns",
]
