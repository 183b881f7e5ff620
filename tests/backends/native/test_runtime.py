"""The native runtime's checks, memory, threads, forks and interrupts."""

import gc
import os
import signal
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import psutil
import pytest

from sayso.arrays import ints
from sayso.backends.native import runtime as native
from sayso.backends.native.runtime import NativeRuntime
from sayso.backends.openvino.runtime import OpenVinoRuntime
from sayso.checkpoint.source import find_checkpoint
from sayso.runtime import Pick, Request, Tree, check_runtime
from sayso.runtime.driver import Driver
from tests.adapters import write_adapter
from tests.backends.checks import step
from tests.backends.native.kernel_checks import odd_checkpoint, random_tree


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return odd_checkpoint(tmp_path_factory.mktemp("odd"))


@pytest.fixture(scope="module")
def runtime(checkpoint):
    return NativeRuntime(checkpoint, threads=3)


def test_odd_shapes_match_fp32_and_plain_chains(runtime, checkpoint):
    assert check_runtime(runtime, OpenVinoRuntime(checkpoint, "fp32", 1), 0.1) > 1e-4
    assert check_runtime(runtime) < 0.02  # picks come from the stored output layer, and full logits from int8


def test_four_bits_are_as_far_from_fp32_as_their_rounding_explains(checkpoint):
    """Their steps are 12 times as large as those of 8 bits, whose activations are rounded as much again."""
    exact = OpenVinoRuntime(checkpoint, "fp32", 1)
    eight, four = (check_runtime(NativeRuntime(checkpoint, 1, p), exact, 1) for p in ("w8a8", "w4a8"))
    assert eight < four < 12 * eight


@pytest.mark.parametrize("pass_tokens", [1, 7, 64])
def test_a_tree_split_across_passes_gets_the_same_bits(runtime, pass_tokens):
    nodes = list(range(0, 150, 7))
    picks = [Pick(node, ints([3, 50])) for node in nodes]
    request = Request(random_tree(150), picks=picks, logits=nodes, hidden=nodes, layers=[1, 2])

    def job():
        return (yield [request]).results[0]

    driver = Driver(runtime.run, runtime.info, pass_tokens)
    (whole,), split = runtime.run([request]), driver.finish(driver.add(job()))
    for name in ("picks", "logits", "hidden"):
        assert np.array_equal(getattr(split, name), getattr(whole, name))


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    """Five blocks, with an adapter on the last four."""
    folder = tmp_path_factory.mktemp("deep")
    runtime = NativeRuntime(checkpoint := odd_checkpoint(folder, layers=5), threads=2)
    runtime.add_adapter(write_adapter(folder / "adapter", checkpoint, layers=range(1, 5)))
    return runtime


@pytest.mark.parametrize("pass_tokens", [1, 7, 1000])
@pytest.mark.parametrize("seed", range(4))
def test_early_exit_and_chunks_change_no_bit_of_an_adapted_tree(deep, seed, pass_tokens):
    random, layers = np.random.default_rng(seed), np.array([4, 1, 5, 2])
    tree, adapter = random_tree(40, seed), {"adapter": deep.info.adapters[0], "adapter_start": 17}
    (whole,) = deep.run([Request(tree, hidden=range(40), layers=layers, keep=[25], **adapter)])
    nodes, depths = random.integers(40, size=12), random.integers(6, size=12)
    request = Request(
        tree, hidden=nodes, layers=layers, hidden_depths=depths, keep=[25][: seed % 2], **adapter
    )

    def job():
        return (yield [request, Request(random_tree(5), hidden=[4], layers=[3])]).results[0]

    driver = Driver(deep.run, deep.info, pass_tokens)
    found, read = driver.finish(driver.add(job())), layers[:, None] <= depths
    assert np.array_equal(found.hidden[read], whole.hidden[:, nodes][read])
    for prefix in found.prefixes:
        assert np.array_equal(step(deep, [1], prefix)[0], step(deep, [1], whole.prefixes[0])[0])


@pytest.mark.parametrize(
    "fault",
    [
        {"tree": Tree.chain([1, 101])},
        {"tree": Tree.chain([-1, 2])},
        {"picks": [Pick(0, ints([101]))]},
        {"picks": [Pick(2, ints([1]))]},
        {"logits": [-1]},
        {"keep": [2]},
        {"hidden": [2], "layers": [1]},
        {"hidden": [0], "layers": [0]},
        {"hidden": [0], "layers": [3]},
    ],
)
def test_an_index_out_of_range_never_reaches_c(runtime, fault):
    with pytest.raises(IndexError, match="outside"):
        runtime.run([replace(Request(Tree.chain([1, 2]), logits=[1]), **fault)])


def test_a_changed_tree_and_a_foreign_prefix_are_refused(runtime, checkpoint):
    tree = Tree.chain([1, 2])
    tree.parents[1] = 10**9
    with pytest.raises(ValueError, match="after its parent"):
        runtime.run([Request(tree, logits=[1])])
    with pytest.raises(TypeError, match="another runtime"):
        step(runtime, [1], step(NativeRuntime(checkpoint, 1), [1, 2])[1])


@pytest.mark.parametrize(
    "change",
    [
        lambda segment: np.zeros((1, 1, 200, 1), np.float32),
        lambda segment: segment.astype(np.float16),
        lambda segment: segment[:1],
        lambda segment: segment[:, :, ::2],
        np.asfortranarray,
    ],
)
def test_a_prefix_with_other_arrays_never_reaches_c(runtime, change):
    _, prefix = step(runtime, [1] * 20)
    with pytest.raises(TypeError, match="did not make"):
        step(runtime, [1], replace(prefix, segments=tuple(map(change, prefix.segments))))


