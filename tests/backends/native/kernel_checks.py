"""What every kernel must do. Run as a module, it checks all the kernels of a library that was built for testing."""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer
from tokenizers.models import BPE

from sayso.backends.native import build
from sayso.backends.native.batch import Batch, PlacedTree
from sayso.backends.native.grids import Grid
from sayso.backends.native.library import CPacking, Kernels, address, load_library, supported_kernels
from sayso.backends.native.linear import PackedLinear, Storage, error_feedback, linear_layout, pack_linear
from sayso.backends.native.runtime import NativeRuntime
from sayso.checkpoint.source import find_checkpoint
from sayso.runtime import Request, Tree
from tests.adapters import write_adapter


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def hadamard(size):
    return np.array([[(-1) ** (i & j).bit_count() for j in range(size)] for i in range(size)], np.float32)


def relative_error(found, exact):
    return (np.linalg.norm(found - exact, axis=1) / np.linalg.norm(exact, axis=1)).max()


def linear(kernels, weight, *arguments, storage=Storage.EIGHT_BITS, **keywords):
    layer = PackedLinear(
        pack_linear(kernels, weight, *arguments, storage=storage, **keywords), *weight.shape, storage
    )
    return lambda x: layer(kernels, x)


def dequantized(grid):
    scales, minimums = (part.astype(np.float64).repeat(32, 1) for part in (grid.scales, grid.minimums))
    return scales * grid.codes - 8 * minimums


def kernels_named(name, threads=3):
    previous = os.environ.get("SAYSO_KERNEL", "")
    os.environ["SAYSO_KERNEL"] = name
    try:
        return Kernels(threads)
    finally:
        os.environ["SAYSO_KERNEL"] = previous


def odd_checkpoint(folder, head_size=10, heads=6, kv_heads=2, layers=2, gemma=False):
    """No size is a multiple of a vector's. It has biases, head norms and a window, and needs no PyTorch."""
    width, mlp, vocabulary, queries, keys = 70, 83, 101, heads * head_size, kv_heads * head_size
    config = {
        "model_type": "gemma3_text" if gemma else "qwen3",
        "hidden_size": width,
        "intermediate_size": mlp,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head_size,
        "vocab_size": vocabulary,
        "attention_bias": True,
        "use_sliding_window": True,
        "sliding_window": 9,
        "max_window_layers": 1,
        "sliding_window_pattern": 2,
    }
    shapes = {"lm_head.weight": (vocabulary, width), "model.embed_tokens.weight": (vocabulary, width)}
    shapes["model.norm.weight"] = (width,)
    attention = {"q": (queries, width), "k": (keys, width), "v": (keys, width), "o": (width, queries)}
    for block in (f"model.layers.{layer}" for layer in range(layers)):
        for part, shape in attention.items():
            shapes |= {
                f"{block}.self_attn.{part}_proj.weight": shape,
                f"{block}.self_attn.{part}_proj.bias": shape[:1],
            }
        shapes |= {f"{block}.self_attn.{part}_norm.weight": (head_size,) for part in "qk"}
        shapes |= {f"{block}.{part}_layernorm.weight": (width,) for part in ("input", "post_attention")}
        shapes |= {f"{block}.mlp.{part}_proj.weight": (mlp, width) for part in ("gate", "up")}
        shapes[f"{block}.mlp.down_proj.weight"] = (width, mlp)
        if gemma:
            shapes |= {f"{block}.{part}_feedforward_layernorm.weight": (width,) for part in ("pre", "post")}
    tensors = {}
    for seed, (name, shape) in enumerate(shapes.items()):
        noise = normal(*shape, seed=seed)
        tensors[name] = noise * shape[1] ** -0.5 if shape[1:] else name.endswith("weight") + noise / 5
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    letters = {letter: token for token, letter in enumerate("?!{}bk")}  # few, so that calibration is quick
    Tokenizer(BPE(letters, [])).save(str(folder / "tokenizer.json"))
    return find_checkpoint(folder)


def random_tree(size, seed=0):
    random = np.random.default_rng(seed)
    parents = [max(node - random.geometric(0.7), -1) for node in range(size)]
    return Tree(random.integers(100, size=size), np.array(parents))


def check_linear_against_plain(kernels, folder):
    """Both get the same bytes, so only the last bits of the scaling may differ."""
    plain, x = kernels_named("plain"), normal(25, 150)
    for storage, two_terms in (
        (Storage.EIGHT_BITS, False),
        (Storage.EIGHT_BITS, True),
        (Storage.FOUR_BITS, False),
    ):
        packed = pack_linear(plain, normal(70, 150, seed=1), normal(70), storage=storage, two_terms=two_terms)
        layer = PackedLinear(packed, 70, 150, storage)
        whole = layer(kernels, x)
        assert relative_error(whole, layer(plain, x)) < 1e-5
        for rows in range(1, 14):  # every size of a last tile
            assert np.array_equal(layer(kernels, x[-rows:]), whole[-rows:])


