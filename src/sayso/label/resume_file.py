"""The SQLite file under a journal: how it is locked, rebuilt after damage, and deleted."""

import hashlib
import mmap
import os
import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from sayso.errors import SaysoError
from sayso.messages import describe_error, with_setting
from sayso.storage import atomic_file, check_format, restrict_to
from sayso.tables.table import TableError, table_errors

FORMAT = 2

SavedRow = tuple[bytes, str, str]  # a state's key, the checksum, and the cells as JSON

_APPLICATION = int.from_bytes(b"SaYr")
_TABLES = [
    "CREATE TABLE run (part TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID",
    "CREATE TABLE answers (state BLOB PRIMARY KEY, checksum TEXT NOT NULL, cells TEXT NOT NULL) WITHOUT ROWID",
]
# SQLite lays a row's columns end to end, so the 16 bytes before a match are its key.
_ROW = re.compile(rb"([0-9a-f]{16})(\[[ -~]*(?<!\])\])")
_LONGEST_NAME = 200  # bytes; a file system allows 255
_LONGEST_LOG = 64 << 20  # bytes; SQLite starts it afresh at about 4 MB
_LOCKED = sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED
_DISK = sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM


@dataclass
class ResumeFile:
    """A locked database whose structure is sound. Its rows have not been checked."""

    database: sqlite3.Connection
    damaged: bool = False
    log: bytes = b""  # as a killed run left it: SQLite drops everything after a damaged frame


def resume_path(output: Path) -> Path:
    target = output.resolve()
    name = target.name.encode(errors="surrogateescape")
    stem = target.name if len(name) <= _LONGEST_NAME else hashlib.sha256(name).hexdigest()
    return target.parent / f".{stem}.sayso-resume"


def rows_in(data: bytes | mmap.mmap) -> Iterator[SavedRow]:
    """Whatever looks like a row in a database's or a log's bytes. It misses rows that overflow their page."""
    for match in _ROW.finditer(data):
        yield data[match.start() - 16 : match.start()], match[1].decode(), match[2].decode()


@contextmanager
def open_resume_file(
    output: Path | None, name: str, restart: bool, inputs: Sequence[Path]
) -> Iterator[ResumeFile]:
    """The output's, no more open than the `inputs`, and deleted if it ends up with no answers. Or a temporary one."""
    path = None if output is None else resume_path(output)
    try:
        file = ResumeFile(_create(_connect(""))) if path is None else _open(path, name, restart, inputs)
        try:
            yield file
        finally:
            _close(file.database, path)
    except sqlite3.Error as error:
        raise _explained(error, path, name) from None


def _open(path: Path, name: str, restart: bool, inputs: Sequence[Path]) -> ResumeFile:
    log, damaged = b"", False
    with suppress(OSError), _log_path(path).open("rb") as stream:
        log = stream.read(_LONGEST_LOG)
    for rebuilt in (False, True):
        with ExitStack() as stack:
            database, sound = stack.enter_context(closing(_connect(path))), False
            for file in (path, _log_path(path)):  # a new log gets the database's mode
                restrict_to(file, inputs)
            with _ignoring_damage():
                database.executescript("BEGIN EXCLUSIVE; COMMIT")
                if _pragma(database, "page_count") <= 1 and not _pragma(database, "application_id"):
                    _create(database)
                version = _pragma(database, "user_version")
                if _pragma(database, "application_id") == _APPLICATION and not restart:
                    _check_version(name, version)
                sound = version in (1, FORMAT) and _is_sound(database)
                if sound and [sql for (sql,) in database.execute("SELECT sql FROM sqlite_master")] == _TABLES:
                    database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
                    database.execute(f"PRAGMA user_version = {FORMAT}")  # a damaged header can forbid writing
                    stack.pop_all()
                    return ResumeFile(database, damaged, log)
            if rebuilt or not os.access(path, os.W_OK):
                break
            damaged = not sound
            _rebuild(database, path, inputs)
    raise _unusable(path)


def _connect(path: Path | str) -> sqlite3.Connection:
    """The first write takes a lock until the connection closes. The system frees it however the process ends."""
    database = sqlite3.connect(path, timeout=0.2, isolation_level=None)
    database.text_factory = lambda data: data.decode(errors="replace")
    database.execute("PRAGMA locking_mode = EXCLUSIVE")
    return database


