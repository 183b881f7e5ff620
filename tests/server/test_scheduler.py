"""The model is held at a gate, so that what happens is a matter of order and never of speed."""

import asyncio
import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from sayso.runtime import Request
from sayso.runtime.tree import Tree
from sayso.server.errors import RequestError
from sayso.server.metrics import Metrics
from sayso.server.queues import FairQueuing, Queue
from sayso.server.scheduler import AdmissionLimits, Scheduler
from tests.server.serving import PATIENCE, SHORT, gated, metric, send_only, serving, until

ENDLESS = {"messages": [{"role": "user", "content": "a"}], "max_tokens": 900_000}


def running(*tokens):
    """A job that runs these tokens once."""

    def job(emit):
        yield [Request(Tree.chain(tokens))]
        return len(tokens)

    return job


@contextmanager
def scheduling(folder, **limits):
    model = gated(folder)
    scheduler = Scheduler(model.jobs.engine, AdmissionLimits(**limits), Metrics())
    try:
        yield scheduler, model.runtime
    finally:
        model.runtime.open.set()
        scheduler.close()


async def admit(scheduler, job, generates=False):
    handle = scheduler.submit(job, generates=generates)
    await handle.admitted()
    return handle


async def occupy(scheduler, runtime, job=None):
    """Hold the model inside a pass."""
    runtime.hold()
    handle = await admit(scheduler, job or running(1))
    assert runtime.entered.wait(PATIENCE)
    return handle


def test_waiting_requests_share_a_pass_and_one_that_fails_fails_alone(tiny_folder):
    async def scenario(scheduler, runtime):
        runtime.poison = 9
        await occupy(scheduler, runtime)
        handles = [await admit(scheduler, job) for job in (running(1, 1), running(9, 9, 9), running(1))]
        runtime.open.set()
        return await asyncio.gather(*(handle.result() for handle in handles), return_exceptions=True)

    with scheduling(tiny_folder) as (scheduler, runtime):
        first, failed, last = asyncio.run(scenario(scheduler, runtime))
    assert runtime.sizes[:2] == [[1], [2, 3, 1]]
    assert (first, type(failed), last) == (2, RuntimeError, 1)


def test_a_short_request_waits_for_one_chunk_of_a_long_one(tiny_folder):
    async def scenario(scheduler, runtime):
        long = await occupy(scheduler, runtime, running(*[1] * 10_000))
        short = await admit(scheduler, running(1, 1, 1))
        runtime.open.set()
        return await long.result(), await short.result()

    with scheduling(tiny_folder) as (scheduler, runtime):
        assert asyncio.run(scenario(scheduler, runtime)) == (10_000, 3)
    assert runtime.sizes[:2] == [[100], [3]]


def test_a_decode_step_joins_every_batch(tiny_folder):
    def writing(emit):
        while True:
            yield [Request(Tree.chain([1]))]

    async def scenario(scheduler, runtime):
        long = await occupy(scheduler, runtime, running(*[1] * 10_000))
        await admit(scheduler, writing, generates=True)
        runtime.open.set()
        await long.result()

    with scheduling(tiny_folder) as (scheduler, runtime):
        asyncio.run(scenario(scheduler, runtime))
    assert all(sizes[-1] == 1 for sizes in runtime.sizes[1:])


def test_slow_preparation_holds_up_nobody(tiny_folder):
    prepared = threading.Event()

    def slow(emit):
        assert prepared.wait(PATIENCE)
        return running(1)(emit)

    async def scenario(scheduler):
        large = [scheduler.submit(slow, generates=False, large=True) for _ in range(12)]
        assert await scheduler.submit(running(1, 1), generates=False).result() == 2
        prepared.set()
        assert [await handle.result() for handle in large] == [1] * 12

    with scheduling(tiny_folder) as (scheduler, _):
        asyncio.run(scenario(scheduler))


def test_a_queue_takes_only_the_work_that_it_has_time_for(tiny_folder):
    async def scenario(scheduler, runtime):
        await occupy(scheduler, runtime)
        for _ in range(6):  # the first guess is 200 tokens a second
            await admit(scheduler, running(*[1] * 190))
        with pytest.raises(RequestError) as refused:
            await admit(scheduler, running(*[1] * 190))
        assert (refused.value.status, refused.value.headers) == (429, {"retry-after": "1"})
        await admit(scheduler, running(*[1] * 50_000))  # its own queue is empty

    with scheduling(tiny_folder) as (scheduler, runtime):
        asyncio.run(scenario(scheduler, runtime))


