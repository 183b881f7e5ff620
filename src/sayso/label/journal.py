"""The answers so far, on disk: what a killed run resumes from, and how a repeated state is recognised."""

import hashlib
import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from sayso.errors import SaysoError
from sayso.label.plan import Cells
from sayso.messages import describe_error, with_setting
from sayso.storage import check_format
from sayso.tables.table import TableError

Stamp = dict[str, str]  # what the cells depend on, each part under the name that a message gives it
Loaded = TypeVar("Loaded")

FORMAT = 1

_APPLICATION = int.from_bytes(b"SaYr")
_LONGEST_NAME = 200  # bytes; a file system allows 255


def resume_path(output: Path) -> Path:
    target = output.resolve()
    name = target.name.encode(errors="surrogateescape")
    stem = target.name if len(name) <= _LONGEST_NAME else hashlib.sha256(name).hexdigest()
    return target.parent / f".{stem}.sayso-resume"


class Journal:
    """Cells by their state's key. Only the page cache is in memory."""

    def __init__(self, database: sqlite3.Connection, name: str, restart: bool) -> None:
        self._database, self._name, self._restart = database, name, restart

    def has(self, key: bytes) -> bool:
        return bool(self._database.execute("SELECT 1 FROM answers WHERE state = ?", (key,)).fetchone())

    def get(self, key: bytes) -> Cells:
        (text,) = self._database.execute("SELECT cells FROM answers WHERE state = ?", (key,)).fetchone()
        cells: Cells = json.loads(text)
        return cells

    def save(self, answers: Iterable[tuple[bytes, Cells]]) -> None:
        """All of them or, if the process dies, none."""
        rows = [(key, json.dumps(cells)) for key, cells in answers]
        with self._database:
            self._database.execute("BEGIN")
            self._database.executemany("INSERT OR IGNORE INTO answers VALUES (?, ?)", rows)

    def load_as_saved(self, load: Callable[..., Loaded], **asked: str) -> Loaded:
        """`load(**asked)`, where a `runtime` or `precision` of "auto" means that of the saved answers."""
        earlier = {} if self._restart or not self._count() else self._stamp()
        saved = {part: earlier[part] for part in asked if asked[part] == "auto" and part in earlier}
        if saved:
            with suppress(SaysoError):  # another model may not take them, and `begin` says what changed
                return load(**asked | saved)
        return load(**asked)

    def begin(self, stamp: Stamp) -> int:
        """Check that the saved answers are this run's, and count them."""
        saved, earlier = self._count(), self._stamp()
        changed = [part for part in stamp if earlier.get(part) != stamp[part]]
        if len(changed) > 1 and "prompt" in changed:
            changed.remove("prompt")  # it follows from the others
        if saved and changed and not self._restart:
            before = f" (at the precision {earlier.get('precision')})" if "precision" in changed else ""
            raise TableError(
                f"The {' and the '.join(changed)} changed since the unfinished run for {self._name}, which has "
                f"{saved:,} answers.",
                _with_restart(
                    f"Run as before{before} to resume it, or pass {{}} to discard it and start again."
                ),
            )
        with self._database:
            self._database.execute("BEGIN")
            if changed:
                self._database.execute("DELETE FROM answers")
            self._database.execute("DELETE FROM run")
            self._database.executemany("INSERT INTO run VALUES (?, ?)", stamp.items())
        return 0 if changed else saved

    def _count(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM answers").fetchone()[0])

    def _stamp(self) -> Stamp:
        return dict(self._database.execute("SELECT part, value FROM run"))


@contextmanager
def open_journal(output: Path | None, restart: bool = False) -> Iterator[Journal]:
    """The output's resume file, locked, and deleted when the block succeeds. With no output, a temporary one.

    `restart` discards a file that cannot be resumed. One that can is kept, so the same command always resumes.
    """
    path = None if output is None else resume_path(output)
    name = "the answers" if output is None else output.name
    try:
        database = _connect(path, name, restart)
        finished = False
        try:
            yield Journal(database, name, restart)
            finished = True
        finally:
            _close(database, path, finished)
    except sqlite3.Error as error:
        raise _explained(error, path, name) from None


def _connect(path: Path | None, name: str, restart: bool) -> sqlite3.Connection:
    database = sqlite3.connect(path or "", timeout=0.2, isolation_level=None)
    try:
        # The lock is held until the connection closes, and the system frees it however the process ends.
        database.execute("PRAGMA locking_mode = EXCLUSIVE")
        database.execute("BEGIN EXCLUSIVE")
        database.execute("COMMIT")
        application, version = (
            database.execute(f"PRAGMA {key}").fetchone()[0] for key in ("application_id", "user_version")
        )
        usable = (application, version) in ((0, 0), (_APPLICATION, FORMAT))
        if not (usable or restart):
            check_format(f"The unfinished run for {name}", "resume", version, FORMAT)
            raise _damaged(name)
        if usable and (not restart or database.execute("PRAGMA quick_check(1)").fetchone() == ("ok",)):
            database.executescript(f"""
                PRAGMA journal_mode = WAL;
                PRAGMA synchronous = NORMAL;
                BEGIN;
                PRAGMA application_id = {_APPLICATION};
                PRAGMA user_version = {FORMAT};
                CREATE TABLE IF NOT EXISTS run (part TEXT PRIMARY KEY, value TEXT NOT NULL);
                CREATE TABLE IF NOT EXISTS answers (state BLOB PRIMARY KEY, cells TEXT NOT NULL) WITHOUT ROWID;
                COMMIT;
            """)
            return database
    except BaseException as error:
        if not (restart and _is_damage(error)):
            database.close()
            raise
    _close(database, path, discard=True)
    return _connect(path, name, restart=False)


def _close(database: sqlite3.Connection, path: Path | None, discard: bool) -> None:
    """A file is deleted while it is still locked, where the system allows, so no other run can take it up."""
    with suppress(sqlite3.Error):
        discard = discard or database.execute("SELECT 1 FROM answers LIMIT 1").fetchone() is None
    with suppress(sqlite3.Error):
        database.execute("PRAGMA journal_mode = OFF")  # folds the log into the file, and deletes it
    files = [path.with_name(f"{path.name}-wal"), path] if path and discard else []
    for _ in range(2):  # Windows deletes only a file that is closed
        with suppress(OSError):
            while files:
                files[0].unlink(missing_ok=True)
                del files[0]
        database.close()


def _code(error: BaseException) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _is_damage(error: BaseException) -> bool:
    return _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _explained(error: sqlite3.Error, path: Path | None, name: str) -> TableError:
    if _code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        return TableError(f"Another run is writing {name}.", "Wait for it, or choose another name.")
    if _is_damage(error):
        return _damaged(name)
    full = _code(error) == sqlite3.SQLITE_FULL
    cause = "the disk is full" if full else f"{describe_error(error)}, as on a full disk"
    fix = "Free some space, or set TMPDIR." if path is None else "Free some space and run again to resume."
    return TableError(f"Cannot save the progress of {name}: {cause}.", fix)


def _damaged(name: str) -> TableError:
    return TableError(f"The resume file for {name} is damaged.", _with_restart("Pass {} to start again."))


def _with_restart(fix: str) -> str:
    return with_setting(fix, "restart=True", "--restart")
