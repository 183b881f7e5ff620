"""OpenVINO's int8 weights, padding and attention, against slow forms of them."""

import subprocess
import sys

import numpy as np
import pytest

from sayso.backends.openvino import attention, quantization
from sayso.backends.openvino.compiler import CompiledGraph, cpu_settings, padded_size
from sayso.backends.openvino.library import core, ops, ov


def compiled(graph):
    return CompiledGraph(core.compile_model(graph, "CPU", cpu_settings(1)))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.mark.parametrize(("on_arm", "symmetric"), [(False, False), (False, True), (True, False)])
def test_int8_weights_are_close_and_on_arm_are_signed(on_arm, symmetric, monkeypatch):
    monkeypatch.setattr(quantization, "_ON_ARM", on_arm)
    x, weight, given = normal(9, 96), normal(50, 96, seed=1), ops.parameter([-1, 96], np.float32)
    stored = quantization.int8_weight(weight, 0.5, symmetric=symmetric)
    graph = ov.Model([ops.matmul(given, stored, False, True)], [given])
    exact = 0.5 * x @ weight.T
    assert 1e-4 < np.linalg.norm(compiled(graph)(x)[0] - exact) / np.linalg.norm(exact) < 0.02
    types = {op.get_element_type().get_type_name() for op in graph.get_ops()}
    assert types == {"f32", "i8" if on_arm else "u8"}


def test_a_signal_is_safe_after_models_are_dropped_out_of_order(tiny_folder):
    script = """
import gc, signal, sys, sayso
models = [sayso.load(sys.argv[1], precision="fp32", threads=1) for _ in range(2)]
while models:
    del models[0]
    gc.collect()
signal.signal(signal.SIGINT, lambda *_: print("handled"))
signal.raise_signal(signal.SIGINT)
"""
    assert subprocess.check_output([sys.executable, "-c", script, tiny_folder], text=True) == "handled\n"


def test_padding_adds_little_and_leaves_few_sizes():
    sizes = [padded_size(rows) for rows in range(1, 161)]
    assert all(0 <= size - rows < 8 and padded_size(size) == size for rows, size in enumerate(sizes, 1))
    assert len(set(sizes)) < 25


def test_attention_in_numpy_equals_the_graphs():
    queries, keys, values = normal(2, 4, 64) / 4, normal(2, 2500, 64, seed=1), normal(2, 2500, 64, seed=2)
    mask = np.where(normal(1, 4, 2500, seed=3) > 0, np.float32(0), np.float32(-1e30))
    (expected,) = compiled(attention._graph(64))(queries, keys, values, mask)
    assert np.allclose(attention._in_numpy(queries, keys, values, mask), expected, atol=1e-5)
