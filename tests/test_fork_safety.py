"""A forked child gives its parent's answers, or an error that says what to do."""

import gc
import multiprocessing
import threading
from dataclasses import replace

import pytest

import sayso
from sayso import fork_safety
from sayso.runtime import Tree
from tests.tiny_encoders import tiny_encoder

SCHEMA = {"late": sayso.YesNo("Is it late?")}
TEXT = "The parcel is late. " * 8


def in_child(work):
    """What `work` returns or raises in a forked process."""
    context = multiprocessing.get_context("fork")
    reading, writing = context.Pipe(duplex=False)

    def main():
        try:
            writing.send(work())
        except Exception as error:
            writing.send(error)

    child = context.Process(target=main)
    child.start()
    try:
        assert reading.poll(30), "the child hangs"
        return reading.recv()
    finally:
        child.kill()
        child.join()


def answer(model):
    return model.decide(TEXT, SCHEMA)["late"].probabilities


@pytest.mark.parametrize("runtime", ["native", "openvino", "torch"])
@pytest.mark.parametrize("used", [False, True])
def test_a_child_runs_its_parents_model_and_loads_its_own(tiny_folder, runtime, used):
    def load():
        return sayso.load(tiny_folder, runtime, "auto" if runtime == "native" else "fp32", threads=2)

    model = load()
    if used:
        answer(model)
        answer(load())  # once dropped, this one leaves idle threads behind
        gc.collect()
    inherited, own = in_child(lambda: (answer(model), answer(load())))
    assert inherited == pytest.approx(answer(model), abs=1e-4) == own


@pytest.mark.parametrize("runtime", ["openvino", "torch"])
def test_a_child_runs_its_parents_encoder(tmp_path, runtime):
    model = sayso.load(tiny_encoder(tmp_path, "bert", {"marker_format": 1}), runtime, "fp32", threads=2)
    expected = answer(model)
    assert in_child(lambda: answer(model)) == pytest.approx(expected, abs=1e-4)


class Held:
    """A runtime whose passes wait until they are let go."""

    def __init__(self, runtime, **info):
        self.info, self._runtime = replace(runtime.info, **info), runtime
        self.began, self.go = threading.Event(), threading.Event()

    def run(self, requests):
        self.began.set()
        self.go.wait()
        return self._runtime.run(requests)


@pytest.mark.parametrize("finishes", [True, False])
def test_a_fork_while_a_thread_decides(tiny_folder, runtime, monkeypatch, finishes):
    model = sayso.load(tiny_folder, held := Held(runtime))
    (thread := threading.Thread(target=answer, args=(model,))).start()
    held.began.wait()
    if finishes:
        threading.Timer(0.05, held.go.set).start()
    else:
        monkeypatch.setattr(fork_safety, "PASS_WAIT", 0.01)
    found = in_child(lambda: answer(model))
    held.go.set()
    thread.join()
    if finishes:
        assert found == pytest.approx(answer(model), abs=1e-4)
    else:
        assert "forked while another thread" in found.cause and "spawn" in found.fix


def test_a_child_finds_other_threads_locks_free():
    lock, inside, go = fork_safety.ForkSafeLock(), threading.Event(), threading.Event()

    class Parents:
        def tolist(self):
            inside.set()
            go.wait()
            return []

    def hold():
        object.__setattr__(tree := Tree.chain([]), "parents", Parents())
        with lock:
            return tree.depths  # a cached property

    def work():
        with lock:
            return Tree.chain([5, 6]).depths.tolist()

    (thread := threading.Thread(target=hold)).start()
    inside.wait()
    try:
        assert in_child(work) == [0, 1]
    finally:
        go.set()
        thread.join()


def test_a_model_on_a_gpu_refuses_to_run_in_a_child(tiny_folder, runtime):
    model = sayso.load(tiny_folder, held := Held(runtime, device="cuda:0"))
    held.go.set()
    assert "spawn" in in_child(lambda: answer(model)).fix