def check_grids_against_numpy(kernels, folder):
    """Each group of these activations is whole numbers up to 127, times a scale, so that rounding loses nothing."""
    random = np.random.default_rng(0)
    codes, x = random.integers(16, size=(70, 160), dtype=np.uint8), random.integers(-127, 128, (13, 160))
    x[:, 5::32] = 127
    x[0], x[1], codes[:2] = 127, -127, 15  # the largest sums
    x = (x * np.exp(normal(13, 5)).repeat(32, 1)).astype(np.float32)
    scales = normal(70, 5, seed=1)
    scales[0], scales[1], scales[2] = 1, -1, 0
    for storage, minimums in (
        (Storage.CENTERED_GRID, scales),
        (Storage.GRID, scales * normal(70, 5, seed=2)),
    ):
        grid = Grid(codes, scales, minimums)
        assert relative_error(linear(kernels, grid, storage=storage)(x), x @ dequantized(grid).T) < 2e-4


def check_rounding_to_four_bits(kernels, folder):
    """The best 16 even steps for a whole row of normal weights would be 10.7% off. A group's own do better."""
    weight, x = normal(40, 150) * np.logspace(-3, 3, 40, dtype=np.float32)[:, None], normal(30, 150, seed=1)
    found = linear(kernels, weight, storage=Storage.FOUR_BITS)(x)
    sizes = np.linalg.norm(weight, axis=1)
    assert (
        0.05 < np.linalg.norm((found - x @ weight.T) / sizes) / np.linalg.norm(x @ weight.T / sizes) < 0.095
    )


def check_no_overflow(kernels, folder):
    """After the rotation, these rows are the worst cases for 16-bit sums: flat, or all in a pair or a group."""
    index = np.arange(128)
    patterns = [index >= 0, index < 1, index < 2, index < 4, (index < 32) & (index % 4 < 2), (-1.0) ** index]
    patterns += [(index < count) & (index % 4 < 2) for count in (8, 12)]
    rotated = np.array([sign * np.float32(pattern) for pattern in patterns for sign in (1, -1)], np.float32)
    rows = rotated @ hadamard(128)
    norms = np.linalg.norm(rows, axis=1)
    for samples in (rows[:0], normal(33, 128), np.full((1, 128), np.nan, np.float32)):
        packed = np.zeros(1, linear_layout(len(rows), 128))
        weights, feedback = np.zeros((64, 128), np.float32), error_feedback(kernels, samples)
        weights[: len(rows)] = rows
        arrays = map(address, (weights, packed[0]["weights"], packed[0]["scales"], feedback))
        kernels.run("sayso_pack", CPacking(*arrays, 64, 128, len(samples)))
        packed["input_scales"] = 1  # with no smoothing, which would blunt the patterns
        found = PackedLinear(packed.view(np.uint8), len(rows), 128)(kernels, rows)
        assert np.abs((found - rows @ rows.T) / np.outer(norms, norms)).max() < 0.025


