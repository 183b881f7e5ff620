"""Labels on Ray Data. This process reads, saves and writes as in any run; only the new states travel."""

import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

import pyarrow as pa

from sayso.errors import SaysoError
from sayso.label.decide import BatchDecider
from sayso.label.journal import Journal, Stamp, open_journal
from sayso.label.labeller import Shipment
from sayso.label.plan import LabelPlan
from sayso.label.ray_start import ray_session
from sayso.label.run import LabelRun
from sayso.label.summary import LabelSummary
from sayso.messages import describe_error, quantity
from sayso.tables.table import TableError

# A round of batches is held in memory, and its workers load the model afresh. This is minutes of work.
_ROUND_BATCHES = 2000
_ROUND_BATCHES_PER_WORKER = 200
_ROUND_BYTES = 1 << 30
_WORKER_BYTES = 2 << 30  # enough for the default model


@dataclass(frozen=True)
class WorkerPool:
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
            raise SaysoError("Ray gives each worker a GPU of its own.", "Give cpu or cuda as --device.")

    @property
    def needs(self) -> dict[str, int]:
        return {"num_cpus": self.threads} | ({"num_gpus": 1} if self.device == "cuda" else {})

    def load(self, plan: LabelPlan) -> BatchDecider:
        return BatchDecider(self.model.open(self.runtime, self.precision, self.device, self.threads), plan)


class _Actor:
    """One model, in one Ray actor."""

    def __init__(self, pool: WorkerPool, plan: LabelPlan, stamp: Stamp) -> None:
        self._pool, self._plan, self._stamp = pool, plan, stamp

    @cached_property
    def _decide(self) -> BatchDecider:
        """It is loaded by the first batch, because Ray would report an error in `__init__` as a dead actor."""
        decide = self._pool.load(self._plan)
        if differing := [part for part, value in decide.stamp.items() if value != self._stamp[part]]:
            fix = "Give every machine the same model and sayso."
            raise SaysoError(f"The workers differ in their {differing[0]}.", fix)
        return decide

    def __call__(self, block: Any) -> Any:
        cells = self._decide(map(json.loads, block["state"].to_pylist()))
        return block.drop_columns("state").append_column("cells", pa.array(map(json.dumps, cells)))


def label_on_ray(run: LabelRun, pool: WorkerPool) -> LabelSummary:
    """The workers fill the journal, and the rows are then written from it as in any run."""

    def too_late(_: Iterable[Any]) -> NoReturn:
        raise TableError(f"{run.table.name} changed while it was being read.", "Run again.")

    with open_journal(run.path, run.restart) as journal:
        with ray_session(pool.address) as ray, _quiet(), _own_errors(ray):
            _fill_journal(ray, run, pool, journal)
        run.progress = lambda *_: None  # it has counted every row already
        return run.write(journal, too_late)


def _fill_journal(ray: Any, run: LabelRun, pool: WorkerPool, journal: Journal) -> None:
    """An answer is saved under its state's key, so one that comes late or twice changes nothing."""
    fewest, most = _worker_counts(ray, pool)
    # The task's process ends, and so frees the model.
    stamp_of = ray.remote(max_calls=1, **pool.needs)(lambda pool, plan: pool.load(plan).stamp)

    def probe(runtime: str, precision: str) -> tuple[WorkerPool, Stamp]:
        tried = replace(pool, runtime=runtime, precision=precision)
        with _own_errors(ray):
            return tried, ray.get(stamp_of.remote(tried, run.plan))

    pool, stamp = journal.load_as_saved(probe, runtime=pool.runtime, precision=pool.precision)
    run.begin(journal, stamp)
    run.say(f"Running on up to {quantity(most, 'worker')} of {quantity(pool.threads, 'thread')} each.")
    done = 0
    for blocks, ready in _rounds(run, journal, max(_ROUND_BATCHES, most * _ROUND_BATCHES_PER_WORKER)):
        done += ready
        size = min(most, len(blocks))
        answers = ray.data.from_blocks(blocks).map_batches(
            _Actor,
            fn_constructor_args=(pool, run.plan, stamp),
            batch_size=None,  # a block is a batch
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(min_size=min(fewest, size), max_size=size),
            **pool.needs,
        )
        for block in answers.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            keys, cells, rows = (block[name].to_pylist() for name in ("key", "cells", "rows"))
            journal.save(zip(keys, map(json.loads, cells), strict=True))
            run.summary.decided += len(keys)
            done += sum(rows)
            run.progress(done, run.table.count)


def _rounds(run: LabelRun, journal: Journal, most: int) -> Iterator[tuple[list[Any], int]]:
    """Blocks of new states, and the number of rows since the last round that needed none."""
    blocks: list[Any] = []
    sent: set[bytes] = set()
    ready = size = 0
    for batch in run.batches(lambda key: key in sent or journal.has(key)):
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


def _worker_counts(ray: Any, pool: WorkerPool) -> tuple[int, int]:
    """How many workers to wait for, and how many to grow to. Ray would wait for ever for one that fits nowhere."""
    by_processors = by_memory = 0
    for node in ray.nodes():
        has = node["Resources"] if node["Alive"] else {}
        fit = int(has.get("CPU", 0) // pool.threads)
        fit = min(fit, int(has.get("GPU", 0))) if pool.device == "cuda" else fit
        by_processors += fit
        by_memory += min(fit, max(int(has.get("memory", 0) // _WORKER_BYTES), 1))
    if not by_processors:
        needs = quantity(pool.threads, "CPU") + (" and a GPU" if pool.device == "cuda" else "")
        raise SaysoError(
            f"No machine of the Ray cluster has {needs}.", "Add one, or change --threads or --device."
        )
    most = pool.workers or by_memory
    free = int(ray.available_resources().get("CPU", 0) // pool.threads)
    return max(min(most, by_processors, free), 1), most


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
                raise cause.within("On a Ray worker") from None
            cause = getattr(cause, "cause", None) or cause.__cause__
        last = getattr(error, "cause", None) or error
        raise SaysoError(
            f"A Ray worker failed: {describe_error(last)}.",
            "Check that every machine has sayso and enough memory (see --workers), then run again to resume.",
        ) from None
