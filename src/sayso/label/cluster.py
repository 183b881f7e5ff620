"""Labels on Ray Data. This process reads, saves and writes as in any run; only the new states travel."""

import json
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from sayso.errors import SaysoError
from sayso.label.batches import cut_batches
from sayso.label.journal import Journal, open_journal
from sayso.label.labeller import Shipment
from sayso.label.labelling import Progress, labelled_rows, resume
from sayso.label.ray_start import ray_session
from sayso.label.step import Layout, Stamp, Step
from sayso.label.summary import LabelSummary, Tally
from sayso.label.work import Work
from sayso.messages import describe_error, quantity

# A round of batches is held in memory, and its workers load the model afresh. This is minutes of work.
_ROUND_BATCHES = 2000
_ROUND_BATCHES_PER_WORKER = 200
_ROUND_BYTES = 1 << 30
_WORKER_BYTES = 2 << 30  # enough for the default model


@dataclass(frozen=True)
class Pool:
    """The workers, and what each of them loads."""

    address: str
    model: Shipment
    workers: int | None = None
    runtime: str = "auto"
    precision: str = "auto"
    device: str | None = None
    threads: int = 1

    def __post_init__(self) -> None:
        for flag, number in (("--workers", self.workers), ("--threads", self.threads)):
            if number is not None and number < 1:
                raise SaysoError(f"{flag} is {number}.", "Give 1 or more.")
        if self.device not in (None, "cpu", "cuda"):
            raise SaysoError("On Ray, --device is cpu or cuda: Ray gives each worker a GPU of its own.")

    @property
    def needs(self) -> dict[str, int]:
        return {"num_cpus": self.threads} | ({"num_gpus": 1} if self.device == "cuda" else {})

    def open_step(self, layout: Layout) -> Step:
        return Step(self.model.open(self.runtime, self.precision, self.device, self.threads), layout)


class _Worker:
    """One model, in one actor."""

    def __init__(self, pool: Pool, layout: Layout, stamp: Stamp) -> None:
        self._pool, self._layout, self._stamp = pool, layout, stamp
        self._step: Step | None = None

    def __call__(self, batch: Any) -> Any:
        if self._step is None:  # not in __init__, whose errors Ray reports as a dead actor
            step = self._pool.open_step(self._layout)
            if differing := [part for part, value in step.stamp.items() if value != self._stamp[part]]:
                raise SaysoError(
                    f"The workers differ in their {differing[0]}.",
                    "Give every machine the same model and sayso.",
                )
            self._step = step
        cells = self._step([json.loads(state) for state in batch["state"].to_pylist()])
        return batch.drop_columns("state").append_column("cells", pa.array(map(json.dumps, cells)))


def _stamp_of(pool: Pool, layout: Layout) -> Stamp:
    return pool.open_step(layout).stamp


def label_on_ray(
    work: Work,
    pool: Pool,
    *,
    restart: bool = False,
    progress: Progress | None = None,
    say: Callable[[str], None] | None = None,
) -> LabelSummary:
    """An answer is saved under its state's key, so one that comes late or twice changes nothing."""
    tally = Tally(work.table, work.layout)
    with open_journal(work.path, restart) as journal:
        with ray_session(pool.address) as ray, _quiet(), _own_errors(ray):
            fewest, most = _worker_counts(ray, pool)
            probe = ray.remote(max_calls=1, **pool.needs)(_stamp_of)  # its process ends, and frees the model
            stamp = ray.get(probe.remote(pool, work.layout))
            began = time.perf_counter()
            resumed = resume(work, journal, stamp, say)
            if say is not None:
                say(
                    f"Running on up to {quantity(most, 'worker')} of {quantity(pool.threads, 'thread')} each."
                )
            done = 0
            for blocks, ready in _rounds(
                work, journal, max(_ROUND_BATCHES, most * _ROUND_BATCHES_PER_WORKER)
            ):
                done += ready
                size = min(most, len(blocks))
                answers = ray.data.from_blocks(blocks).map_batches(
                    _Worker,
                    fn_constructor_args=(pool, work.layout, stamp),
                    batch_size=None,  # a block is a batch
                    batch_format="pyarrow",
                    compute=ray.data.ActorPoolStrategy(min_size=min(fewest, size), max_size=size),
                    **pool.needs,
                )
                for block in answers.iter_batches(
                    batch_size=None, batch_format="pyarrow", prefetch_batches=0
                ):
                    keys, cells, rows = (block[name].to_pylist() for name in ("key", "cells", "rows"))
                    journal.save(zip(keys, map(json.loads, cells), strict=True))
                    tally.decided += len(keys)
                    done += sum(rows)
                    if progress is not None:
                        progress(done, work.table.count)
        work.write(labelled_rows(work, journal, None, tally))
    return tally.summary(resumed, time.perf_counter() - began, [*work.table.notes, *work.notes])


