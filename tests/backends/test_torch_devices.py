"""What the torch runtime does on hardware that the tests do not have. The hardware's answers are stood in for."""

import shutil

import numpy as np
import pytest
import torch
import transformers

from sayso.backends.torch import devices, loading
from sayso.checkpoint.source import find_checkpoint
from sayso.runtime import Request, Tree, check_runtime
from tests.backends.checks import opened, refused


def test_a_gpu_never_uses_cudnns_attention():
    with devices.inference(None, "cuda:0"):
        assert not torch.backends.cuda.cudnn_sdp_enabled()
        assert torch.backends.cuda.mem_efficient_sdp_enabled() and torch.backends.cuda.math_sdp_enabled()
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_an_old_driver_is_one_line(monkeypatch):
    def init():
        raise RuntimeError("The NVIDIA driver on your system is too old\n(found version 11040).")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "current_device", init)
    with refused(r"cannot start CUDA.*too old \(found.*device='cpu'"):
        devices.choose_device("cuda")


@pytest.mark.parametrize(
    ("family", "precision"), [("gemma3_text", "fp32"), ("gemma3", "fp32"), ("t5", "fp32"), ("llama", "fp16")]
)
def test_a_model_that_overflows_fp16_gets_fp32_without_bf16(edited, monkeypatch, family, precision):
    def read_model(checkpoint, config, precision):
        raise ValueError(f"in {precision}")

    monkeypatch.setattr(loading, "choose_device", lambda device: "cuda")
    monkeypatch.setattr(devices, "_has_bf16", lambda device: False)
    monkeypatch.setattr(loading, "_read_config", lambda checkpoint: None)
    monkeypatch.setattr(loading, "_read_model", read_model)
    with refused(f"in {precision}"):
        loading.open_torch_runtime(find_checkpoint(edited(model_type=family)), "auto", None, 1)


@pytest.mark.parametrize(("asked", "quota", "used"), [(None, 2, 2), (None, 8, 4), (3, 2, 3)])
def test_threads_follow_the_cpu_quota_unless_they_are_given(one_thread, monkeypatch, asked, quota, used):
    torch.set_num_threads(4)
    monkeypatch.setattr(devices, "_default_threads", lambda: quota)
    with devices.inference(asked, "cpu"):
        assert torch.get_num_threads() == used
    assert torch.get_num_threads() == 4


def test_mistral3_runs_on_text_alone(tiny_folder, tmp_path, one_thread):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "head_dim": 16}
    text = {"model_type": "mistral", "num_key_value_heads": 1, "num_hidden_layers": 2}
    text |= {"vocab_size": find_checkpoint(tiny_folder).config["vocab_size"], "max_position_embeddings": 96}
    config = transformers.Mistral3Config(
        text_config=sizes | text, vision_config=sizes | {"num_hidden_layers": 1, "image_size": 28}
    )
    torch.manual_seed(0)
    model = transformers.Mistral3ForConditionalGeneration(config).eval()
    model.save_pretrained(tmp_path)
    shutil.copy(tiny_folder / "tokenizer.json", tmp_path)
    runtime, tokens = opened(tmp_path, "torch"), [5, 80, 41, 10, 7]
    with torch.no_grad():
        expected = model(torch.tensor([tokens])).logits[0, -1]
    (result,) = runtime.run([Request(Tree.chain(tokens), logits=[4])])
    np.testing.assert_allclose(result.logits[0], expected, atol=1e-4)
    check_runtime(runtime)


def test_another_vision_model_is_refused_for_its_true_cause(edited):
    (folder := edited()).joinpath("config.json").write_text('{"model_type": "llava"}')
    with refused("vision model whose text part"):
        opened(folder, "torch")
