"""Integer products and attention, against slow forms of them."""

import numpy as np
import pytest

from sayso.backends.openvino import attention
from sayso.backends.openvino.compiler import CompiledGraph, cpu_settings, padded_size
from sayso.backends.openvino.library import ops, ov
from sayso.backends.openvino.matmul import Products
from sayso.backends.openvino.quantization import Basis


def compiled(graph):
    return CompiledGraph(ov.Core().compile_model(graph, "CPU", cpu_settings(1)))


def multiply(products, x, weight, gain=None):
    given = ops.parameter([-1, x.shape[1]], np.float32)
    graph = ov.Model(products(given, [weight], 0.5, gain), [given])
    return compiled(graph)(x)[0].copy()


def error(found, x, weight):
    exact = 0.5 * x.astype(np.float64) @ weight.T
    return (np.linalg.norm(found - exact, axis=1) / np.linalg.norm(exact, axis=1)).max()


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.mark.parametrize("width", [128, 96, 35])
def test_both_forms_give_the_same_product(width):
    x, weight = normal(9, width) * np.logspace(-4, 4, 9, dtype=np.float32)[:, None], normal(50, width, seed=1)
    found = [multiply(Products("w8a8", convolve), x, weight) for convolve in (False, True)]
    assert 1e-4 < error(found[0], x, weight) < 0.02
    assert (np.abs(found[0] - found[1]).max(1) < 1e-4 * np.abs(found[0]).max(1)).all()


@pytest.mark.parametrize("convolve", [False, True])
def test_one_huge_channel_does_not_overflow_the_sums(convolve):
    # The rotation spreads it over a whole run of channels, all at the top code.
    x, weight = normal(4, 64), normal(40, 64, seed=1)
    x[:, 0], weight[:, 0] = 1e4, 30
    assert error(multiply(Products("w8a8", convolve), x, weight), x, weight) < 0.01


def test_a_large_gain_is_moved_into_the_weights():
    gain = np.where(np.arange(128) % 64 == 3, 300, 1).astype(np.float32)
    x, weight = normal(8, 128) * gain, normal(50, 128, seed=1) / gain
    assert error(multiply(Products("w8a8"), x, weight, gain), x, weight) < 0.02


def test_no_row_affects_another_and_zeros_stay_zero():
    x, weight = normal(8, 128), normal(50, 128, seed=1)
    other = np.concatenate([x[:1], np.zeros((1, 128), np.float32), 1e6 * x[2:]])
    first, second = (multiply(Products("w8a8", True), rows, weight) for rows in (x, other))
    assert np.array_equal(first[0], second[0])
    assert np.abs(second[1]).max() < 1e-12


def test_the_basis_keeps_the_product():
    weight = normal(20, 192)
    basis = Basis([weight], None)
    codes, steps = basis.quantise(weight)
    turn = np.kron(np.eye(3), basis.rotation)
    assert np.abs((codes * steps) @ turn.T / basis.balance - weight).max() < 0.06
    assert np.abs(codes[:, ::2].astype(int) + codes[:, 1::2]).max() <= 128


def test_padding_adds_little_and_leaves_few_sizes():
    sizes = [padded_size(rows) for rows in range(1, 161)]
    assert all(0 <= size - rows < 8 and padded_size(size) == size for rows, size in enumerate(sizes, 1))
    assert len(set(sizes)) < 25


def test_attention_in_numpy_equals_the_graphs():
    queries, keys, values = normal(2, 4, 64) / 4, normal(2, 2500, 64, seed=1), normal(2, 2500, 64, seed=2)
    mask = np.where(normal(1, 4, 2500, seed=3) > 0, np.float32(0), np.float32(-1e30))
    (expected,) = compiled(attention._graph(64))(queries, keys, values, mask)
    assert np.allclose(attention._in_numpy(queries, keys, values, mask), expected, atol=1e-5)