def _rounds(work: Work, journal: Journal, most: int) -> Iterator[tuple[list[Any], int]]:
    """Blocks of new states, and the number of rows since the last round that needed none."""
    blocks: list[Any] = []
    sent: set[bytes] = set()
    ready = size = 0

    def known(key: bytes) -> bool:
        return key in sent or journal.has(key)

    for batch in cut_batches(work.table.rows(), work.state.state, known, len(work.layout.schema)):
        if not batch.states:
            ready += len(batch.rows)
            continue
        sent.update(batch.states)
        states = [json.dumps(state) for state in batch.states.values()]
        rows = [len(batch.rows)] + [0] * (len(states) - 1)  # for the progress bar
        blocks.append(pa.table({"key": list(batch.states), "state": states, "rows": rows}))
        size += blocks[-1].nbytes
        if len(blocks) >= most or size >= _ROUND_BYTES:
            yield blocks, ready
            blocks, ready, size = [], 0, 0
            sent.clear()
    if blocks:
        yield blocks, ready


def _worker_counts(ray: Any, pool: Pool) -> tuple[int, int]:
    """How many workers to wait for, and how many to grow to. Ray would wait for ever for one that fits nowhere."""
    room = roomy = 0
    for node in ray.nodes():
        has = node["Resources"] if node["Alive"] else {}
        fit = int(has.get("CPU", 0) // pool.threads)
        fit = min(fit, int(has.get("GPU", 0))) if pool.device == "cuda" else fit
        room += fit
        roomy += min(fit, max(int(has.get("memory", 0) // _WORKER_BYTES), 1))
    if not room:
        needs = quantity(pool.threads, "CPU") + " and a GPU" * (pool.device == "cuda")
        raise SaysoError(
            f"No machine of the Ray cluster has {needs}.", "Add one, or change --threads or --device."
        )
    most = pool.workers or roomy
    free = int(ray.available_resources().get("CPU", 0) // pool.threads)
    return max(min(most, room, free), 1), most


@contextmanager
def _quiet() -> Iterator[None]:
    """Ray Data's own bars and messages would bury ours."""
    import ray.data

    context = ray.data.DataContext.get_current().copy()
    context.enable_progress_bars = context.enable_operator_progress_bars = False
    context.print_on_execution_start = False
    context.actor_init_retry_on_errors = True
    logger = logging.getLogger("ray.data")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with ray.data.DataContext.current(context):
            yield
    finally:
        logger.setLevel(level)


@contextmanager
def _own_errors(ray: Any) -> Iterator[None]:
    try:
        yield
    except ray.exceptions.RayError as error:
        cause: Any = error
        while cause is not None:
            if isinstance(cause, SaysoError) and not isinstance(cause, ray.exceptions.RayError):
                raise SaysoError(f"On a Ray worker: {cause}") from None
            cause = getattr(cause, "cause", None) or cause.__cause__
        last = getattr(error, "cause", None) or error
        raise SaysoError(
            f"A Ray worker failed: {describe_error(last)}.",
            "Check that every machine has sayso and enough memory (see --workers), then run again to resume.",
        ) from None
