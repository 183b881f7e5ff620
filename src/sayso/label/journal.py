"""The answers so far, on disk: what a killed run resumes from, and how a repeated state is recognised."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from sayso.errors import SaysoError
from sayso.label.plan import Cells
from sayso.label.resume_file import ResumeFile, damaged_error, open_resume_file, rows_in, with_restart
from sayso.messages import quantity
from sayso.tables.table import TableError

Stamp = dict[str, str]  # what the cells depend on, each part under the name that a message gives it
Loaded = TypeVar("Loaded")

# Runs in format 1 had the first two as defaults. Each of these gives nearly the same answers.
_EIGHT_BIT = [("openvino", "w8a8"), ("openvino", "int8"), ("native", "w8a8")]
_INSERT = "INSERT OR REPLACE INTO answers VALUES (?, ?, ?)"


class Journal:
    """Cells by their state's key. Only the page cache is in memory."""

    def __init__(self, file: ResumeFile, name: str, restart: bool) -> None:
        self._database, self._log, self._name, self._restart = file.database, file.log, name, restart
        self.damaged = file.damaged
        self._seal = ""  # the stamp's digest, which goes into every row's checksum

    def __len__(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM answers").fetchone()[0])

    def has(self, key: bytes) -> bool:
        return bool(self._database.execute("SELECT 1 FROM answers WHERE state = ?", (key,)).fetchone())

    def get(self, key: bytes) -> Cells:
        row = self._database.execute("SELECT checksum, cells FROM answers WHERE state = ?", (key,)).fetchone()
        if row is None or row[0] != self._checksum(key, row[1]):
            raise damaged_error(self._name)
        cells: Cells = json.loads(row[1])
        return cells

    def save(self, answers: Iterable[tuple[bytes, Cells]]) -> None:
        """All of them or, if the process dies, none."""
        texts = [(key, json.dumps(cells)) for key, cells in answers]
        with self._transaction():
            self._database.executemany(_INSERT, ((k, self._checksum(k, text), text) for k, text in texts))

    def count_saved(self, keys: Iterable[bytes]) -> int:
        """How many distinct ones of these keys have an answer."""
        with self._transaction():
            self._database.execute("CREATE TEMP TABLE seen (state BLOB PRIMARY KEY) WITHOUT ROWID")
            insert = "INSERT OR IGNORE INTO seen SELECT state FROM answers WHERE state = ?"
            count = self._database.executemany(insert, zip(keys)).rowcount
            self._database.execute("DROP TABLE seen")
        return count

    def clear(self) -> None:
        self._database.execute("DELETE FROM answers")

    @property
    def before_adapters(self) -> bool:
        """Whether it has answers to resume, from a release that had no decision adapters."""
        earlier = self._resumable_stamp()
        return bool(earlier) and "adapter" not in earlier

    def load_as_saved(self, load: Callable[..., Loaded], **asked: str) -> Loaded:
        """`load(**asked)`, where a `runtime` or `precision` of "auto" means that of the saved answers."""
        earlier = self._resumable_stamp()
        saved = {part: earlier[part] for part in asked if asked[part] == "auto" and part in earlier}
        if saved:
            with suppress(SaysoError):  # another model may not take them, and `begin` says what changed
                return load(**asked | saved)
        return load(**asked)

    def begin(self, stamp: Stamp, upgraded: Callable[[Any], Any], *, reworded: bool = False) -> None:
        """Keep the saved answers that are this run's and whole.

        `upgraded` gives a row of format 1 its present cells, or None. A run in that format goes on in a new
        prompt if its own has been `reworded` since.
        """
        earlier, self._seal = self._stamp(), _digest(stamp)
        changed = _changed_parts(earlier, stamp)
        if reworded and _is_format_1(earlier) and changed == ["prompt"]:
            changed = []
        if changed and len(self) and not self._restart:
            before = f" (at the precision {earlier.get('precision')})" if "precision" in changed else ""
            raise TableError(
                f"The {' and the '.join(changed)} changed since the unfinished run for {self._name}, which has "
                f"{quantity(len(self), 'answer')}.",
                with_restart(
                    f"Run as before{before} to resume it, or pass {{}} to discard it and start again."
                ),
            )

        def first_cells(data: bytes) -> str:
            with suppress(ValueError):
                return json.dumps(cells) if (cells := upgraded(json.loads(data.decode()))) else ""
            return ""

        execute, row = self._database.execute, "CAST(state AS BLOB), CAST(cells AS BLOB)"
        self._database.create_function("first_cells", 1, first_cells)
        self._database.create_function(
            "checksum_of", 2, lambda k, data: self._checksum(k, data.decode("latin-1"))
        )
        with self._transaction():
            if changed:
                self.clear()
            if _is_format_1(earlier):
                execute("UPDATE answers SET cells = first_cells(CAST(cells AS BLOB)) WHERE checksum = ''")
                execute(
                    f"UPDATE answers SET checksum = checksum_of({row}) WHERE checksum = '' AND cells != ''"
                )
            wrong = f"typeof(cells) != 'text' OR checksum IS NOT checksum_of({row})"
            self.damaged |= execute(f"DELETE FROM answers WHERE {wrong}").rowcount > 0
            logged = (row for row in rows_in(self._log) if row[1] == self._checksum(row[0], row[2]))
            self._database.executemany(_INSERT, logged)
            execute("DELETE FROM run")
            self._database.executemany(
                "INSERT INTO run VALUES (?, ?)", [*stamp.items(), ("checksum", self._seal)]
            )
        execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _resumable_stamp(self) -> Stamp:
        return self._stamp() if len(self) and not self._restart else {}

    def _stamp(self) -> Stamp:
        """It is empty if it is damaged. The rows' checksums then still tell which are this run's."""
        stamp = {str(part): str(value) for part, value in self._database.execute("SELECT * FROM run")}
        return stamp if stamp.pop("checksum", None) == _digest(stamp) or _is_format_1(stamp) else {}

    def _checksum(self, key: bytes, cells: str) -> str:
        return hashlib.sha256(self._seal.encode() + key + cells.encode()).hexdigest()[:16]

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._database:
            self._database.execute("BEGIN")
            yield


@contextmanager
def open_journal(
    output: Path | None, restart: bool = False, inputs: Sequence[Path] = ()
) -> Iterator[Journal]:
    """The output's journal or, with no output, a temporary one. Its file is deleted if it is left clear.

    `restart` discards answers that cannot be resumed. Those that can are kept, so the same command always resumes.
    """
    name = "the answers" if output is None else output.name
    with open_resume_file(output, name, restart, inputs) as file:
        yield Journal(file, name, restart)


def _changed_parts(earlier: Stamp, stamp: Stamp) -> list[str]:
    changed = {part for part in stamp if earlier and earlier.get(part) != stamp[part]}
    backends = {(parts.get("runtime"), parts.get("precision")) for parts in (earlier, stamp)}
    if _is_format_1(earlier) and backends.issubset(_EIGHT_BIT):
        changed -= {"runtime", "precision"}
    for result, causes in (("prompt", changed - {"prompt"}), ("runtime", changed & {"precision"})):
        if causes:  # it follows from them
            changed.discard(result)
    return [part for part in stamp if part in changed]


def _is_format_1(stamp: Stamp) -> bool:
    """Only that format has a digest of the input."""
    return "input" in stamp


def _digest(stamp: Stamp) -> str:
    return hashlib.sha256(json.dumps(stamp, sort_keys=True).encode()).hexdigest()[:32]
