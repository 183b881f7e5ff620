"""Every runtime's LoRA against transformers, with the term added by hand from some position on."""

import shutil
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from safetensors.numpy import load

from sayso.backends.loader import open_engine
from sayso.checkpoint.source import find_checkpoint
from sayso.runtime import Request, Tree, check_runtime
from tests.adapters import write_adapter
from tests.backends.checks import opened, refused
from tests.runtime.plain import Plain
from tests.runtime.test_driver import asking
from tests.tiny import tiny_checkpoint

pytestmark = pytest.mark.usefixtures("one_thread")

RUNTIMES = [("native", "w8a8"), ("openvino", "fp32"), ("torch", "fp32")]


class PlainWithLora(Plain):
    """A request's prefix runs again on the base weights, and its chain with the adapter."""

    def __init__(self, folder, adapters):
        super().__init__(folder)
        self.info = replace(self.info, context=64, adapters=tuple(adapter.name for adapter in adapters))
        self._files = {adapter.name: load(adapter.content) for adapter in adapters}
        self._tensors, self._start = {}, 0
        for layer, block in enumerate(self.model.model.layers):
            attention = block.self_attn
            parts = {"qkv": [attention.q_proj, attention.k_proj, attention.v_proj]}
            parts["attention_output"] = [attention.o_proj]
            if mlp := getattr(block, "shared_mlp", None):
                parts |= {"gate_up": [mlp.input_linear], "down": [mlp.output_linear]}
            else:
                parts |= {"gate_up": [block.mlp.gate_proj, block.mlp.up_proj], "down": [block.mlp.down_proj]}
            for part, linears in parts.items():
                for index, linear in enumerate(linears):
                    self._hook(linear, f"layers.{layer}.{part}", sum(x.out_features for x in linears[:index]))

    def _hook(self, linear, name, column):
        def add(_module, inputs, y):
            if f"{name}.a" in self._tensors:
                a, b = (torch.tensor(self._tensors[f"{name}.{factor}"]).float() for factor in "ab")
                y[:, self._start :] += (inputs[0] @ a @ b)[:, self._start :, column : column + y.shape[2]]

        linear.register_forward_hook(add)

    def run(self, requests):
        (request,) = requests
        before = request.prefix.tokens if request.prefix else []
        self._tensors, self._start = self._files.get(request.adapter, {}), len(before)
        key = (request.adapter, len(before), *before, *request.tree.tokens, len(request.layers))
        if key not in self._seen:
            self._seen[key] = self._forward(replace(request, tree=request.tree.after(before)))
        return self._seen[key]


@pytest.fixture(scope="module")
def adapted(tmp_path_factory):
    """An architecture's folder, two adapters for it, and their reference."""

    @cache
    def make(architecture):
        folder = tiny_checkpoint(tmp_path_factory.mktemp(architecture), architecture)
        checkpoint, path = find_checkpoint(folder), tmp_path_factory.mktemp("adapter") / "adapter"
        adapters = [
            write_adapter(path, checkpoint, rank=20),
            write_adapter(path, checkpoint, rank=3, layers=[1], parts=["gate_up"], seed=1),
        ]
        return folder, adapters, PlainWithLora(folder, adapters)

    return make


@pytest.mark.parametrize(
    ("architecture", "name", "precision"),
    [
        *((architecture, *runtime) for architecture in ("granitemoehybrid", "qwen2") for runtime in RUNTIMES),
        ("granitemoehybrid", "openvino", "int8"),
        ("granitemoehybrid", "openvino", "bf16"),
        ("granitemoehybrid", "torch", "bf16"),
    ],
)
def test_two_adapters_match_transformers(adapted, architecture, name, precision):
    folder, adapters, reference = adapted(architecture)
    runtime = opened(folder, name, precision)
    for adapter in adapters:
        runtime.add_adapter(adapter)
    assert runtime.info.adapters == tuple(adapter.name for adapter in adapters)
    assert check_runtime(runtime, reference) < (1e-4 if precision == "fp32" else 0.15)


@pytest.mark.parametrize(("name", "precision"), RUNTIMES)
def test_an_adapter_added_later_changes_only_its_own_nodes(adapted, name, precision):
    folder, (adapter, _), _ = adapted("granitemoehybrid")
    engine = open_engine(find_checkpoint(folder), name, precision, "cpu", threads=1)
    driver = engine.driver()

    def hidden(request):
        return driver.finish(driver.add(asking(request))).results[0].hidden

    # It is longer than a block of OpenVINO's rows.
    bare = Request(Tree.chain(range(200)), hidden=range(200), layers=[1, 2])
    before = hidden(bare)
    assert engine.add_adapter(adapter) and engine.add_adapter(adapter)
    assert engine.runtime.info.adapters == (adapter.name,)
    found = hidden(replace(bare, adapter=adapter.name, adapter_start=150))
    # OpenVINO may choose another kernel for fewer rows, as it may whenever a pass is packed differently.
    np.testing.assert_allclose(found[:, :150], before[:, :150], 0, 1e-5 if name == "openvino" else 0)
    assert np.abs(found - before)[:, 150:].max(2).min() > 0.1
    assert np.array_equal(hidden(bare), before)


@pytest.mark.parametrize(("name", "precision"), RUNTIMES)
def test_another_models_adapter_is_refused_and_never_listed(tiny_folder, tmp_path, name, precision):
    runtime, checkpoint = opened(tiny_folder, name, precision), find_checkpoint(tiny_folder)
    for fault in (
        {"layers": [2]},
        {"tensors": {"layers.1.down.a": np.ones((127, 4), np.float16)}},
        {"tensors": {"layers.0.qkv.b": np.ones((4, 192), np.float16)}},
    ):
        adapter = write_adapter(tmp_path / "adapter", checkpoint, **fault)
        with refused("layers.* does not fit this model"):
            runtime.add_adapter(adapter)
        with refused("has no adapter"):
            runtime.run([Request(Tree.chain([1]), logits=[0], adapter=adapter.name)])


def test_no_adapter_is_added_to_weights_that_replaced_the_loaded_ones(tiny_folder, tmp_path):
    checkpoint = find_checkpoint(shutil.copytree(tiny_folder, tmp_path / "model"))
    adapter = write_adapter(tmp_path / "adapter", checkpoint)
    native, openvino = (open_engine(checkpoint, name, threads=1) for name in ("native", "openvino"))
    weights = tmp_path / "model/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    assert native.add_adapter(adapter)  # it needs nothing from the checkpoint
    with refused("has been replaced since it was loaded"):
        openvino.add_adapter(adapter)
