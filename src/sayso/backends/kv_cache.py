"""The KV cache of the OpenVINO and torch runtimes: which slot each token lives in, and which slots it may see.

An arena is a fixed number of slots that is only ever appended to. A prefix is a list of slots, so
beams, fields and chat turns share what they have in common, and a pass writes its new keys behind the
last live slot and reads everything in place. Slots are copied only when an arena is full or mostly
holds other branches; then those in use move to a new one.

Attention's sums depend, in their last bit, on the slots that tokens have, and low precision magnifies
that. So a prompt that continues a cached start moves too, if other tokens lie in its way.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sayso.arrays import Ints, ints
from sayso.backends.readout import States, Wanted, wanted_nodes
from sayso.fork_safety import ForkSafeLock
from sayso.runtime.protocol import STEP_TOKENS, Request

_HEADROOM = 320  # free slots in a new arena: room for a typical state and its fields
_STRIDE = 32  # attention widths are multiples of this, so that compiled kernels are reused
_GROUP = 96  # by default, dropped trees attend together until they have this many tokens

Zeros = Callable[[Any, tuple[int, ...]], Any]
"""Makes a zeroed array of the given shape, of the same library, type and device as its first argument."""


def _round_up(slots: int) -> int:
    return -(-slots // _STRIDE) * _STRIDE


class Arena:
    """Keys and values for `capacity` tokens, as NumPy arrays or tensors."""

    def __init__(self, capacity: int, zeros: Zeros) -> None:
        self.capacity = capacity
        self.layers: dict[int, tuple[Any, ...]] = {}  # keys and values, each [heads, capacity, size]
        self._zeros = zeros
        self._prefixes: weakref.WeakSet[SlotPrefix] = weakref.WeakSet()
        self._lock = ForkSafeLock()

    def prefix(self, slots: Ints) -> SlotPrefix:
        prefix = SlotPrefix(self, slots)
        with self._lock:
            self._prefixes.add(prefix)
        return prefix

    def used(self) -> int:
        """The first slot past every live prefix."""
        with self._lock:
            return max((int(prefix.slots[-1]) + 1 for prefix in self._prefixes), default=0)

    def write(self, layer: int, slot: int, *arrays: Any) -> tuple[Any, ...]:
        """Store keys and values, each [heads, tokens, size], from `slot` on. Returns the whole layer."""
        if layer not in self.layers:
            self.layers[layer] = tuple(
                self._zeros(new, (new.shape[0], self.capacity, new.shape[2])) for new in arrays
            )
        for stored, new in zip(self.layers[layer], arrays, strict=True):
            stored[:, slot : slot + new.shape[1]] = new
        return self.layers[layer]


@dataclass(frozen=True, eq=False)
class SlotPrefix:
    arena: Arena
    slots: Ints  # ascending

    def __len__(self) -> int:
        return len(self.slots)

    @property
    def nbytes(self) -> int:
        return sum(int(array.nbytes) for layer in list(self.arena.layers.values()) for array in layer)

    def head(self, length: int) -> SlotPrefix:
        return self.arena.prefix(self.slots[:length])


@dataclass(frozen=True, eq=False)
class RequestSlots:
    """Where one request lives during a pass."""

    index: int  # among the pass's requests
    request: Request
    prefix_slots: Ints
    slot: int  # of the tree's first node
    row: int  # of the tree's first node, among the pass's tokens


@dataclass(frozen=True, eq=False)
class Group:
    """Requests that attend in one call. They take consecutive rows, and consecutive slots of one arena."""

    arena: Arena
    spans: Sequence[RequestSlots]

    @property
    def rows(self) -> range:
        return range(self.spans[0].row, self.spans[-1].row + len(self.spans[-1].request.tree))

    def slot(self, row: int) -> int:
        return self.spans[0].slot + row - self.spans[0].row

    def width(self, rows: range) -> int:
        """How many slots `rows` must attend over."""
        return _round_up(self.slot(rows.stop))

    def visible(self, rows: range, width: int, window: int | None = None) -> NDArray[np.bool_]:
        """[rows, width]: the slots that each row sees, within its last `window` positions if given."""
        visible = np.zeros((len(rows), width), np.bool_)
        for span in self.spans:
            tree = span.request.tree
            first, stop = max(rows.start - span.row, 0), min(rows.stop - span.row, len(tree))
            if first >= stop:
                continue
            mine = visible[span.row + first - rows.start : span.row + stop - rows.start]
            mine[0, span.prefix_slots] = True
            mine[1:] = mine[0]
            mine[:, span.slot : span.slot + stop] = tree.visible[first:stop, :stop]
            if window is not None:  # slots ascend along a path, so the window is the last ones visible
                mine &= np.cumsum(mine[:, ::-1], axis=1)[:, ::-1] <= window
        return visible


class Placement:
    """One pass laid out: its tokens in rows, and its requests in groups.

    Groups of dropped trees reuse the same free slots, so each must attend before the next one writes.
    With `group=1` each such tree has the slots that it would have alone.
    """

    def __init__(self, requests: Sequence[Request], zeros: Zeros, group: int = _GROUP) -> None:
        self.groups: list[Group] = []
        self._rows, self._group = 0, group
        families: dict[object, list[int]] = {}
        for index, request in enumerate(requests):
            home = index if request.prefix is None else _slot_prefix(request).arena
            families.setdefault(home, []).append(index)
        for family in families.values():
            self._place({index: requests[index] for index in family}, zeros)
        laid = [span for group in self.groups for span in group.spans]
        self.tokens = np.concatenate([span.request.tree.tokens for span in laid])
        self.positions = np.concatenate([span.request.tree.depths + span.request.start for span in laid])
        self.spans = sorted(laid, key=lambda span: span.index)

    def adapted_rows(self) -> dict[str, Ints]:
        """The rows that each adapter acts on."""
        rows: dict[str, list[int]] = {}
        for span in self.spans:
            request = span.request
            if request.adapter is not None:
                nodes = range(max(request.adapter_start, 0), len(request.tree))
                rows.setdefault(request.adapter, []).extend(span.row + node for node in nodes)
        return {name: ints(own) for name, own in rows.items() if own}

    def wanted_rows(self, layers: int) -> tuple[list[States], Wanted]:
        """Empty states for each request, and the rows that will fill them, in order."""
        states: list[States] = [{} for _ in self.spans]
        wanted: Wanted = {}
        for span in (span for group in self.groups for span in group.spans):
            for layer, nodes in wanted_nodes(span.request, layers).items():
                held = states[span.index][layer] = {}
                wanted.setdefault(layer, []).extend((span.row + node, held, node) for node in nodes)
        return states, wanted

    def kept(self) -> list[list[SlotPrefix]]:
        """Each request's new prefixes. Call it once the pass has written its keys."""
        kept: list[list[SlotPrefix]] = [[] for _ in self.spans]
        for group in self.groups:
            for span in group.spans:
                for node in span.request.keep:
                    slots = np.concatenate([span.prefix_slots, span.slot + span.request.tree.path(node)])
                    kept[span.index].append(group.arena.prefix(slots))
        return kept

    def _place(self, family: dict[int, Request], zeros: Zeros) -> None:
        keeping = [index for index, request in family.items() if request.keep]
        dropping = list(
            _batches({index: request for index, request in family.items() if not request.keep}, self._group)
        )
        kept_slots, *dropped_slots = (
            sum(len(family[i].tree) for i in batch) for batch in (keeping, *dropping)
        )
        arena, free, slots = _make_room(family, kept_slots + max(dropped_slots, default=0), zeros)
        for batch, slot in [(keeping, free), *((batch, free + kept_slots) for batch in dropping)]:
            spans = []
            for index in batch:
                spans.append(RequestSlots(index, family[index], slots[index], slot, self._rows))
                slot += len(family[index].tree)
                self._rows += len(family[index].tree)
            if spans:
                self.groups.append(Group(arena, spans))


