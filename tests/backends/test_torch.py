"""Loading with transformers, and what is special to each of the torch runtimes."""

import warnings

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file

from sayso.arrays import ints
from sayso.backends.torch import devices
from sayso.backends.torch.loading import open_torch_runtime
from sayso.checkpoint.source import find_checkpoint
from sayso.runtime import Request, Tree, check_runtime
from sayso.runtime.tree import ROOT, TreeBuilder
from tests.backends.checks import opened, refused, step
from tests.runtime.plain import Plain
from tests.tiny import tiny_checkpoint

pytestmark = pytest.mark.usefixtures("one_thread")


@pytest.fixture(scope="module")
def lfm2(tmp_path_factory):
    return tiny_checkpoint(tmp_path_factory.mktemp("lfm2"), "lfm2")


def shapes_run(module):
    shapes = []
    module.register_forward_hook(lambda _, inputs, output: shapes.append(tuple(inputs[0].shape)))
    return shapes


@pytest.mark.parametrize(
    ("device", "fault"), [("tpu", "no device 'tpu'"), ("cuda:99", "not available"), (0, "no device 0")]
)
def test_a_bad_device(tiny_folder, device, fault):
    with refused(fault):
        opened(tiny_folder, device=device)


def test_a_missing_apple_gpu(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with refused("no Apple GPU"):
        devices.choose_device("mps")


def test_the_automatic_precision(monkeypatch):
    assert opened_precision(monkeypatch, True) == ["bf16", "bf16", "bf16"]
    assert opened_precision(monkeypatch, False) == ["fp32", "fp16", "fp32"]


def opened_precision(monkeypatch, has_bf16):
    monkeypatch.setattr(devices, "_has_bf16", lambda _: has_bf16)
    cases = [("cpu", False), ("cuda", False), ("cuda", True)]
    return [devices.choose_precision("auto", device, overflows=overflows) for device, overflows in cases]


def test_int8_is_refused(tiny_folder):
    with refused("no int8"):
        opened(tiny_folder, "torch", "int8")


@pytest.mark.parametrize(
    ("architecture", "config"), [("ernie", {}), ("gemma3_text", {"use_bidirectional_attention": True})]
)
def test_a_model_that_looks_ahead_is_refused(architecture, config, tmp_path):
    with refused("not a causal language model"):
        opened(tiny_checkpoint(tmp_path, architecture, **config))


@pytest.mark.parametrize(
    ("config", "fault"),
    [
        ({"model_type": "vit"}, "not a causal language model"),
        ({"model_type": "bart"}, "not a causal language model"),
        ({"model_type": "novel"}, "does not know the architecture 'novel'"),
        ({"num_hidden_layers": 3}, "lacks 9 of the tensors"),
        ({"num_hidden_layers": 1}, "holds model.layers.1"),
        ({"tie_word_embeddings": False}, "lm_head.weight"),
        ({"attention_bias": True}, "lacks 8 of the tensors"),
        ({"intermediate_size": 96}, "has the shape"),
        ({"quantization_config": {"quant_method": "gptq"}}, "already quantized"),
        ({"hidden_size": "wide"}, "transformers cannot run"),
        ({"transformers_weights": "adapter_model.bin", "hidden_act": "gelu"}, "Remove transformers_weights"),
    ],
)
def test_a_checkpoint_that_neither_runtime_can_run(edited, config, fault):
    with refused(fault):
        opened(edited(**config))


def test_weights_that_give_nan(edited):
    file = edited() / "model.safetensors"
    weights = load_file(file)
    save_file(weights | {"model.norm.weight": weights["model.norm.weight"] * np.nan}, file)
    with refused("NaN"):
        opened(file.parent, "torch")


@pytest.mark.parametrize("family", ["llama", "novel"])
def test_a_models_own_code_never_runs(edited, family):
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    folder = edited(model_type=family, auto_map=classes, attn_implementation="no-such-kernel")
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    if family == "llama":
        assert opened(folder, "torch").info.layers == 2
    else:
        with refused("never runs a model's own code"):
            opened(folder, "torch")
    assert not (folder / "ran").exists()


def test_loading_and_running_are_quiet_and_leave_no_setting_changed(lfm2, capfd):
    def settings():
        logging = transformers.logging
        shown = logging.get_verbosity(), logging.is_progress_bar_enabled(), list(warnings.filters)
        return shown, torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled()

    before, threads = settings(), []
    with warnings.catch_warnings(record=True) as caught:
        runtime = open_torch_runtime(find_checkpoint(lfm2), "auto", "cpu", 2)
        runtime._network.blocks[0].register_forward_hook(lambda *_: threads.append(torch.get_num_threads()))
        step(runtime, [5, 6])
    assert (settings(), threads, caught, tuple(capfd.readouterr())) == (before, [2], [], ("", ""))


def test_longrope_is_held_to_its_original_context(tmp_path):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [4.0] * 8, "rope_theta": 1e4}
    runtime = opened(
        tiny_checkpoint(tmp_path, "phi3", rope_parameters=rope, original_max_position_embeddings=96)
    )
    assert runtime.info.context == 96
    check_runtime(runtime, Plain(tmp_path), 1e-4)


