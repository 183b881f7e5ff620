"""The conformance routine must fail on broken runtimes, and pass the manual's example."""

import runpy
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

import sayso
from sayso.runtime import Tree, check_runtime
from tests.backends.checks import opened, refused
from tests.tiny import tiny_checkpoint


class Broken:
    """A good runtime, with its requests or results tampered with."""

    def __init__(self, runtime, before=lambda request: request, after=lambda request, result: result):
        self.info, self._runtime, self._before, self._after = runtime.info, runtime, before, after

    def run(self, requests):
        results = self._runtime.run([self._before(request) for request in requests])
        return [self._after(*pair) for pair in zip(requests, results, strict=True)]


def cut_when_long(request):
    tokens = request.tree.tokens.copy()
    if request.start > 300:
        tokens[:-1] = 0
    return replace(request, tree=Tree(tokens, request.tree.parents))


def read_only(_, result):
    result.logits.flags.writeable = False
    return result


@pytest.mark.parametrize(
    ("before", "fault"),
    [
        (lambda r: replace(r, tree=Tree.chain(r.tree.tokens)), "a tree with no prefix: the logits"),
        (lambda r: replace(r, prefix=None), "a tree over a prefix: the logits"),
        (lambda r: replace(r, normalize=False), "the normalized picks"),
        (lambda r: replace(r, normalize=True), "the picks"),
        (lambda r: replace(r, logits=sorted(r.logits)), "the logits"),
        (lambda r: replace(r, hidden=r.hidden[::-1]), "the hidden states"),
        (lambda r: replace(r, keep=list(dict.fromkeys(r.keep))), "3 prefixes, not 4"),
        (lambda r: replace(r, keep=sorted(r.keep)), "kept branches"),
        (cut_when_long, "a long chain"),
    ],
)
def test_a_misread_request_fails(runtime, before, fault):
    with refused(fault):
        check_runtime(Broken(runtime, before=before))


@pytest.mark.parametrize(
    ("after", "fault"),
    [
        (lambda _, r: replace(r, logits=r.logits.astype(np.float64)), "float32"),
        (lambda _, r: replace(r, hidden=r.hidden.swapaxes(0, 1)), "hidden must be"),
        (lambda _, r: replace(r, logits=r.logits * np.nan), "nan off"),
        (lambda _, r: replace(r, picks=[pick[::-1] for pick in r.picks]), "the picks"),
        (read_only, "read-only"),
    ],
)
def test_a_wrong_result_fails(runtime, after, fault):
    with refused(fault):
        check_runtime(Broken(runtime, after=after))


def test_a_reused_buffer_fails(runtime):
    buffer = np.empty((16, runtime.info.vocabulary), np.float32)

    def reuse(_, result):
        buffer[: len(result.logits)] = result.logits
        return replace(result, logits=buffer[: len(result.logits)])

    with refused("a chain with no prefix: the logits"):
        check_runtime(Broken(runtime, after=reuse), runtime)


@dataclass
class Held:
    inner: object
    nbytes: int = 0

    def __len__(self):
        return len(self.inner)

    def head(self, length):
        return Held(self.inner.head(length))


def wrapping(runtime, kind, spoil=lambda request, result: None):
    def after(request, result):
        spoil(request, result)
        return replace(result, prefixes=[kind(prefix) for prefix in result.prefixes])

    return Broken(runtime, lambda r: replace(r, prefix=r.prefix and r.prefix.inner), after)


def test_a_head_that_is_a_tail_fails(runtime):
    class Tailed(Held):
        def head(self, length):
            return Tailed(self.inner.arena.prefix(self.inner.slots[-length:]))

    check_runtime(wrapping(runtime, Held))
    with refused("the head of a prefix"):
        check_runtime(wrapping(runtime, Tailed))


def test_a_prefix_that_a_later_pass_changes_fails(runtime):
    def grow(request, result):
        if request.start > 300 and request.keep:
            request.prefix.inner = result.prefixes[0]

    with refused("prefixes after later passes"):
        check_runtime(wrapping(runtime, Held, grow))


def test_a_wrong_model_is_found_only_with_a_reference(runtime, tmp_path):
    other = opened(tiny_checkpoint(tmp_path, seed=1))
    assert check_runtime(other) < 1e-4
    with refused("the logits"):
        check_runtime(other, runtime)


def test_what_cannot_be_checked_is_refused(runtime):
    other = Broken(runtime)
    other.info = replace(runtime.info, width=8)
    with refused("info.width"):
        check_runtime(runtime, other)
    other.info = replace(runtime.info, context=20)
    with refused("context of 64"):
        check_runtime(other)
    with refused("`info` and `run`"):
        check_runtime(object())


@pytest.mark.usefixtures("one_thread")
def test_the_manuals_runtime_works(tiny_folder, tiny_model):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/plain_runtime.py"))
    plain = sayso.load(tiny_folder, runtime=example["PlainRuntime"](tiny_folder))
    schema = {"team": {"type": "enum", "choices": ["billing", "shipping", "technical"]}}
    own, built_in = (model.decide("Late.", schema)["team"] for model in (plain, tiny_model))
    assert plain.runtime.info.name == "plain"
    assert own.probabilities == pytest.approx(built_in.probabilities, abs=1e-4)
