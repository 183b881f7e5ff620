"""The decision adapter's recipe, on a tiny model."""

import json
import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

from recipes.adapter import evaluate, train
from recipes.adapter.adapter import Adapter, read_adapter
from recipes.adapter.backbone import FrozenLinear
from recipes.adapter.tasks import EVERYDAY, ROWS, written_tasks
from sayso.checkpoint.source import find_checkpoint
from sayso.schema import Choice, YesNo

QUESTIONS = {
    "refund": {"type": "noul", "instructions": "money back?"},
    "team": {
        "type": "choice",
        "instructions": "Which team?",
        "criteria": {"billing": None, "shipping": None},
    },
    "anger": {"type": "score", "instructions": "anger", "criteria": ["calm", "annoyed", "furious"]},
}
TEXTS = {
    "You charged me twice.": (True, "billing", 2),
    "The parcel is late": (False, "shipping", 1),
    "refund approved": (True, "billing", 0),
    "order 12": (False, "shipping", 0),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The schema "a" is trained on, and "d" is held out."""
    folder = tmp_path_factory.mktemp("adapter")
    rows = [{"state": text, "gold": dict(zip(QUESTIONS, gold, strict=True))} for text, gold in TEXTS.items()]
    for name in ("a", "d"):
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, [{"questions": QUESTIONS}, *rows])))
    assert {task.name for task in written_tasks(folder) if task.held_out} == {"d"}
    threads = torch.get_num_threads()
    yield folder
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def flags(folder, tiny_folder):
    return ["--model", str(tiny_folder), "--rows", str(folder), "--cache", str(folder / "states")]


@pytest.fixture(scope="module")
def run_training(folder, flags):
    def run_training(name, *more):
        shape = ["--yes-no-depth", "1", "--first-layer", "0", "--rank", "4", "--batch", "12", "--steps", "30"]
        train.main([*flags, *shape, "--rate", "0.01", "--out", str(folder / name), *more])
        return folder / name / "adapter.safetensors"

    return run_training


@pytest.fixture(scope="module")
def trained(run_training):
    return run_training("unbroken")


@pytest.fixture
def adapter(trained, folder, tiny_folder):
    design, weights = read_adapter(trained)
    adapter = Adapter(find_checkpoint(tiny_folder), design, folder / "states", 1)
    adapter.weights = weights
    return adapter


def test_the_loss_falls_and_a_resumed_run_equals_an_unbroken_one(trained, run_training, flags, capsys):
    for _ in range(2):
        stopped = run_training("stopped", "--minutes", "0")
    capsys.readouterr()
    evaluate.main([str(stopped), str(trained), *flags])
    lines = re.findall(r"held-out all +12 +\S+ +\S+ +(\S+) +\S+ +(\S+)", capsys.readouterr().out)
    loss = {reader: float(value) for value, reader in lines}
    assert loss[str(trained)] < min(loss[str(stopped)], loss["bare"]) / 3

    resumed, unbroken = load_file(run_training("stopped")), load_file(trained)
    assert capsys.readouterr().out.startswith("step 20")
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)
    with pytest.raises(SystemExit, match="other settings"):
        run_training("stopped", "--seed", "1")


def error(found, expected):
    return (found - expected).norm() / expected.norm()


def plain_weight(linear):
    return torch.from_numpy(linear._weight()) * linear.gain


def without_rounding(monkeypatch, model, opening):
    """Swaps the kernels for fp32 matmuls, and the states' KV caches for those of transformers."""

    def keys_values(tokens):
        cache = model(torch.tensor([opening + tokens]), use_cache=True).past_key_values
        return torch.stack([torch.cat([own.keys[0], own.values[0]]) for own in cache.layers]).half().numpy()

    monkeypatch.setattr(FrozenLinear, "forward", lambda self, x: x @ plain_weight(self).T)
    monkeypatch.setattr(FrozenLinear, "backward", lambda self, gradient: gradient @ plain_weight(self))
    return SimpleNamespace(
        opening=keys_values(()), get=lambda states: [keys_values(s)[:, :, len(opening) :] for s in states]
    )


def test_each_int8_matmul_matches_fp32_both_ways(adapter):
    generator = torch.Generator().manual_seed(0)
    for linear in adapter.backbone.linears.values():
        x, gradient = (torch.randn(32, size, generator=generator) for size in (linear.inputs, linear.outputs))
        assert error(linear.forward(x), x @ plain_weight(linear).T) < 0.04
        assert error(linear.backward(gradient), gradient @ plain_weight(linear)) < 0.04


def test_the_pass_and_its_gradients_match_transformers(adapter, tiny_folder, monkeypatch):
    """Gradients are compared without rounding, which a random model's sharp attention magnifies erratically."""
    wording, tokenizer, weights = adapter.design.wording, adapter.tokenizer, adapter.weights
    generator = torch.Generator().manual_seed(0)
    lora = [weight for name, weight in sorted(weights.items()) if name.startswith("layers.")]
    lora = [weight.normal_(0, 0.1, generator=generator).requires_grad_() for weight in lora]
    questions = YesNo("money back?"), YesNo("Is the parcel late?", yes="late")
    pairs = [(wording.state(tokenizer, t), wording.question(tokenizer, q)) for t in TEXTS for q in questions]

    model = transformers.AutoModel.from_pretrained(tiny_folder).requires_grad_(False)
    rounded = adapter.backbone(pairs, weights, 2)
    adapter.backbone._states = without_rounding(monkeypatch, model, wording.opening)
    fast = adapter.backbone(pairs, weights, 2)

    model.norm = torch.nn.Identity()
    parts = {
        "qkv": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
        "attention_output": ["self_attn.o_proj"],
        "gate_up": ["mlp.gate_proj", "mlp.up_proj"],
        "down": ["mlp.down_proj"],
    }
    for layer, block in enumerate(model.layers):
        for part, names in parts.items():
            a, b = (weights[f"layers.{layer}.{part}.{side}"] for side in "ab")
            modules = list(map(block.get_submodule, names))
            for module, own in zip(modules, b.split([m.out_features for m in modules], 1), strict=True):
                module.register_forward_hook(lambda _, x, y, a=a, b=own: y + model.adapted * (x[0] @ a @ b))
    plain = []
    for state, question in pairs:
        tokens = torch.tensor([wording.opening + state + question])
        model.adapted = (torch.arange(tokens.shape[1]) >= len(wording.opening + state))[:, None]
        plain.append(model(tokens).last_hidden_state[0, -1])

    plain = torch.stack(plain)
    direction = torch.randn(plain.shape, generator=generator)
    found, expected = ([x, *torch.autograd.grad(x, lora, direction)] for x in (fast, plain))
    for ours, theirs in zip(found, expected, strict=True):
        assert error(ours, theirs) < 0.004
    assert error(rounded, plain) < 0.1


def test_the_order_of_options_changes_nothing(adapter):
    options = ["billing", "shipping", "other"]
    forward, backward = (
        evaluate.probabilities(adapter, Choice("Which team?", each), list(TEXTS))
        for each in (options, options[::-1])
    )
    np.testing.assert_allclose(forward, backward[:, ::-1], atol=1e-4)


def test_every_written_row_is_valid_and_no_everyday_text_is_among_them():
    written, everyday = (
        {row.text for task in written_tasks(f) for row in task.rows} for f in (ROWS, EVERYDAY)
    )
    assert len(written) > 4000
    assert not written & everyday
