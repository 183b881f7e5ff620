"""Finds a GGUF model: at a path, in the hub's cache, or on the hub."""

import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from sayso.checkpoint.gguf.checkpoint import GgufCheckpoint, check_headers, explained
from sayso.checkpoint.gguf.header import MAGIC, Header, read_header
from sayso.checkpoint.gguf.names import choose, parts_of, split_tag
from sayso.checkpoint.snapshot import HubSnapshot, find_cached, is_snapshot
from sayso.errors import SaysoError

_TIMEOUT = 30  # seconds
_ANOTHER = "Choose another of its files."


def open_gguf(file: Path) -> GgufCheckpoint:
    """Any part stands for the whole. The file may have any name, as those that Ollama keeps do."""
    file = file.parent.resolve() / file.name  # a link keeps its name, by which the other parts are found
    with explained(file, "Check its permissions."), file.open("rb") as stream:
        if file.suffix.lower() != ".gguf" and stream.read(len(MAGIC)) != MAGIC:
            raise SaysoError(
                f"{file} is not a folder or a GGUF file.", "Give the folder of the model that it is in."
            )
    root = next(filter(is_snapshot, file.parents), None)
    folder, snapshot = root or file.parent, HubSnapshot(str(root), root) if root else None
    parts = parts_of(file.relative_to(folder).as_posix())
    if missing := [name for name in parts if not (folder / name).is_file()]:
        raise SaysoError(f"{folder / missing[0]} is missing.", f"Put all {len(parts)} parts in one folder.")
    return GgufCheckpoint(str(folder / parts[0]), folder, parts, snapshot).complete()


def cached_gguf(name: str, revision: str | None) -> GgufCheckpoint | None:
    """`name` is OWNER/REPO:TAG."""
    repository, tag = split_tag(name)

    def if_complete(snapshot: HubSnapshot) -> GgufCheckpoint | None:
        with suppress(SaysoError):  # a later commit may have such a file
            parts = choose(repository, tag, snapshot.files)
            if all((snapshot.path / part).is_file() for part in parts):
                return _of_snapshot(name, snapshot, parts)
        return None

    found = find_cached(repository, revision, if_complete)
    return found and found.complete()


def fetch_gguf(name: str, snapshot: HubSnapshot, fetch: Callable[[str], None]) -> GgufCheckpoint:
    """Reads the headers first, so that nothing is downloaded in vain."""
    parts = choose(*split_tag(name), snapshot.files)
    if lacking := [part for part in parts if not snapshot.has(part)]:
        raise SaysoError(f"{snapshot.name} has no {lacking[0]}.", _ANOTHER)
    if not all((snapshot.path / part).is_file() for part in parts):
        headers = [_remote_header(snapshot, part) for part in parts]
        check_headers([Path(snapshot.name, part) for part in parts], headers, _ANOTHER)
    for part in parts:
        fetch(part)
    (checkpoint := _of_snapshot(name, snapshot, parts)).verify()
    return checkpoint.complete()


def _of_snapshot(name: str, snapshot: HubSnapshot, parts: tuple[str, ...]) -> GgufCheckpoint:
    return GgufCheckpoint(name, snapshot.path, parts, snapshot, revision=snapshot.revision)


def _remote_header(snapshot: HubSnapshot, file: str) -> Header:
    """It hangs up where the weights begin."""
    import huggingface_hub as client
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

    url = client.hf_hub_url(snapshot.name, file, revision=snapshot.revision)
    size, headers = (snapshot.listing or {})[file]["size"], build_hf_headers()
    with client.get_session().stream("GET", url, headers=headers, timeout=_TIMEOUT) as response:
        client.hf_raise_for_status(response)
        with explained(Path(snapshot.name, file), _ANOTHER):
            return read_header(io.BufferedReader(_Arriving(response.iter_bytes())), size)


class _Arriving(io.RawIOBase):
    """A response's chunks, as a file."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count
