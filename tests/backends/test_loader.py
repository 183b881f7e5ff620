"""Choosing a runtime. What OpenVINO does not implement is an error or a fall back, never ignored."""

import importlib.util
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from sayso.backends.loader import open_engine
from sayso.checkpoint.source import find_checkpoint
from sayso.runtime import check_runtime
from tests.backends.checks import opened, refused
from tests.runtime.plain import Plain
from tests.tiny_encoders import tiny_encoder


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"model_type": "gemma"}, "'gemma' architecture"),
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"rope_parameters": {"rope_type": "yarn", "factor": 2.0}}, "yarn"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2.0}}, "dynamic"),
        (
            {"rope_parameters": {"rope_type": "default", "partial_rotary_factor": 0.5}},
            "partial_rotary_factor",
        ),
        ({"rope_parameters": {"rope_type": "linear"}}, "without 'factor'"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config"),
        ({"final_logit_softcapping": 30.0}, "final_logit_softcapping"),
        ({"is_causal": False}, "is_causal"),
        ({"model_type": "gemma3_text", "use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ({"rope_parameters": {"rope_type": "longrope", "short_factor": [1.0]}}, "malformed"),
        ({"layer_types": ["full_attention", "chunked_attention"]}, "chunked_attention"),
        ({"layer_types": ["full_attention"] * 2, "num_hidden_layers": 3}, "2 layer_types for 3"),
        ({"model_type": "granitemoehybrid", "num_local_experts": 4}, "num_local_experts"),
        ({"model_type": "granitemoehybrid", "num_local_experts": 0}, "position_embedding_type"),
        ({"model_type": "qwen2"}, "without model.layers.0.self_attn.k_proj.bias"),
        ({"model_type": "qwen3"}, "without model.layers.0.self_attn.q_norm"),
        ({"mlp_bias": True}, "without model.layers.0.mlp.down_proj.bias"),
        ({"tie_word_embeddings": False}, "without lm_head.weight"),
        ({"num_hidden_layers": 1}, "the tensor model.layers.1"),
        ({"num_hidden_layers": 10**12}, "1000000000000 layers"),
        ({"intermediate_size": 96}, "gate_proj.weight of shape"),
        ({"num_attention_heads": 0, "head_dim": None}, "malformed"),
        ({"rms_norm_eps": "small"}, "malformed"),
        ({"rope_parameters": "yes"}, "malformed"),
        ({"max_position_embeddings": None}, "malformed"),
    ],
)
def test_a_runtime_names_what_it_lacks(edited, config, named):
    folder = edited(**config)
    for name, precision in (("openvino", "fp32"), ("auto", "int8"), ("auto", "w8a8")):
        with refused(f"{'native' if precision == 'w8a8' else 'openvino'} runtime does not support .*{named}"):
            opened(folder, name, precision)


@pytest.mark.usefixtures("one_thread")
def test_auto_falls_back_to_torch(edited, tiny_folder):
    assert opened(tiny_folder, precision="fp16").info.name == "torch"
    folder = edited(hidden_act="gelu")
    runtime = opened(folder)
    assert runtime.info.name == "torch"
    check_runtime(runtime, Plain(folder), 1e-4)


@pytest.mark.usefixtures("one_thread")
def test_a_stored_output_layer_wins_over_a_config_that_says_tied(edited):
    file = edited() / "model.safetensors"
    weights = load_file(file)
    save_file(weights | {"lm_head.weight": np.roll(weights["model.embed_tokens.weight"], 1, 0)}, file)
    check_runtime(opened(file.parent, "openvino"), Plain(file.parent), 1e-4)


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        (("auto", "auto"), ("native", "w8a8")),
        (("native", "auto"), ("native", "w8a8")),
        (("openvino", "w8a8"), ("native", "w8a8")),
        (("openvino", "w4a8"), ("native", "w4a8")),
        (("openvino", "auto"), ("openvino", "int8")),
    ],
)
def test_w8a8_is_the_native_runtimes(tiny_folder, asked, expected):
    info = opened(tiny_folder, *asked).info
    assert (info.name, info.precision) == expected


@pytest.mark.usefixtures("one_thread")
def test_without_openvino_only_its_own_precision_is_refused(tiny_folder, tmp_path, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("sayso.backends.openvino")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.delattr("sayso.backends.openvino", raising=False)
    monkeypatch.setitem(sys.modules, "openvino", None)
    assert opened(tiny_folder, precision="auto").info.name == "native"
    assert opened(tiny_folder, precision="fp32").info.name == "torch"
    assert opened(tiny_encoder(tmp_path), precision="auto").info.name == "torch"
    with refused(r"OpenVINO.*\[openvino\]"):
        opened(tiny_folder, precision="int8")


def test_without_torch_the_error_names_the_extra(edited, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name == "openvino" or None)
    with refused(r"hidden_act='gelu'.*pip install .*\[torch\]"):
        opened(edited(hidden_act="gelu"))


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ({"runtime": "onnx"}, "no runtime 'onnx'"),
        ({"runtime": object()}, "`info` and `run`"),
        ({"precision": "int4"}, "no precision 'int4'"),
        ({"runtime": "native", "precision": "fp32"}, "runs at w8a8"),
        ({"runtime": "native", "device": "cuda"}, "native runtime does not support the device"),
        ({"threads": 0}, "threads"),
        ({"threads": True}, "threads"),
        ({"runtime": "openvino", "device": "cuda"}, "the device 'cuda'"),
    ],
)
def test_bad_settings(tiny_folder, settings, fault):
    with refused(fault):
        open_engine(find_checkpoint(tiny_folder), **settings)


def test_a_runtime_object_takes_no_settings(tiny_folder, runtime):
    with refused("Leave them out"):
        open_engine(find_checkpoint(tiny_folder), runtime, "fp32")