def test_a_request_whose_turn_comes_too_late_is_refused_unrun(tiny_folder):
    async def scenario(scheduler, runtime):
        await occupy(scheduler, runtime)
        late = await admit(scheduler, running(1, 1))
        late.waiting_since -= 60
        runtime.open.set()
        with pytest.raises(RequestError, match="Try again"):
            await late.result()

    with scheduling(tiny_folder) as (scheduler, runtime):
        asyncio.run(scenario(scheduler, runtime))
    assert runtime.sizes == [[1]]


def test_the_worker_outlives_a_panic(tiny_folder):
    class Panic(BaseException):
        pass

    def panicking(emit):
        yield from running(1)(emit)
        raise Panic

    async def scenario(scheduler):
        with pytest.raises(RuntimeError):
            await scheduler.submit(panicking, generates=False).result()
        return await scheduler.submit(running(1), generates=False).result()

    with scheduling(tiny_folder) as (scheduler, _):
        assert asyncio.run(scenario(scheduler)) == 1


def test_queues_share_time_by_weight_and_save_none_up():
    policy, seconds = FairQueuing(), Counter()
    for _ in range(100):
        policy.charge(policy.choose([Queue.SHORT]), 200, 1)
    for _ in range(1400):
        queue = policy.choose(list(Queue))
        policy.charge(queue, 200, 1)
        seconds[queue] += 1
    assert [seconds[queue] for queue in Queue] == pytest.approx([800, 400, 100, 100], abs=2)


@pytest.mark.parametrize(("speed", "size"), [(10, 64), (300, 300), (50_000, 2048)])
def test_a_batch_follows_the_measured_speed(speed, size):
    policy = FairQueuing()
    for _ in range(100):
        policy.charge(Queue.SHORT, 100, 100 / speed)
    assert policy.batch_tokens == pytest.approx(size, abs=1)


def test_a_full_queue_answers_429_and_recovers(tiny_folder):
    model = gated(tiny_folder)
    with (
        serving(model, limits=AdmissionLimits(max_requests=3, max_wait=600)) as server,
        ThreadPoolExecutor() as pool,
    ):
        model.runtime.hold()
        waiting = [pool.submit(server.post, "/v1/systemone", json=SHORT) for _ in range(3)]
        until(lambda: metric(server, "sayso_requests_in_progress") == 3)
        refused = server.post("/v1/systemone", json=SHORT)
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        assert server.post("/v1/chat/completions", json=ENDLESS | {"stream": True}).status_code == 429
        assert server.get("/health").is_success
        model.runtime.open.set()
        assert [future.result().status_code for future in waiting] == [200] * 3
        assert server.post("/v1/systemone", json=SHORT).is_success


@pytest.mark.parametrize("stream", [False, True])
def test_generations_neither_block_decisions_nor_outlive_their_clients(tiny_folder, stream):
    with serving(gated(tiny_folder), limits=AdmissionLimits(max_requests=2)) as server:
        with send_only(server, "/v1/chat/completions", ENDLESS | {"stream": stream}):
            until(lambda: metric(server, "sayso_passes_total") > 20)
            assert server.post("/v1/chat/completions", json=ENDLESS).status_code == 429
            assert server.post("/v1/systemone", json=SHORT).is_success
            assert metric(server, "sayso_requests_in_progress") == 1
        until(lambda: metric(server, "sayso_requests_in_progress") == 0)
        assert metric(server, 'sayso_requests_total{route="/v1/chat/completions",status="499"}') == 1


def test_a_queued_request_whose_client_has_gone_never_runs(tiny_folder):
    model = gated(tiny_folder)
    with serving(model) as server, ThreadPoolExecutor() as pool:
        model.runtime.hold()
        first = pool.submit(server.post, "/v1/systemone", json=SHORT)
        assert model.runtime.entered.wait(PATIENCE)
        with send_only(server, "/v1/systemone", SHORT):
            until(lambda: metric(server, "sayso_requests_in_progress") == 2)
        until(lambda: metric(server, 'sayso_requests_total{route="/v1/systemone",status="499"}') == 1)
        model.runtime.open.set()
        assert first.result().is_success
        until(lambda: metric(server, "sayso_requests_in_progress") == 0)
    assert len(model.runtime.sizes) == 1


def test_an_unexpected_failure_shows_nothing_to_the_client_or_the_log(tiny_folder, caplog):
    model = gated(tiny_folder)
    with serving(model) as server:
        model.runtime.poison = 40  # the first token that it generates
        whole = server.post("/v1/chat/completions", json=ENDLESS)
        streamed = server.post("/v1/chat/completions", json=ENDLESS | {"stream": True})
    assert (whole.status_code, whole.json()["error"]["type"]) == (500, "server_error")
    if streamed.is_success:  # unless it failed before its headers were sent
        assert json.loads(streamed.text.split("data: ")[-1]) == whole.json()
    assert "RuntimeError at serving.py" in caplog.text
    assert "secret" not in whole.text + streamed.text + caplog.text
