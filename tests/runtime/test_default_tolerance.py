"""Outside fp32, `check_runtime` must pass honest rounding and refuse a wrong port."""

from dataclasses import replace

import numpy as np
import pytest

from sayso.backends.loader import open_runtime
from sayso.checkpoint.source import find_checkpoint
from sayso.runtime import Tree, check_runtime
from tests.backends.checks import opened, refused
from tests.checkpoint.memory import in_memory
from tests.runtime.test_conformance import Broken
from tests.tiny import tiny_checkpoint


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return find_checkpoint(tiny_checkpoint(tmp_path_factory.mktemp("granite"), "granite"))


@pytest.fixture(scope="module")
def reference(source):
    return opened(source.folder)


def port(source, arrays=None, precision="w8a8", **config):
    return open_runtime(in_memory(source, arrays, **config), precision=precision, threads=1)


@pytest.mark.parametrize("precision", ["bf16", "int8", "w8a8"])
def test_rounding_passes(source, reference, precision):
    runtime = port(source, precision=precision)
    assert check_runtime(runtime) < check_runtime(runtime, reference) < 0.1


@pytest.mark.parametrize(
    ("config", "fault"),
    [
        ({"attention_multiplier": 0.25}, "on average"),  # 0.2 is right
        ({"logits_scaling": 1.9}, "logits are 1.05 times as large"),  # 2 is right
    ],
)
def test_a_wrong_scale_fails_though_no_row_is_far_off(source, reference, config, fault):
    runtime = port(source, **config)
    check_runtime(runtime, reference, 0.5)
    with refused(fault):
        check_runtime(runtime, reference)


@pytest.mark.parametrize(
    "rope",
    [{"rope_theta": 20000}, {"rope_theta": 10000, "rope_type": "linear", "factor": 1.05}],
    ids=["base", "positions"],
)
def test_a_wrong_rope_fails(source, reference, rope):
    with refused("fails on"):
        check_runtime(port(source, rope_parameters=rope), reference)


def test_a_dropped_layer_fails(source, reference):
    names = [f"model.layers.1.{part}.weight" for part in ("self_attn.o_proj", "mlp.down_proj")]
    with refused("fails on"):
        check_runtime(port(source, {name: source.tensors[name].read() * 1e-6 for name in names}), reference)


def test_two_swapped_heads_fail(source, reference):
    name = "model.layers.1.self_attn.q_proj.weight"
    heads = np.split(source.tensors[name].read(), 4)
    with refused("fails on"):
        check_runtime(port(source, {name: np.concatenate([heads[i] for i in (1, 0, 2, 3)])}), reference)


def test_a_mask_that_leaks_one_sibling_fails_with_no_reference(source):
    def leak(request):
        parents = request.tree.parents.copy()
        if len(parents) > 2 and parents[2] == 0:
            parents[2] = 1
        return replace(request, tree=Tree(request.tree.tokens, parents))

    with refused("a tree with no prefix"):
        check_runtime(Broken(port(source), before=leak))


def test_picks_that_are_all_somewhat_off_fail(source, reference):
    def shift(request, result):
        for row in result.picks:
            row += 0.3 * np.abs(result.logits).max(initial=0)
        return result

    runtime = Broken(port(source), after=shift)
    check_runtime(runtime, reference, 0.8)
    with refused("the picks of.*on average"):
        check_runtime(runtime, reference)


def test_a_runtime_is_held_tighter_to_itself(source, reference):
    random = np.random.default_rng(0)

    def blur(request, result):
        if request.picks:  # the plain chains have none
            for array in (result.logits, result.hidden):
                array += 0.1 * array.std(-1, keepdims=True) * random.normal(size=array.shape)
        return result

    runtime = Broken(port(source, precision="bf16"), after=blur)
    check_runtime(runtime, reference)
    with refused("on average"):
        check_runtime(runtime)
