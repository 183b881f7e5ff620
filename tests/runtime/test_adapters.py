"""Requests that name an adapter, on a runtime whose adapter changes the tokens that it acts on."""

from dataclasses import replace

import numpy as np
import pytest

from sayso.backends.loader import open_engine
from sayso.checkpoint.source import find_checkpoint
from sayso.runtime import Request, Tree, check_runtime
from tests.adapters import write_adapter
from tests.backends.checks import refused
from tests.runtime.test_driver import Driven, asking


class Adapted:
    def __init__(self, runtime, start=lambda request: request.adapter_start):
        self.info = replace(runtime.info, adapters=("next",), context=64)
        self._runtime, self._start = runtime, start

    def run(self, requests):
        return self._runtime.run([self._bare(request) for request in requests])

    def _bare(self, request):
        tokens = request.tree.tokens.copy()
        if request.adapter == "next":
            tokens[self._start(request) :] += 1
        return replace(request, tree=Tree(tokens % self.info.vocabulary, request.tree.parents), adapter=None)


@pytest.mark.parametrize("pass_tokens", [1, 2, 5])
def test_chunks_keep_the_adapter_and_where_it_starts(runtime, pass_tokens):
    parents, nodes = np.array([-1, 0, 1, 0, 2, 3, -1, 4]), range(8)
    (expected,) = runtime.run([Request(Tree(np.array([7, 8, 9, 21, 31, 41, 51, 61]), parents), logits=nodes)])
    tree = Tree(np.array([7, 8, 9, 20, 30, 40, 50, 60]), parents)
    (found,) = Driven(Adapted(runtime), pass_tokens).run(
        [Request(tree, logits=nodes, adapter="next", adapter_start=3)]
    )
    np.testing.assert_allclose(found.logits, expected.logits, atol=1e-4)


def test_an_adapter_that_the_runtime_lacks_is_refused_before_any_pass(runtime, tiny_folder):
    for driven, fix in (
        (Driven(runtime, 8), "with no adapter"),
        (Driven(Adapted(runtime), 8), "from 'next'"),
    ):
        engine = open_engine(find_checkpoint(tiny_folder), driven)
        with refused(f"has no adapter 'other'.*{fix}"):
            engine.finish(asking(Request(Tree.chain([1]), adapter="other")))
        assert driven.passes == []


def test_a_runtime_that_knows_no_adapters_stays_bare(runtime, tiny_folder, tmp_path):
    checkpoint = find_checkpoint(tiny_folder)
    engine = open_engine(checkpoint, Driven(runtime, 8))
    assert not engine.add_adapter(write_adapter(tmp_path / "adapter", checkpoint))
    assert engine.runtime.info.adapters == ()


def test_the_check_finds_an_adapter_that_starts_too_early(runtime):
    assert check_runtime(Adapted(runtime)) < 1e-4
    with refused("an adapter beside the base weights"):
        check_runtime(Adapted(runtime, start=lambda _: 0))


def test_the_check_takes_a_reference_with_or_without_the_adapter(runtime):
    assert check_runtime(Adapted(runtime), runtime) < 1e-4
    with refused("an adapter beside the base weights"):  # one that ignores its adapter agrees with itself
        check_runtime(Adapted(runtime, start=lambda request: len(request.tree)), Adapted(runtime))