def _slot_prefix(request: Request) -> SlotPrefix:
    if not isinstance(request.prefix, SlotPrefix):
        raise TypeError("This prefix was made by another runtime.")
    return request.prefix


def _batches(requests: dict[int, Request], size: int) -> Iterator[list[int]]:
    batch: list[int] = []
    tokens = 0
    for index, request in requests.items():
        batch.append(index)
        tokens += len(request.tree)
        if tokens >= size:
            yield batch
            batch, tokens = [], 0
    if batch:
        yield batch


def _make_room(family: dict[int, Request], room: int, zeros: Zeros) -> tuple[Arena, int, dict[int, Ints]]:
    """An arena with the family's prefixes and `room` more slots; its first free slot; each prefix's slots."""
    first = next(iter(family.values()))
    old = Arena(0, zeros) if first.prefix is None else _slot_prefix(first).arena
    slots = {i: ints([]) if r.prefix is None else _slot_prefix(r).slots for i, r in family.items()}
    used = old.used()
    in_use = np.zeros(used, np.bool_)
    for own in slots.values():
        in_use[own] = True
    needed = np.flatnonzero(in_use)
    prompt = len(family) == 1 and first.keep and len(first.tree) > STEP_TOKENS
    if used + room <= old.capacity and used - len(needed) <= (0 if prompt else max(_GROUP, len(needed) // 2)):
        return old, used, slots
    size = len(needed) + room
    new = Arena(_round_up(size + size // 8 + _HEADROOM), zeros)
    for layer, arrays in old.layers.items():
        new.write(layer, 0, *(array[:, needed] for array in arrays))
    return new, len(needed), {index: ints(np.searchsorted(needed, own)) for index, own in slots.items()}