def _create(database: sqlite3.Connection) -> sqlite3.Connection:
    header = f"PRAGMA application_id = {_APPLICATION}; PRAGMA user_version = {FORMAT}"
    database.executescript(";".join(["BEGIN", header, *_TABLES, "COMMIT"]))
    return database


def _check_version(name: str, version: int) -> None:
    try:
        check_format(f"The unfinished run for {name}", "resume", version, FORMAT)
    except SaysoError as error:
        raise TableError(error.cause, with_restart("Upgrade sayso, or pass {} to start again.")) from None


def _is_sound(database: sqlite3.Connection) -> bool:
    keys = (key for (key,) in database.execute("SELECT state FROM answers"))
    # Older releases of SQLite do not check the keys' order.
    ordered = all(type(a) is type(b) is bytes and a < b for a, b in pairwise(keys))
    return ordered and database.execute("PRAGMA integrity_check(1)").fetchone() == ("ok",)


@table_errors()
def _rebuild(old: sqlite3.Connection, path: Path, inputs: Sequence[Path]) -> None:
    """Replaces the file by one with all that can be read from it. Format 1's rows get an empty checksum."""
    insert = "INSERT OR IGNORE INTO answers VALUES (?, ?, ?)"
    with atomic_file(path) as draft, closing(_create(_connect(draft))) as new, new:
        restrict_to(draft, inputs)
        new.execute("BEGIN")
        with _ignoring_damage():
            new.executemany("INSERT OR IGNORE INTO run VALUES (?, ?)", old.execute("SELECT * FROM run"))
        for checksum in ("checksum", "''"):
            with _ignoring_damage():
                query = f"SELECT state, {checksum}, cells FROM answers WHERE typeof(state) = 'blob'"
                new.executemany(insert, old.execute(query))
        old.close()
        with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
            new.executemany(insert, rows_in(data))
        _log_path(path).unlink(missing_ok=True)


@contextmanager
def _ignoring_damage() -> Iterator[None]:
    """Damage has many codes, such as those of a read-only file or a missing column. It ends the block."""
    try:
        yield
    except (sqlite3.Error, UnicodeDecodeError) as error:
        if _code(error) in (*_LOCKED, *_DISK):
            raise


def _close(database: sqlite3.Connection, path: Path | None) -> None:
    """A file is deleted while it is still locked, where the system allows, so no other run can take it up."""
    files = []
    with suppress(sqlite3.Error):
        # A row's last cell is its error.
        if path and not database.execute("SELECT 1 FROM answers WHERE cells LIKE '%null]'").fetchone():
            files = [_log_path(path), path]
        database.execute("PRAGMA journal_mode = OFF")  # folds the log into the file, and deletes it
    for _ in range(2):  # Windows deletes only a file that is closed
        with suppress(OSError):
            while files:
                files[0].unlink(missing_ok=True)
                del files[0]
        database.close()


def _log_path(path: Path) -> Path:
    return path.with_name(f"{path.name}-wal")


def _pragma(database: sqlite3.Connection, name: str) -> int:
    return int(database.execute(f"PRAGMA {name}").fetchone()[0])


def _code(error: BaseException) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _explained(error: sqlite3.Error, path: Path | None, name: str) -> TableError:
    if _code(error) in _LOCKED:
        return TableError(f"Another run is writing {name}.", "Wait for it, or choose another name.")
    if _code(error) == sqlite3.SQLITE_CANTOPEN and path:
        return _unusable(path)
    if _code(error) not in _DISK:
        return damaged_error(name)
    full = _code(error) == sqlite3.SQLITE_FULL
    cause = "the disk is full" if full else f"{describe_error(error)}, as on a full disk"
    fix = "Free some space, or set TMPDIR." if path is None else "Free some space and run again to resume."
    return TableError(f"Cannot save the progress of {name}: {cause}.", fix)


def _unusable(path: Path) -> TableError:
    return TableError(f"Cannot write to {path}.", "Check who may, or choose another name for the output.")


def damaged_error(name: str) -> TableError:
    return TableError(f"The resume file for {name} was damaged during the run.", "Run again to repair it.")


def with_restart(fix: str) -> str:
    return with_setting(fix, "restart=True", "--restart")