def test_fractional_tokens_and_positions_past_the_context_are_refused(runtime, monkeypatch):
    with pytest.raises(TypeError, match="Cannot cast"):
        runtime.run([Request(Tree(np.array([1.5]), ints([-1])), logits=[0])])
    monkeypatch.setattr(runtime.model, "config", replace(runtime.model.config, context=20))
    _, prefix = step(runtime, [1] * 20)
    with pytest.raises(IndexError, match="position outside 0 to 19"):
        step(runtime, [1], prefix)


def test_a_model_with_a_broken_chat_template_is_still_built(tmp_path):
    odd_checkpoint(tmp_path)
    (tmp_path / "tokenizer_config.json").write_text('{"chat_template": "{% if"}')
    checkpoint = find_checkpoint(tmp_path)
    assert checkpoint.chat_template and check_runtime(NativeRuntime(checkpoint, 1)) < 0.02


def test_decoding_leaves_few_segments_and_a_dropped_prefix_is_freed(runtime):
    _, prefix = step(runtime, [1] * 100)
    token_bytes = prefix.nbytes // 100
    tracemalloc.start()
    try:
        for _ in range(320):
            _, prefix = step(runtime, [2], prefix)
        assert (len(prefix), len(prefix.segments), prefix.nbytes) == (420, 21, 420 * token_bytes)
        held = tracemalloc.get_traced_memory()[0]
        del prefix
        assert held - tracemalloc.get_traced_memory()[0] >= 320 * token_bytes
    finally:
        tracemalloc.stop()


def recorded_calls(runtime, monkeypatch):
    calls, run = [], runtime.kernels.run

    def record(function, model, batch, *layers):
        calls.append((function.removeprefix("sayso_"), batch.row_count, *layers))
        run(function, model, batch, *layers)

    monkeypatch.setattr(runtime.kernels, "run", record)
    return calls


def test_each_branch_stops_at_its_own_depth(deep, monkeypatch):
    calls = recorded_calls(deep, monkeypatch)
    # On a trunk of 10 nodes: a branch of 4 that is read early, one of 3 that is read last, and an unread one.
    tree = Tree(np.arange(9), ints([-1, 0, 1, 2, -1, 4, 5, -1, 7])).after(range(10))
    deep.run([Request(tree, hidden=[13, 16], layers=[3, 5], hidden_depths=[3, 5])])
    early = [("run_blocks", 17, 0, 2), ("start_block", 17, 2), ("finish_block", 14, 2)]
    assert calls == [*early, ("run_blocks", 13, 3, 4), ("start_block", 13, 4), ("finish_block", 1, 4)]


def test_a_pass_runs_no_deeper_and_no_wider_than_what_is_read(runtime, monkeypatch):
    calls = recorded_calls(runtime, monkeypatch)
    runtime.run([Request(Tree.chain(range(30)), hidden=[29, 4], layers=[1])])
    assert calls == [("start_block", 30, 0), ("finish_block", 2, 0)]
    calls.clear()
    runtime.run([Request(Tree.chain(range(30)), keep=[29])])
    assert calls == [("run_blocks", 30, 0, 1), ("start_block", 30, 1)]


def test_several_runtimes_run_at_once_and_their_threads_end_with_them(checkpoint, runtime):
    def threads():
        return {thread.id for thread in psutil.Process().threads()}

    expected, before = step(runtime, range(90))[0], threads()
    runtimes = [NativeRuntime(checkpoint, count) for count in (1, 2, 9)]
    workers = threads() - before
    assert len(workers) == 9
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda each: step(each, range(90))[0], runtimes * 10))
    assert all(np.array_equal(logits, expected) for logits in found)
    del runtimes
    gc.collect()
    for _ in range(500):  # the system lists a thread for a moment after it has been joined
        if not workers & threads():
            break
        time.sleep(0.01)
    assert not workers & threads()


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_child_that_is_forked_during_a_pass_goes_on(runtime):
    expected, done = step(runtime, range(90))[0], threading.Event()

    def keep_busy():
        while not done.is_set():
            step(runtime, [5] * 500)

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_busy)
        try:
            for _ in range(5):
                while not runtime.kernels._pool.lock.locked() and not busy.done():
                    time.sleep(0.001)
                if (child := os.fork()) == 0:
                    signal.alarm(30)
                    try:
                        os._exit(0 if np.array_equal(step(runtime, range(90))[0], expected) else 1)
                    finally:
                        os._exit(2)
                assert os.waitpid(child, 0)[1] == 0
        finally:
            done.set()
        busy.result()


def test_ctrl_c_ends_a_long_pass_between_blocks_and_the_runtime_goes_on(tmp_path, monkeypatch):
    runtime = NativeRuntime(odd_checkpoint(tmp_path, layers=6), threads=2)
    expected, calls, run = step(runtime, range(90))[0], [], runtime.kernels.run

    def interrupted(function, *arguments):
        calls.append(arguments[2:])
        run(function, *arguments)
        if len(calls) == 2:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(native, "_CALL_MULTIPLICATIONS", 1e6)
        patch.setattr(runtime.kernels, "run", interrupted)
        step(runtime, range(90))
    assert calls == [(0, 1), (1, 2)]
    assert np.array_equal(step(runtime, range(90))[0], expected)
