"""A LoRA's folder against PEFT's own result."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import tokenizers
from safetensors.numpy import load_file, save_file

import sayso
from sayso.backends.loader import open_engine, open_runtime
from sayso.checkpoint.lora import MergedTensor
from sayso.checkpoint.source import find_checkpoint
from tests.backends.checks import refused
from tests.checkpoint.logits import TOKENS, logits, transformers_logits
from tests.checkpoint.tiny_lora import tiny_lora
from tests.tiny import edit_json, tiny_checkpoint
from tests.tiny_encoders import tiny_encoder

pytestmark = [pytest.mark.usefixtures("one_thread"), pytest.mark.filterwarnings("ignore::UserWarning:peft")]

PATTERNS = {"rank_pattern": {r"layers\.1\..*_proj": 2, "q_proj": 6}, "alpha_pattern": {"mlp.up_proj": 3}}
VARIANTS = {
    "patterns, rank-stabilized": {"target_modules": "all-linear", "use_rslora": True, **PATTERNS},
    "copied embeddings and norms": {"modules_to_save": ["embed_tokens", "norm", "input_layernorm"]},
    "a copied output layer": {"modules_to_save": ["lm_head"], "layers_to_transform": [1]},
    "on the embeddings": {"target_modules": ["embed_tokens", "v_proj"]},
    "on the output layer": {"target_modules": ["lm_head"]},
    "tied on both": {"target_modules": ["embed_tokens"], "ensure_weight_tying": True},
    "tied copies": {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
}


@pytest.fixture(scope="module")
def trained(tiny_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lora")
    tiny_lora(tiny_folder, folder, target_modules="all-linear", **PATTERNS)
    return folder


@pytest.fixture
def changed(trained, tmp_path):
    def change(**config):
        folder = shutil.copytree(trained, tmp_path / "lora", dirs_exist_ok=True)
        edit_json(folder / "adapter_config.json", config)
        return folder

    return change


def in_fp32(name):
    return logits(open_runtime(find_checkpoint(name), "torch", "fp32", "cpu", 1))


@pytest.mark.parametrize("variant", VARIANTS)
def test_it_gives_pefts_logits(tiny_folder, tmp_path, variant):
    expected = transformers_logits(tiny_lora(tiny_folder, tmp_path, **VARIANTS[variant]))
    assert np.abs(in_fp32(tmp_path) - expected).max() < 1e-4
    assert np.abs(transformers_logits(tiny_folder) - expected).max() > 0.1


@pytest.mark.parametrize(("family", "settings"), [("gpt2", {"bias": "all"}), ("granitemoehybrid", {})])
def test_other_layouts_of_weights(tmp_path, family, settings):
    base = tiny_checkpoint(tmp_path / "base", family)
    expected = transformers_logits(
        tiny_lora(base, tmp_path / "lora", target_modules="all-linear", **settings)
    )
    assert np.abs(in_fp32(tmp_path / "lora") - expected).max() < 1e-4


def test_it_needs_no_torch(trained):
    code = "import sayso, sys; sayso.load(sys.argv[1]); print({'torch', 'peft'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code, trained], text=True).strip() == "set()"


def test_on_a_sentence_encoder(tmp_path):
    base, lora = tiny_encoder(tmp_path / "base", "bert"), tmp_path / "lora"
    model = tiny_lora(
        base, lora, auto="AutoModel", task_type=None, target_modules=["query", "word_embeddings"]
    )
    merged, tensors = model.merge_and_unload().state_dict(), find_checkpoint(lora).tensors
    assert sum(isinstance(tensor, MergedTensor) for tensor in tensors.values()) > 1
    assert all(np.allclose(tensor.read(), merged[name], atol=1e-6) for name, tensor in tensors.items())
    assert sayso.load(lora, runtime="torch").name == str(lora)


def test_new_tokens_and_its_own_template(tiny_folder, tmp_path):
    tokens = [448, *TOKENS]
    expected = transformers_logits(tiny_lora(tiny_folder, tmp_path, vocabulary=449), tokens)
    with refused("changes the vocabulary, and has no tokenizer.json"):
        sayso.load(tmp_path)
    larger = tokenizers.Tokenizer.from_file(str(tiny_folder / "tokenizer.json"))
    larger.add_special_tokens(["<ask>"])
    larger.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "chat_template.jinja").write_text("<ask>{{ messages[0].content }}")
    engine = open_engine(find_checkpoint(tmp_path), precision="fp32", threads=1)
    assert engine.tokenizer.encode_prompt(engine.chat.render([{"role": "user", "content": ""}])) == [448]
    assert np.abs(logits(engine.runtime, tokens) - expected).max() < 1e-4


@pytest.mark.parametrize(
    ("config", "fault"),
    [
        ({"use_dora": True}, "not a plain LoRA: it has use_dora"),
        ({"peft_type": "IA3"}, "peft_type='IA3'"),
        ({"task_type": "SEQ_CLS"}, "task_type='SEQ_CLS'"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights='pissa'"),
        ({"layer_replication": [[0, 2], [1, 2]]}, "layer_replication"),
        ({"next_years_config": {"a": 1}}, "next_years_config"),
        ({"r": 5}, "config says rank 5"),
        ({"lora_alpha": "16"}, "adapter_config.json is damaged"),
        ({"rank_pattern": {"(": 1}}, "adapter_config.json is damaged"),
        ({"base_model_name_or_path": None}, "names no base model"),
        ({"base_model_name_or_path": "/content/gone"}, "base of the LoRA.*base_model_name_or_path"),
    ],
)
def test_what_is_no_plain_lora_is_named(changed, config, fault):
    with refused(fault):
        sayso.load(changed(**config))


def test_damaged_pickled_or_misfit_weights_are_named(changed, tmp_path):
    weights = load_file(file := changed() / "adapter_model.safetensors")
    first = min(weights)
    for tensors, fault in [
        ({}, "adapter_model.safetensors is damaged.*no LoRA weights"),
        ({name: array for name, array in weights.items() if name != first}, "only one of"),
        (weights | {first: weights[first] * np.nan}, "adapter_model.safetensors is damaged.*NaN"),
        (weights | {first: weights[first][:, :8].copy()}, "does not fit"),
        (weights | {"base_model.model.score.weight": weights[first]}, "no place for score.weight"),
    ]:
        save_file(tensors, file)
        with refused(fault):
            sayso.load(file.parent)
    file.write_bytes(file.read_bytes()[:-8])
    with refused("adapter_model.safetensors is damaged"):
        sayso.load(file.parent)
    file.rename(file.with_suffix(".bin"))
    with refused("reads no pickles"):
        sayso.load(file.parent)


def test_a_fit_and_a_build_notice_another_adapter_scale_or_base(changed, tiny_folder, tmp_path, monkeypatch):
    monkeypatch.setattr("sayso.backends.build_cache.MIN_WEIGHT_BYTES", 0)
    monkeypatch.setattr("sayso.backends.build_cache.MIN_FREE_BYTES", 0)
    monkeypatch.setenv("SAYSO_CACHE", str(tmp_path / "cache"))
    base = shutil.copytree(tiny_folder, tmp_path / "base")
    model = sayso.load(lora := changed(), threads=1)
    rows = [{"state": f"Text {n}", "gold": {"late": n % 2 == 0}} for n in range(24)]
    model.fit(rows, {"late": sayso.YesNo("Is it late?")}).save(fitted := tmp_path / "fitted")

    edit_json(lora / "adapter_config.json", {"lora_alpha": 1})
    assert np.abs(logits(sayso.load(lora, threads=1).runtime) - logits(model.runtime)).max() > 0.1
    with refused("other weights"):
        sayso.load(fitted)
    changed(base_model_name_or_path=r"C:\models\base")  # it is found beside the adapter
    assert sayso.load(fitted, threads=1).decide("Late.")["late"].calibrated
    for file in (lora / "adapter_model.safetensors", base / "model.safetensors"):
        file.write_bytes((data := file.read_bytes())[:-4] + bytes(4))
        with refused("other weights"):
            sayso.load(fitted)
        file.write_bytes(data)
