"""The log of the page's changes to the table of labels.

A spreadsheet saves the whole table as it opened it. So every row holds the table's version, which is the length of this
log, and what a saved copy never had can be told from what its user has edited or deleted.
"""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sayso.errors import SaysoError
from sayso.learn.sheet import LabelSheet
from sayso.messages import describe_error
from sayso.storage import check_format
from sayso.tables.cells import cell_text, unguarded
from sayso.tables.table import VERSION_COLUMN

FORMAT = 1

_VERSION = re.compile(r"v([0-9]{1,15})")  # the letter stops a spreadsheet seeing a number

Change = tuple[str, dict[str, str]]
"""A row's key and, by field, the labels that were replaced in it."""


@dataclass(frozen=True)
class ChangeLog:
    changes: tuple[Change, ...] = ()

    @property
    def version_cell(self) -> str:
        return f"v{len(self.changes)}"

    def extended(self, changes: Iterable[Change]) -> "ChangeLog":
        return ChangeLog((*self.changes, *changes))

    def since(self, version: int | None) -> dict[str, set[tuple[str, str]]]:
        """The rows that have changed since, by key, each with the fields and labels that were replaced."""
        replaced: dict[str, set[tuple[str, str]]] = {}
        for key, labels in () if version is None else self.changes[version:]:
            replaced.setdefault(key, set()).update(labels.items())
        return replaced

    def to_json(self) -> str:
        return json.dumps({"changes_format": FORMAT, "changes": self.changes}) + "\n"


def read_changes(path: Path) -> ChangeLog:
    try:
        stored = json.loads(path.read_bytes())
        check_format(path, "teaching", stored["changes_format"], FORMAT)
        return ChangeLog(tuple((key, dict(labels)) for key, labels in stored["changes"]))
    except FileNotFoundError:
        return ChangeLog()
    except (OSError, ValueError, TypeError, KeyError, RecursionError) as error:
        raise SaysoError(
            f"{path} is damaged ({describe_error(error)}).", "Delete it: the labels are kept."
        ) from None


def row_change(key: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> Change:
    return key, {
        name: spelling(cell) for name, cell in old.items() if spelling(cell) != spelling(new.get(name))
    }


def sheet_version(sheet: LabelSheet) -> int | None:
    """The oldest that any row has. None if the column has been deleted."""
    cells = (cell_text(row.cells.get(VERSION_COLUMN)).strip() for row in sheet.rows)
    return min((int(found[1]) for found in map(_VERSION.fullmatch, cells) if found), default=None)


def spelling(cell: object) -> str:
    return unguarded(cell_text(cell))