def check_attention_against_numpy(kernels, folder):
    for shape in ({}, {"head_size": 24, "heads": 7, "kv_heads": 1}):
        runtime = NativeRuntime(odd_checkpoint(folder / f"attention{len(shape)}", **shape), 1)
        runtime.kernels, model, c = kernels, runtime.model, runtime.model.config
        prefix = runtime.run([Request(Tree.chain(range(70)), keep=[69])])[0].prefixes[0]
        for layer, size in ((0, 1), (0, 17), (1, 4), (1, 17)):
            tree = random_tree(size)
            placed = PlacedTree(Request(tree, prefix, keep=[0]), c, runtime.empty_prefix)
            batch = Batch(c, [placed], [np.arange(size)], kernels.kernel.tile_queries)
            batch.x[:] = normal(size, c.width)
            for function in ("sayso_start_block", "sayso_finish_block"):
                kernels.run(function, model.struct, batch.struct, layer)
            for node in range(size):
                cached = np.concatenate([part[layer] for part in placed.prefix_to(node).segments], 1)
                seen = cached[:, -(c.windows[layer] or 1000) :, : c.head_size].astype(np.float64)
                keys, values = (part.repeat(c.heads // c.kv_heads, 0) for part in np.split(seen, 2))
                queries = batch.qkv[node, : c.heads * c.head_size].reshape(c.heads, -1)
                weights = np.exp(np.einsum("hd,hkd->hk", queries, keys) * c.attention_scale)
                exact = np.einsum("hk,hkd->hd", weights / weights.sum(1, keepdims=True), values).ravel()
                assert np.abs(batch.attended[node, : len(exact)] - exact).max() < 2e-5


def check_invariance(kernels, folder, precision="w8a8"):
    """Every node of a tree gets the bits that its path gets alone, however the path is cut and cached."""
    checkpoint = odd_checkpoint(folder / "invariance", gemma=precision == "w4a8")
    runtime, alone = (NativeRuntime(checkpoint, 1, precision) for _ in range(2))
    runtime.kernels, alone.kernels = kernels, kernels_named(kernels.name, threads=1)
    prompt, tree, nodes = list(range(3, 40)), random_tree(23), list(range(23))
    prefix = runtime.run([Request(Tree.chain([*prompt[:18], 7, 7]), keep=[19])])[0].prefixes[0].head(18)
    for token in prompt[18:]:
        prefix = runtime.run([Request(Tree.chain([token]), prefix, keep=[0])])[0].prefixes[0]
    request = Request(tree, prefix, logits=nodes, hidden=nodes, layers=[1, 2])
    neighbor = Request(random_tree(5, seed=1), prefix.head(3), logits=[4])
    _, packed, keeping = runtime.run([neighbor, request, replace(request, keep=[22])])
    assert np.array_equal(packed.logits, keeping.logits)
    for node in (0, 5, 12, 22):
        chain = Tree.chain([*prompt, *tree.tokens[tree.path(node)]])
        last = [len(chain) - 1]
        (expected,) = alone.run([Request(chain, logits=last, hidden=last, layers=[1, 2])])
        assert np.array_equal(packed.logits[node], expected.logits[0])
        assert np.array_equal(packed.hidden[:, node], expected.hidden[:, 0])
    (shallow,) = runtime.run([Request(tree, prefix, hidden=[22, 5], layers=[1])])
    assert np.array_equal(shallow.hidden[0], packed.hidden[0, [22, 5]])


def check_invariance_of_gemma_in_four_bits(kernels, folder):
    check_invariance(kernels, folder, "w4a8")


def check_adapters(kernels, folder):
    """Rows of three adapters and of none share tiles, and each gets the bits that its path gets alone."""
    checkpoint = odd_checkpoint(folder / "adapters")
    runtime = NativeRuntime(checkpoint, 1)
    runtime.kernels = kernels
    shapes = [{"rank": 1}, {"rank": 19}, {"rank": 16, "layers": [1], "parts": ["qkv", "down"]}]
    for shape in shapes:
        runtime.add_adapter(write_adapter(folder / "adapter", checkpoint, **shape))
    tree, reads = random_tree(9), {"hidden": range(9), "layers": [1, 2]}
    bare = Request(tree, **reads)
    starts = dict(zip(runtime.info.adapters, (0, 7, 2), strict=True))
    requests = [replace(bare, adapter=name, adapter_start=start) for name, start in starts.items()]
    *packed, beside = runtime.run([*requests, bare])
    assert np.array_equal(beside.hidden, runtime.run([bare])[0].hidden)
    for (name, start), result in zip(starts.items(), packed, strict=True):
        assert np.array_equal(result.hidden[:, :start], beside.hidden[:, :start])
        assert (result.hidden[1, start:] != beside.hidden[1, start:]).any(1).all()
        path = tree.path(8)
        chain = Request(Tree.chain(tree.tokens[path]), hidden=range(len(path)), layers=[1, 2])
        (alone,) = runtime.run([replace(chain, adapter=name, adapter_start=(path < start).sum())])
        assert np.array_equal(result.hidden[:, path], alone.hidden)


def check_pass_against_plain(kernels, folder):
    runtime = NativeRuntime(odd_checkpoint(folder / "pass"), 1)
    logits = []
    for runtime.kernels in (kernels, kernels_named("plain")):
        logits.append(runtime.run([Request(random_tree(15), logits=range(15))])[0].logits)
    assert relative_error(*logits) < 0.03  # a last bit can change how an activation is rounded


def check_extreme_activations(kernels, folder):
    weight, x = normal(20, 64), normal(6, 64, seed=1)
    x[1], x[2], x[3, 7], x[4, 9], x[5] = 0, 1e-30, np.nan, np.inf, x[0] * 2.0**40
    for storage in (Storage.EIGHT_BITS, Storage.FOUR_BITS):
        y = linear(kernels, weight, storage=storage)(x)
        assert not y[1].any() and np.abs(y[2]).max() < 1e-12
        assert not np.isfinite(y[3:5]).any()
        assert np.array_equal(y[5], y[0] * 2.0**40)


CHECKS = [check for name, check in list(globals().items()) if name.startswith("check_")]

if __name__ == "__main__":
    build.LIBRARY, scratch = map(Path, sys.argv[1:])
    for name in supported_kernels(load_library(build.LIBRARY)):
        for check in CHECKS:
            check(kernels_named(name), scratch)
        print(name)
