"""The labels that an encoder was trained on. It is too sure of those, so they cannot calibrate it."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sayso.checkpoint.interface import Checkpoint
from sayso.decide.digests import folded
from sayso.errors import SaysoError
from sayso.learn.examples import Example, Examples

FILE = "seen.bin"  # sorted digests, end to end; a part of the marker format

_SIZE = 6  # bytes


def read_trained_labels(checkpoint: Checkpoint) -> set[bytes]:
    if checkpoint.markers is None:
        return set()
    path = checkpoint.folder / FILE
    try:
        stored = path.read_bytes() if path.is_file() else b""
    except OSError as error:
        raise SaysoError(f"Cannot read {path}: {error.strerror}.", "Restore it, or train again.") from error
    if len(stored) % _SIZE:
        raise SaysoError(f"{path} is damaged (it was cut short).", "Restore it, or train again.")
    return {stored[start : start + _SIZE] for start in range(0, len(stored), _SIZE)}


def write_trained_labels(earlier: set[bytes], rows: Iterable[Example], folder: Path) -> None:
    digests = earlier | {digest for row in rows for _, digest in _digests(row)}
    (folder / FILE).write_bytes(b"".join(sorted(digests)))


def without_trained_labels(examples: Examples, seen: set[bytes]) -> Examples:
    """Without the labels that training saw, and with a note if there were any."""
    if not seen:
        return examples
    rows = [replace(row, gold=untrained_labels(row, seen)) for row in examples.rows]
    lost = sum(len(old.gold) - len(new.gold) for old, new in zip(examples.rows, rows, strict=True))
    note = f"Labels left out because the encoder was trained on them: {lost:,}."
    notes = [*examples.notes, note] if lost else examples.notes
    return replace(examples, rows=[row for row in rows if row.gold], notes=notes)


def untrained_labels(row: Example, seen: set[bytes]) -> Mapping[str, Any]:
    return (
        {name: row.gold[name] for name, digest in _digests(row) if digest not in seen} if seen else row.gold
    )


def _digests(row: Example) -> Iterator[tuple[str, bytes]]:
    """A digest covers the state and the field's name, so a reworded question still counts as seen."""
    text = folded(row.text)
    for name in row.gold:
        yield name, hashlib.sha256(json.dumps([text, name]).encode()).digest()[:_SIZE]
