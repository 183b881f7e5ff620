"""The distinct texts of the input, in an order that depends only on a seed and on each text.

So rows may be moved, added or removed between runs. Two thirds of the texts are kept for drawing at random, and the
model chooses among the others. Were the random rows drawn from what choosing has left, they would be the easy ones.
"""

import hashlib
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from sayso.decide.states import state_text
from sayso.label.sample import DistinctDraw
from sayso.learn.fitting import MAX_STATES
from sayso.learn.sampling import Candidate, candidates, id_columns
from sayso.messages import with_setting
from sayso.tables.cells import cell_text
from sayso.tables.columns import StateColumns
from sayso.tables.table import Row, Table, TableError

_RANDOM_SHARE = 2 / 3
_SKETCH = 400  # keys


@dataclass(frozen=True, slots=True)
class Drawn:
    key: str
    text: str
    row: Row  # with only the columns that the table of labels copies
    rank: float


class Draw:
    """It holds no more of a large file than a fit could take."""

    def __init__(self, table: Table, state: StateColumns, seed: int) -> None:
        self.table, self.state, self._seed = table, state, str(seed).encode()
        self.ids = sorted(id_columns(table) - set(state.positions))
        self.notes: list[str] = []
        self._keys: set[bytes] = set()
        random, others = (DistinctDraw[Drawn](MAX_STATES, attrgetter("rank")) for _ in range(2))
        for found in candidates(table, state, self.notes):
            if found.key not in self._keys:
                self._keys.add(found.key)
                drawn = self.drawn(found)
                (random if drawn.rank < _RANDOM_SHARE else others).offer(found.key, drawn)
        if not self._keys:
            fix = with_setting("Check the file and {}.", "column=", "--column")
            raise TableError(f"{table.name} has no row with text to label.", fix)
        self.random, self.choosable = random.rows(), others.rows()
        self._kept = {drawn.key: drawn for drawn in (*self.random, *self.choosable)}

    def __len__(self) -> int:
        return len(self._keys)

    def __contains__(self, key: str) -> bool:
        return bytes.fromhex(key) in self._keys

    def is_random(self, key: str) -> bool:
        return self._rank(bytes.fromhex(key)) < _RANDOM_SHARE

    def drawn(self, found: Candidate) -> Drawn:
        cells = tuple(found.row.cells[position] for position in (*self.ids, *self.state.positions))
        return Drawn(found.key.hex(), found.text, Row(found.row.number, cells), self._rank(found.key))

    def get(self, key: str) -> Drawn | None:
        return self._kept.get(key)

    def keep(self, drawn: Drawn) -> None:
        """Holds a row that is offered for another reason than its rank."""
        self._kept.setdefault(drawn.key, drawn)

    def find(self, key: str) -> Drawn | None:
        """Reads the file again if the row is not held. None if the row, or the file, has gone since."""
        if key not in self._kept and key in self:
            with suppress(StopIteration, TableError):
                rows = candidates(self.table, self.state, [])
                self.keep(self.drawn(next(found for found in rows if found.key.hex() == key)))
        return self.get(key)

    @property
    def sketch(self) -> list[str]:
        """The first keys of the draw: a MinHash of the texts."""
        return [drawn.key for drawn in (*self.random, *self.choosable)[:_SKETCH]]

    def overlap(self, sketch: Collection[str]) -> float:
        """Of the texts in this input or the sketched one, about what share is in both."""
        own, other = set(self.sketch), set(sketch)
        first = sorted(own | other, key=lambda key: self._rank(bytes.fromhex(key)))[:_SKETCH]
        return sum(key in own and key in other for key in first) / len(first)

    def place(self, drawn: Drawn) -> str:
        """Where the user would find it."""
        named = self.table.of_documents and self.ids
        return cell_text(drawn.row.cells[0]) if named else f"{self.table.unit} {drawn.row.number}"

    def own_state(self, drawn: Drawn) -> object:
        positions = tuple(range(len(self.ids), len(drawn.row.cells)))
        return StateColumns(self.state.names, positions).state(drawn.row)

    def texts(self, state: Any) -> list[str]:
        """One for each column of a state."""
        return list(map(cell_text, state.values())) if len(self.state.names) > 1 else [state_text(state)]

    def _rank(self, key: bytes) -> float:
        return int.from_bytes(hashlib.sha256(self._seed + key).digest()[:6]) / 2**48
