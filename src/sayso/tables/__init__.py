"""Reading and writing users' tables, and reading their documents."""

from sayso.tables.cells import cell_text
from sayso.tables.columns import StateColumns, find_column, match_column, state_columns
from sayso.tables.database import load_sqlite
from sayso.tables.documents.document import Document
from sayso.tables.documents.worker import read_document
from sayso.tables.reader import open_table
from sayso.tables.table import Column, ReadOptions, Row, Table, TableError
from sayso.tables.writer import add_columns, check_output, write_table

__all__ = [
    "Column",
    "Document",
    "ReadOptions",
    "Row",
    "StateColumns",
    "Table",
    "TableError",
    "add_columns",
    "cell_text",
    "check_output",
    "find_column",
    "load_sqlite",
    "match_column",
    "open_table",
    "read_document",
    "state_columns",
    "write_table",
]
