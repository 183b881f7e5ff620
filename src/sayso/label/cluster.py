"""Labels on Ray Data. This process reads, saves and writes as in any run; only the new states travel."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, NoReturn

import pyarrow as pa

from sayso.errors import SaysoError
from sayso.label.decide import BatchDecider
from sayso.label.journal import Journal, Stamp
from sayso.label.plan import LabelPlan
from sayso.label.ray_start import ray_session
from sayso.label.run import LabelRun
from sayso.label.summary import LabelSummary
from sayso.label.workers import WorkerPool, machines_for, room_for
from sayso.messages import describe_error, quantity
from sayso.tables.table import TableError

# A round of batches is held in memory, and its workers load the model afresh. This is minutes of work.
_ROUND_BATCHES = 2000
_ROUND_BATCHES_PER_WORKER = 200
_ROUND_BYTES = 1 << 30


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

    with run.journal() as journal:
        with ray_session(pool.address) as ray, _quiet(), _own_errors(ray), machines_for(ray, pool, run.say):
            _fill_journal(ray, run, pool, journal)
        run.progress = lambda *_: None  # it has counted every row already
        return run.write(journal, too_late)


def _fill_journal(ray: Any, run: LabelRun, pool: WorkerPool, journal: Journal) -> None:
    """An answer is saved under its state's key, so one that comes late or twice changes nothing."""
    needs = {"num_cpus": pool.threads, "num_gpus": pool.needs.get("GPU", 0)}
    # The task's process ends, and so frees the model.
    stamp_of = ray.remote(max_calls=1, **needs)(lambda pool, plan: pool.load(plan).stamp)

    def probe(runtime: str, precision: str) -> tuple[WorkerPool, Stamp]:
        tried = replace(pool, runtime=runtime, precision=precision, before_adapters=journal.before_adapters)
        with _own_errors(ray):
            return tried, ray.get(stamp_of.remote(tried, run.plan))

    pool, stamp = journal.load_as_saved(probe, runtime=pool.runtime, precision=pool.precision)
    run.begin(journal, stamp)
    room = room_for(ray, pool)
    run.say(f"Starting {quantity(room.now, 'worker')} of {quantity(pool.threads, 'thread')} each.")
    done = 0

    def round_size() -> int:
        return max(_ROUND_BATCHES, room.now * _ROUND_BATCHES_PER_WORKER)

    for blocks, ready in _rounds(run, journal, round_size):
        done += ready
        size = min(room.most or len(blocks), len(blocks))
        answers = ray.data.from_blocks(blocks).map_batches(
            _Actor,
            fn_constructor_args=(pool, run.plan, stamp),
            batch_size=None,  # a block is a batch
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(min_size=min(room.now, size), max_size=size),
            memory=room.memory,
            **needs,
        )
        for block in answers.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            keys, cells, rows = (block[name].to_pylist() for name in ("key", "cells", "rows"))
            journal.save(zip(keys, map(json.loads, cells), strict=True))
            run.summary.decided += len(keys)
            done += sum(rows)
            run.progress(done, run.table.count)
        room = room_for(ray, pool)  # the cluster may have grown


def _rounds(run: LabelRun, journal: Journal, most: Callable[[], int]) -> Iterator[tuple[list[Any], int]]:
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
        if len(blocks) >= most() or size >= _ROUND_BYTES:
            yield blocks, ready
            blocks, ready, size = [], 0, 0
            sent.clear()
    if blocks:
        yield blocks, ready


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