def test_a_cache_that_forgets_is_found_out_in_bf16_too(tmp_path):
    resumer = opened(tiny_checkpoint(tmp_path, "mamba"), precision="bf16").resumer
    assert resumer.caches and resumer.stepwise


def test_a_cache_that_cannot_be_resumed_is_not_used(lfm2, monkeypatch):
    monkeypatch.delattr(transformers.Cache, "reorder_cache")
    runtime = opened(lfm2)
    assert not runtime.resumer.caches
    check_runtime(runtime, Plain(lfm2), 1e-4)


def test_rows_run_a_shared_stretch_once_and_in_bounded_batches(lfm2):
    runtime, builder, leaves = opened(lfm2), TreeBuilder(), {}
    states = [[first, *range(40, 90)] for first in (7, 8)]
    for state in states:
        leaves |= {builder.add([*state, 100 + i, 9]): [*state, 100 + i, 9] for i in range(50)}
    _, prefix = step(runtime, [3, 4])
    shapes = shapes_run(runtime._network.model.get_input_embeddings())
    (result,) = runtime.run([Request(builder.build(), prefix, logits=list(leaves), keep=list(leaves))])
    assert sorted(shapes) == [(1, 51), (1, 51), (18, 2), (18, 2), (32, 2), (32, 2)]
    for index in (0, 49, 50, 99):
        text = [3, 4, *list(leaves.values())[index]]
        np.testing.assert_allclose(result.logits[index], step(runtime, text)[0], atol=1e-4)
        resumed = step(runtime, [5], result.prefixes[index])[0]
        np.testing.assert_allclose(resumed, step(runtime, [*text, 5])[0], atol=1e-4)


def test_rows_decode_without_running_the_past_again(lfm2):
    runtime = opened(lfm2)
    _, prefix = step(runtime, list(range(30)))
    assert prefix.nbytes > 30 * 2 * 32 * 4  # keys and values of one attention layer
    shapes = shapes_run(runtime._network.model.get_input_embeddings())
    for token in range(5):
        _, prefix = step(runtime, [token], prefix)
    assert shapes == [(1, 1)] * 5


def test_t5_runs_a_pass_together_and_nothing_twice(tiny_t5_folder):
    runtime = opened(tiny_t5_folder)
    model = runtime._network.model
    encoded, decoded = shapes_run(model.encoder.embed_tokens), shapes_run(model.decoder.embed_tokens)
    prompts = [Request(Tree.chain(tokens), keep=[len(tokens) - 1]) for tokens in ([5, 0, 1], [6, 7, 8, 9, 1])]
    beams = [result.prefixes[0] for result in runtime.run(prompts)] * 2
    for _ in range(3):
        results = runtime.run([Request(Tree.chain([9 + i]), beam, keep=[0]) for i, beam in enumerate(beams)])
        beams = [result.prefixes[0] for result in results]
    assert (encoded, decoded) == ([(2, 5)], [(2,), (4,), (4,), (4,)])
    assert [len(beam) for beam in beams] == [6, 8, 6, 8]


def test_t5_refuses_what_an_encoder_cannot_do(tiny_t5_folder):
    runtime = opened(tiny_t5_folder)
    with pytest.raises(ValueError, match="cannot end inside"):
        step(runtime, [5, 6, 1])[1].head(2)
    for request in (Request(Tree.chain([5, 1]), logits=[0]), Request(Tree(ints([5, 1]), ints([ROOT, ROOT])))):
        with pytest.raises(ValueError, match="must be a chain"):
            runtime.run([request])
