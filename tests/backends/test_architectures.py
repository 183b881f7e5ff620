"""The conformance routine over every runtime, against transformers' plain forward pass."""

import copy
import json

import pytest
import torch
import transformers

from sayso.backends.torch.tree_runtime import TREE_ARCHITECTURES
from sayso.checkpoint.decoder import read_decoder
from sayso.runtime import check_runtime
from tests.backends.checks import opened, refused
from tests.runtime.plain import Plain
from tests.tiny import GEMMA_ROPES, LLAMA3, LONGROPE, tiny_checkpoint

pytestmark = pytest.mark.usefixtures("one_thread")

WINDOWED = {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1}
EXPERTS = {"num_local_experts": 3, "num_experts_per_tok": 2}

BOTH = {
    "llama": ("llama", {"num_hidden_layers": 3}),
    "llama3-untied-sharded-bf16": (
        "llama",
        {"rope_parameters": LLAMA3, "tie_word_embeddings": False, "shard_size": "60KB", "dtype": "bfloat16"},
    ),
    "llama-linear-biases-fp16": (
        "llama",
        {
            "rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 1000.0},
            "attention_bias": True,
            "mlp_bias": True,
            "num_key_value_heads": 4,
            "dtype": "float16",
        },
    ),
    "mistral": ("mistral", {"sliding_window": 6, "num_key_value_heads": 1}),
    "qwen2": ("qwen2", WINDOWED),
    "qwen3": ("qwen3", {**WINDOWED, "attention_bias": True}),
    "granite": ("granite", {"attention_bias": True, "mlp_bias": True}),
    "granitemoehybrid": ("granitemoehybrid", {}),
}
NATIVE = {
    "gemma3": ("gemma3_text", {"rope_parameters": GEMMA_ROPES}),
    "phi3": ("phi3", {"sliding_window": 6}),
    "phi4": (
        "phi3",
        {"rope_parameters": LONGROPE, "original_max_position_embeddings": 96, "max_position_embeddings": 384},
    ),
    "smollm3": ("smollm3", {"no_rope_layers": [1, 0], "use_sliding_window": True, "sliding_window": 6}),
}
TREES = {
    "gemma": ("gemma", {"head_dim": 16}),
    "gemma2": ("gemma2", {}),
    "gpt2": ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "n_positions": 128}),
    "gpt_neox": ("gpt_neox", {}),
    "granitemoe": ("granitemoe", EXPERTS),
    "mixtral": ("mixtral", {**EXPERTS, "sliding_window": 6}),
    "olmo2": ("olmo2", {}),
    "qwen3_moe": ("qwen3_moe", {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 32}),
    "yarn": ("qwen2", {"rope_parameters": {"rope_type": "yarn", "factor": 4.0, "rope_theta": 1000.0}}),
}
ROWS = {
    "lfm2": ("lfm2", {}),
    "qwen3.5": ("qwen3_5_text", {}),
    "mamba": ("mamba", {}),
    "bloom": ("bloom", {}),
    "granite-with-mamba": ("granitemoehybrid", {"layer_types": ["mamba", "attention"]}),
    "cohere2-with-a-window": ("cohere2", {"sliding_window": 6, "head_dim": 16}),
    "llama4-with-chunks": (
        "llama4_text",
        {**EXPERTS, "head_dim": 16, "intermediate_size_mlp": 64, "attention_chunk_size": 8},
    ),
    "opt": ("opt", {"ffn_dim": 64, "max_position_embeddings": 128}),
}
T5S = {
    "t5": ("t5", {"feed_forward_proj": "relu", "num_decoder_layers": 3}),
    "flan-t5": ("t5", {"tie_word_embeddings": False}),
    "mt5": ("mt5", {}),
}


@pytest.mark.parametrize("case", BOTH)
def test_all_runtimes_match_transformers(case, tmp_path):
    architecture, config = BOTH[case]
    folder = tiny_checkpoint(tmp_path, architecture, **config)
    reference = Plain(folder)
    runtimes = [opened(folder, "auto", precision) for precision in ("fp32", "bf16", "int8", "w8a8")]
    assert [runtime.info.name for runtime in runtimes] == ["openvino"] * 3 + ["native"]
    errors = [
        check_runtime(*run) for run in zip(runtimes, [reference] * 4, (1e-4, 0.1, 0.2, 0.2), strict=True)
    ]
    assert errors[0] < errors[2]
    tree = opened(folder, "torch")
    assert type(tree).__name__ == "TreeRuntime"
    check_runtime(tree, reference, 1e-4)


