"""The driver, and the cutting of requests into passes."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from sayso.backends.loader import open_engine
from sayso.checkpoint.source import find_checkpoint
from sayso.runtime import Request, Tree, check_runtime
from sayso.runtime.driver import Driver
from tests.backends.checks import opened, refused, step


def asking(*requests):
    return (yield requests)


def reading(tokens):
    return asking(Request(Tree.chain(tokens), logits=[len(tokens) - 1]))


class Driven:
    """A runtime whose every pass goes through a driver. It records the trees of each real pass."""

    def __init__(self, runtime, pass_tokens):
        self.info, self.passes, self._runtime = runtime.info, [], runtime
        self.driver = Driver(self._run, runtime.info, pass_tokens)

    def _run(self, requests):
        self.passes.append([len(request.tree) for request in requests])
        return self._runtime.run(requests)

    def run(self, requests):
        return list(self.driver.finish(self.driver.add(asking(*requests))).results)


@pytest.mark.parametrize("pass_tokens", [1, 3, 16, 250])
def test_any_pass_size_gives_the_same_results(runtime, pass_tokens):
    driven = Driven(runtime, pass_tokens)
    driven.info = replace(runtime.info, context=64 if pass_tokens < 16 else 4096)
    check_runtime(driven, runtime, 1e-4)
    assert max(map(sum, driven.passes)) == pass_tokens


@pytest.mark.usefixtures("one_thread")
def test_an_encoders_prompt_is_never_cut(tiny_t5_folder):
    runtime = opened(tiny_t5_folder)
    driven = Driven(runtime, 16)
    check_runtime(driven, runtime, 1e-4)
    assert [350] in driven.passes


def test_small_jobs_share_a_pass_and_are_not_cut(runtime):
    driven = Driven(runtime, 10)
    tasks = [driven.driver.add(reading([7] * size)) for size in (4, 4, 4, 2)]
    assert [driven.driver.finish(task).passes for task in tasks] == [1] * 4
    assert driven.passes == [[4, 4, 2], [4]] and not driven.driver.busy


def test_a_long_job_takes_turns_with_a_short_one(runtime):
    driver = Driven(runtime, 10).driver
    long, short = driver.add(reading([7] * 95)), driver.add(reading([8] * 10))
    driver.finish(short)
    assert long.left == 85
    assert driver.finish(long).passes == 10


def test_a_failing_request_fails_only_its_own_job(runtime):
    driver = Driven(runtime, 10).driver
    before, bad, after = (driver.add(reading(tokens)) for tokens in ([5, 6], [10**6], [9] * 25))
    for task, tokens in ((before, [5, 6]), (after, [9] * 25)):
        np.testing.assert_allclose(
            driver.finish(task).results[0].logits[0], step(runtime, tokens)[0], atol=1e-4
        )
    with pytest.raises(IndexError):
        driver.finish(bad)


def test_a_job_that_raises_or_is_cancelled_is_closed_and_the_rest_go_on(runtime):
    closed = []

    def job(name):
        try:
            yield from reading([5])
            raise KeyError(name)
        finally:
            closed.append(name)

    driver = Driven(runtime, 10).driver
    raising, cancelled, good = (
        driver.add(job("raising")),
        driver.add(job("cancelled")),
        driver.add(reading([6])),
    )
    cancelled.cancel()
    assert driver.finish(good).passes == 1 and closed == ["cancelled", "raising"]
    for task, error in ((raising, KeyError), (cancelled, InterruptedError)):
        with pytest.raises(error):
            task.result()


def test_asking_for_nothing_takes_no_pass_and_an_empty_tree_does_not_hang(runtime):
    driver = Driven(runtime, 10).driver
    assert driver.add(asking()).result().passes == 0
    with pytest.raises(ValueError, match="at least one token"):
        driver.add(asking(Request(Tree.chain([])))).result()


def test_a_runtime_that_loses_a_result(runtime):
    driver = Driver(lambda requests: [], runtime.info)
    with refused("0 results for 1 requests"):
        driver.finish(driver.add(reading([5])))


def test_threads_share_an_engine_and_a_prefix(runtime, tiny_folder):
    engine = open_engine(find_checkpoint(tiny_folder), runtime)
    _, shared = step(runtime, [3] * 20)

    def decode(token):
        prefix = shared.head(10 + token)
        for _ in range(20):
            (result,) = (yield [Request(Tree.chain([token]), prefix, logits=[0], keep=[0])]).results
            prefix = result.prefixes[0]
        return result.logits[0]

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(engine.finish, map(decode, range(8))))
    for token, logits in enumerate(found):
        np.testing.assert_allclose(logits, step(runtime, [3] * (10 + token) + [token] * 20)[0], atol=1e-4)
