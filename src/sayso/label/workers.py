"""What a Ray worker needs, how many a cluster has room for, and asking its autoscaler for more."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from sayso.errors import SaysoError
from sayso.label.decide import BatchDecider
from sayso.label.labeller import Shipment
from sayso.label.plan import LabelPlan
from sayso.label.ray_start import LOCAL
from sayso.messages import quantity

_WORKER_BYTES = 2 << 30  # enough for the default model
# Ray does not tell a cluster that can grow from one that cannot, and would wait for ever on the second.
_WAIT_SECONDS = 900
_POLL_SECONDS = 3


@dataclass(frozen=True)
class WorkerPool:
    """The workers, and what each of them loads."""

    address: str
    model: Shipment
    workers: int | None = None
    runtime: str = "auto"
    precision: str = "auto"
    device: str = "cpu"  # Ray hides no GPU from a worker that reserved none
    threads: int = 1
    before_adapters: bool = False  # as for `BatchDecider`

    def __post_init__(self) -> None:
        for flag, number in (("--workers", self.workers), ("--threads", self.threads)):
            if number is not None and number < 1:
                raise SaysoError(f"{flag} is {number}.", "Give 1 or more.")
        if self.device not in ("cpu", "cuda"):
            raise SaysoError("Ray gives each worker a GPU of its own.", "Give cpu or cuda as --device.")

    @property
    def needs(self) -> dict[str, int]:
        return {"CPU": self.threads} | ({"GPU": 1} if self.device == "cuda" else {})

    def load(self, plan: LabelPlan) -> BatchDecider:
        decider = self.model.open(self.runtime, self.precision, self.device, self.threads)
        return BatchDecider(decider, plan, self.before_adapters)


class Room(NamedTuple):
    """The workers that a cluster can take."""

    now: int
    most: int | None  # None leaves it to Ray Data, which asks the autoscaler for more while all are busy
    memory: int  # the bytes that each reserves, so that new machines are not overfilled


def room_for(ray: Any, pool: WorkerPool) -> Room:
    machines = _machines(ray, pool)
    free = int(min(ray.available_resources().get(name, 0) // each for name, each in pool.needs.items()))
    each = int(min(_WORKER_BYTES, max((memory for _, memory in machines), default=0)))
    fit = sum(
        min(count, int(memory // each)) if each and not pool.workers else count for count, memory in machines
    )
    now = max(min(fit, free, pool.workers or fit), 1)
    if pool.workers or pool.address == LOCAL:
        return Room(now, pool.workers or max(fit, 1), 0)
    return Room(now, None, each)


@contextmanager
def machines_for(ray: Any, pool: WorkerPool, say: Callable[[str], None]) -> Iterator[None]:
    """Asks the autoscaler for the workers that do not fit yet, and waits until one does."""
    wanted, fit = pool.workers or 1, sum(count for count, _ in _machines(ray, pool))
    needs = quantity(pool.threads, "CPU") + (" and a GPU" if pool.device == "cuda" else "")
    lacking = f"No machine of the Ray cluster has {needs}."
    refusal = SaysoError(lacking, "Add one, or change --threads or --device.")
    if fit >= wanted or pool.address == LOCAL:
        if not fit:
            raise refusal
        yield
        return
    if not fit:
        say(f"{lacking} Asking its autoscaler, and waiting up to {_WAIT_SECONDS // 60} minutes.")
    try:
        for _ in range(_WAIT_SECONDS // _POLL_SECONDS):
            ray.autoscaler.sdk.request_resources(bundles=[pool.needs] * wanted)  # any job can overwrite it
            if _machines(ray, pool):
                break
            time.sleep(_POLL_SECONDS)
        else:
            raise refusal
        yield
    finally:
        with suppress(ray.exceptions.RayError):
            ray.autoscaler.sdk.request_resources(bundles=[])  # or the machines would be kept for good


def _machines(ray: Any, pool: WorkerPool) -> list[tuple[int, float]]:
    """For each machine with the processors for a worker: for how many, and its bytes of memory."""
    alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    counts = [int(min(has.get(name, 0) // each for name, each in pool.needs.items())) for has in alive]
    return [(count, has.get("memory", 0)) for count, has in zip(counts, alive, strict=True) if count]
