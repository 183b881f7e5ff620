"""The model is held at a gate, so that what happens is a matter of order and never of speed."""

import asyncio
import json
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest

from sayso.runtime import Request
from sayso.runtime.tree import Tree
from sayso.server.costs import DecodeCosts, Workload
from sayso.server.errors import RequestError
from sayso.server.metrics import Metrics
from sayso.server.queues import FairQueuing, Queue
from sayso.server.scheduler import AdmissionLimits, Pool, Scheduler
from tests.server.serving import ENDLESS, PATIENCE, SHORT, gated, metric, send_only, serving, until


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


async def admit(scheduler, job, workload=None):
    handle = scheduler.submit(job, workload)
    await asyncio.to_thread(until, lambda: handle in scheduler._admitted or handle._outcome)
    if handle._outcome:
        await handle.result()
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
        await admit(scheduler, writing, Workload("chat", 1))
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
        large = [scheduler.submit(slow, pool=Pool.LARGE) for _ in range(12)]
        assert await scheduler.submit(running(1, 1)).result() == 2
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


@pytest.mark.parametrize("workload", [None, Workload("chat", 10)])
def test_a_request_whose_turn_comes_too_late_is_refused_unrun(tiny_folder, workload):
    async def scenario(scheduler, runtime):
        await occupy(scheduler, runtime)
        late = await admit(scheduler, running(1, 1), workload)
        late.waiting_since -= 60
        runtime.open.set()
        with pytest.raises(RequestError, match="Try again"):
            await late.started()

    with scheduling(tiny_folder) as (scheduler, runtime):
        asyncio.run(scenario(scheduler, runtime))
    assert runtime.sizes == [[1]]


@pytest.mark.parametrize(
    ("prompt", "max_tokens", "learnt", "admitted"),
    [
        (20, 100, None, 3),  # 2.1 s each, at the first guess of 200 tokens a second
        (20, 5, None, 31),
        (20, 100, 0.48, 11),
        (20, 100, 500, 2),
        (150, 100, None, 3),
    ],
)
def test_generations_are_admitted_by_what_they_will_cost(tiny_folder, prompt, max_tokens, learnt, admitted):
    workload = Workload("chat", max_tokens)

    async def scenario(scheduler, runtime):
        await occupy(scheduler, runtime, running(*[1] * 50_000))
        if learnt:
            scheduler._costs.record(workload, learnt)
        for _ in range(admitted):
            await admit(scheduler, running(*[1] * prompt), workload)
        with pytest.raises(RequestError, match="Try again"):
            await admit(scheduler, running(*[1] * prompt), workload)
        await admit(scheduler, running(1, 1))

    with scheduling(tiny_folder, max_wait=6.05) as (scheduler, runtime):
        asyncio.run(scenario(scheduler, runtime))


@pytest.mark.parametrize(("tokens", "admitted"), [(20, True), (600, False)])
def test_only_a_backlog_of_decisions_keeps_a_second_long_chat_out(tiny_folder, tokens, admitted):
    workload = Workload("chat", 2048)

    async def scenario(scheduler, runtime):
        await occupy(scheduler, runtime)
        scheduler._costs.record(workload, 60)
        await admit(scheduler, running(1, 1), workload)
        await admit(scheduler, running(*[1] * tokens))
        with nullcontext() if admitted else pytest.raises(RequestError, match="Try again"):
            await admit(scheduler, running(1, 1), workload)

    with scheduling(tiny_folder) as (scheduler, runtime):
        asyncio.run(scenario(scheduler, runtime))


def test_an_idle_server_runs_a_request_that_was_slow_to_prepare(tiny_folder, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0, perf_counter=time.perf_counter)
    monkeypatch.setattr("sayso.server.scheduler.time", clock)

    def slow(emit):
        clock.monotonic = lambda: 100
        return running(1, 1)(emit)

    async def scenario(scheduler):
        await scheduler.submit(slow, Workload("ask", 100)).result()

    with scheduling(tiny_folder) as (scheduler, runtime):
        asyncio.run(scenario(scheduler))
    assert runtime.sizes == [[2]]


def test_a_generation_is_charged_for_what_it_adds_to_a_pass():
    costs, chat = DecodeCosts(), Workload("chat", 100)
    assert [costs.marginal_seconds(seconds) for seconds in (0.025, 0.06)] == pytest.approx([0.005, 0.04])
    for seconds in (1, 2):
        costs.record(chat, seconds)
    assert costs.expected(Workload("chat", 120), 200) == pytest.approx(1.3)
    assert costs.expected(Workload("extract", 100), 200) == 2


def test_work_that_finds_no_thread_in_time_is_refused(tiny_folder):
    released = threading.Event()

    def slow(emit=None):
        assert released.wait(PATIENCE)
        return running(1)(emit)

    async def scenario(scheduler):
        queries = [asyncio.ensure_future(scheduler.run_in_pool(slow)) for _ in range(5)]
        compiles = [scheduler.submit(slow, pool=Pool.GRAMMAR) for _ in range(5)]
        for late in (queries.pop(), compiles.pop().started()):
            with pytest.raises(RequestError, match="Try again"):
                await late
        released.set()
        await asyncio.gather(*queries, *(handle.result() for handle in compiles), return_exceptions=True)
        assert scheduler._slots == 0

    with scheduling(tiny_folder, max_wait=0.3) as (scheduler, _):
        asyncio.run(scenario(scheduler))


def test_the_worker_outlives_a_panic(tiny_folder):
    class Panic(BaseException):
        pass

    def panicking(emit):
        yield from running(1)(emit)
        raise Panic

    async def scenario(scheduler):
        with pytest.raises(RuntimeError):
            await scheduler.submit(panicking).result()
        return await scheduler.submit(running(1)).result()

    with scheduling(tiny_folder) as (scheduler, _):
        assert asyncio.run(scenario(scheduler)) == 1


def test_queues_share_time_by_weight_and_save_none_up():
    policy, seconds = FairQueuing(), Counter()
    for _ in range(100):
        policy.charge(policy.choose([Queue.SHORT]), 200, 1)
    for _ in range(2100):
        queue = policy.choose(list(Queue))
        policy.charge(queue, 200, 1)
        seconds[queue] += 1
    assert [seconds[queue] for queue in Queue] == pytest.approx([800, 400, 800, 100], abs=2)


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
