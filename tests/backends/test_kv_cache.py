"""The arena, through a real runtime: whatever is kept, dropped or cut must equal a plain chain."""

import weakref

import numpy as np
import pytest

from sayso.arrays import ints
from sayso.runtime import Request, Tree
from sayso.runtime.tree import ROOT
from tests.backends.checks import opened, step
from tests.tiny import tiny_checkpoint


@pytest.mark.usefixtures("one_thread")
@pytest.mark.parametrize(
    ("name", "architecture", "config"),
    [
        ("openvino", "llama", {}),
        ("openvino", "mistral", {"sliding_window": 20}),
        ("torch", "gemma3_text", {}),
        ("torch", "lfm2", {}),
    ],
)
def test_random_keeps_drops_and_heads(name, architecture, config, tmp_path):
    runtime = opened(tiny_checkpoint(tmp_path, architecture, **config), name)
    random = np.random.default_rng(len(architecture))
    live = []  # (tokens, prefix)
    for _ in range(30):
        asked = []
        for _ in range(random.integers(1, 5)):
            tokens, prefix = (
                live[random.integers(len(live))] if live and random.random() < 0.9 else ([], None)
            )
            if prefix is not None and random.random() < 0.3:
                tokens = tokens[: random.integers(1, len(tokens) + 1)]
                prefix = prefix.head(len(tokens))
            size = int(random.choice([1, 1, 4, 30, 130]))
            parents = [n - 1 if random.random() < 0.9 else random.integers(ROOT, n) for n in range(size)]
            tree = Tree(random.integers(400, size=size), ints(parents))
            keep = random.integers(size, size=random.integers(3)).tolist()
            asked.append((tokens, Request(tree, prefix, logits=[size - 1], keep=keep)))
        for (tokens, request), result in zip(asked, runtime.run([r for _, r in asked]), strict=True):
            tree = request.tree
            read, *kept = ([*tokens, *tree.tokens[tree.path(n)]] for n in (*request.logits, *request.keep))
            np.testing.assert_allclose(result.logits[0], step(runtime, read)[0], atol=2e-4)
            live += zip(kept, result.prefixes, strict=True)
        live = [live[index] for index in random.permutation(len(live))[:6]]


@pytest.mark.parametrize("name", ["openvino", "torch"])
@pytest.mark.usefixtures("one_thread")
def test_decoding_seldom_copies_the_cache(name, tiny_folder):
    runtime = opened(tiny_folder, name)
    _, prefix = step(runtime, [7] * 100)
    moves = []
    for position in range(500):
        keys = prefix.arena.layers[0][0]
        _, prefix = step(runtime, [position % 400], prefix)
        if prefix.arena.layers[0][0] is not keys:
            moves.append(position)
    assert len(moves) == 1 and moves[0] > 200


def test_dropped_trees_leave_no_trace(runtime):
    _, prompt = step(runtime, [7] * 50)
    size = prompt.nbytes
    for _ in range(5):
        runtime.run([Request(Tree.chain([8] * 120), prompt, logits=[119])] * 6)
    assert (prompt.arena.used(), prompt.nbytes) == (50, size)


def test_an_arena_is_freed_with_its_last_prefix(runtime):
    _, prefix = step(runtime, [7] * 50)
    head, keys = prefix.head(10), weakref.ref(prefix.arena.layers[0][0])
    del prefix
    assert keys() is not None and head.arena.used() == 10
    del head
    assert keys() is None


def test_abandoned_beams_do_not_pile_up(runtime):
    beams = [step(runtime, [7] * 10)[1]]
    for position in range(200):
        requests = [Request(Tree.chain([position + i]), beams[-1], keep=[0]) for i in range(8)]
        beams = [result.prefixes[0] for result in runtime.run(requests)]
    assert len(beams[0]) == 210 and beams[0].arena.used() < 2 * 210


def test_another_runtimes_prefix_is_refused(runtime):
    with pytest.raises(TypeError, match="another runtime"):
        step(runtime, [1], prefix=[1, 2])