@pytest.mark.parametrize("case", NATIVE)
def test_newer_families_run_natively_or_on_torch_and_match_transformers(case, tmp_path):
    architecture, config = NATIVE[case]
    folder = tiny_checkpoint(tmp_path, architecture, **config)
    reference = Plain(folder)
    native, tree = (opened(folder, precision=precision) for precision in ("auto", "fp32"))
    assert (native.info.name, type(tree).__name__) == ("native", "TreeRuntime")
    assert native.info.context == tree.info.context
    check_runtime(native, reference, 0.1 if case == "gemma3" else 0.2)  # SiLU for its GELU would be 0.2 off
    check_runtime(tree, reference, 1e-4)
    with refused(f"openvino runtime does not support the '{architecture}' architecture"):
        opened(folder, "openvino")


@pytest.mark.parametrize(
    ("family", "older"),
    [
        ("gemma3_text", {}),
        (
            "gemma3_text",
            {"rope_scaling": {"rope_type": "linear", "factor": 8.0}, "rope_local_base_freq": 50.0},
        ),
        ("gemma3_text", {"sliding_window_pattern": 3, "rope_theta": 100.0}),
        ("phi3", {"rope_scaling": {"type": "longrope", "short_factor": [2.0] * 8, "long_factor": [4.0] * 8}}),
        ("smollm3", {}),
    ],
)
def test_a_short_config_means_what_transformers_makes_of_it(family, older):
    sizes = {"hidden_size": 64, "num_attention_heads": 4, "intermediate_size": 96, "num_hidden_layers": 8}
    short = {**sizes, "vocab_size": 130000, **older}
    whole = transformers.AutoConfig.for_model(family, **copy.deepcopy(short)).to_dict()
    assert repr(read_decoder({"model_type": family, **short})) == repr(read_decoder(whole))


def test_the_text_model_of_a_gemma_3_that_also_sees_runs_natively(tmp_path):
    text = json.loads((tiny_checkpoint(tmp_path, "gemma3_text") / "config.json").read_text())
    vision = {"num_hidden_layers": 1, "hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model("gemma3", text_config=text, vision_config=vision)
    whole = transformers.AutoModelForImageTextToText.from_config(config)
    reference = Plain(tmp_path)
    whole.model.language_model.load_state_dict(reference.model.model.state_dict())
    whole.save_pretrained(tmp_path)
    check_runtime(opened(tmp_path, "native", "auto"), reference, 0.08)


@pytest.mark.parametrize("case", [*TREES, *ROWS, *T5S])
def test_other_models_fall_back_to_torch_and_match_transformers(case, tmp_path):
    architecture, config = (TREES | ROWS | T5S)[case]
    runtime = opened(tiny_checkpoint(tmp_path, architecture, **config))
    way = "TreeRuntime" if case in TREES else "RowRuntime" if case in ROWS else "T5Runtime"
    assert type(runtime).__name__ == way
    if case in ROWS:
        assert (runtime.resumer.caches, runtime.resumer.stepwise) == (True, case == "mamba")
    check_runtime(runtime, Plain(tmp_path), 1e-4)


def test_every_architecture_that_takes_trees_is_checked_above():
    assert {architecture for architecture, _ in (BOTH | NATIVE | TREES).values()} == set(TREE_ARCHITECTURES)


@pytest.mark.parametrize(
    ("architecture", "precision"), [("llama", "bf16"), ("gemma2", "fp16"), ("lfm2", "bf16"), ("t5", "bf16")]
)
def test_torch_at_half_precision(architecture, precision, tmp_path):
    runtime = opened(tiny_checkpoint(tmp_path, architecture), "torch", precision)
    assert check_runtime(runtime, Plain(tmp_path), 0.1) > 1e-4


def test_the_text_model_of_a_checkpoint_that_also_sees(tmp_path):
    text = json.loads((tiny_checkpoint(tmp_path, "qwen3_5_text") / "config.json").read_text())
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 64}
    config = transformers.AutoConfig.for_model("qwen3_5", text_config=text, vision_config=vision)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(tmp_path)
    check_runtime(opened(tmp_path), Plain(tmp_path), 1e-4)


def test_a_config_in_the_older_spelling(tmp_path):
    file = tiny_checkpoint(tmp_path, rope_parameters=LLAMA3) / "config.json"
    config = json.loads(file.read_text())
    config["rope_scaling"] = config.pop("rope_parameters")
    config["rope_theta"] = config["rope_scaling"].pop("rope_theta")
    del config["head_dim"]
    file.write_text(json.dumps(config))
    check_runtime(opened(tmp_path, "openvino"), Plain(tmp_path), 1e-4)
