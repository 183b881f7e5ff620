"""The decision adapter's recipe, on a tiny model."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

import sayso
from recipes.adapter import evaluate, train
from recipes.adapter.backbone import FrozenLinear
from recipes.adapter.batches import Group
from recipes.adapter.learner import Design, Learner, read_tensors
from recipes.adapter.tasks import EVERYDAY, HARD_ROWS, ROWS, written_tasks
from sayso.checkpoint.source import find_checkpoint
from sayso.decide.adapter.wording import PromptFormat
from sayso.schema import YesNo, read_schema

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
    return ["--model", str(tiny_folder), "--rows", str(folder)]


@pytest.fixture(scope="module")
def run_training(folder, flags):
    def run_training(name, *more):
        shape = ["--yes-no-depth", "1", "--first-layer", "0", "--rank", "4", "--batch", "12"]
        shape += ["--first-stage", "15", "--second-stage", "15", "--hard-steps", "6", "4"]
        shape += ["--hard-rows", str(folder), str(folder)]
        places = ["--cache", str(folder / "states"), "--out", str(folder / name)]
        train.main([*flags, *shape, "--rate", "0.01", *places, *more])
        return folder / name / "adapter.safetensors"

    return run_training


@pytest.fixture(scope="module")
def trained(run_training):
    return run_training("unbroken")


@pytest.fixture
def learner(trained, folder, tiny_folder):
    weights, header = read_tensors(trained)
    design = Design(header["model"], header["fingerprint"], PromptFormat(**header["prompt"]), 1)
    learner = Learner(find_checkpoint(tiny_folder), design, folder / "states", 1)
    learner.weights = {name: weight.float() for name, weight in weights.items()}
    return learner


def test_the_loss_falls_and_a_resumed_run_equals_an_unbroken_one(trained, run_training, flags, capsys):
    for _ in range(2):
        stopped = run_training("stopped", "--minutes", "0")
    capsys.readouterr()
    evaluate.main(["none", str(stopped), str(trained), *flags])
    lines = re.findall(r"all +12 +\S+ +(\S+) +\S+ +(\S+)", capsys.readouterr().out)
    loss = {reader: float(value) for value, reader in lines}
    assert loss[str(trained)] < min(loss[str(stopped)], loss["none"]) / 3

    for step in ("30", "33", "36"):  # before each stage of hard rows, and within one
        run_training("stopped", "--stop-at", step)
    resumed, unbroken = load_file(run_training("stopped")), load_file(trained)
    assert capsys.readouterr().out.startswith("step 20")
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)
    with pytest.raises(SystemExit, match="other settings"):
        run_training("stopped", "--seed", "1")


def error(found, expected):
    return (found - expected).norm() / expected.norm()


def plain_weight(linear):
    return torch.from_numpy(linear._weight()) * linear.gain


def without_rounding(monkeypatch, model):
    """Swaps the kernels for fp32 matmuls, and the states' KV caches for those of transformers."""

    def keys_values(tokens):
        cache = model(torch.tensor([tokens]), use_cache=True).past_key_values
        return torch.stack([torch.cat([own.keys[0], own.values[0]]) for own in cache.layers]).half().numpy()

    monkeypatch.setattr(FrozenLinear, "forward", lambda self, x: x @ plain_weight(self).T)
    monkeypatch.setattr(FrozenLinear, "backward", lambda self, gradient: gradient @ plain_weight(self))
    return SimpleNamespace(
        get=lambda contexts: [np.split(keys_values(o + state), [len(o)], 2) for o, state in contexts]
    )


def test_each_int8_matmul_matches_fp32_both_ways(learner):
    generator = torch.Generator().manual_seed(0)
    for linear in learner.backbone.linears.values():
        x, gradient = (torch.randn(32, size, generator=generator) for size in (linear.inputs, linear.outputs))
        assert error(linear.forward(x), x @ plain_weight(linear).T) < 0.04
        assert error(linear.backward(gradient), gradient @ plain_weight(linear)) < 0.04


def test_the_pass_and_its_gradients_match_transformers(learner, tiny_folder, monkeypatch):
    """Gradients are compared without rounding, which a random model's sharp attention magnifies erratically."""
    weights = learner.weights
    generator = torch.Generator().manual_seed(0)
    lora = [weight for name, weight in sorted(weights.items()) if name.startswith("layers.")]
    lora = [weight.normal_(0, 0.1, generator=generator).requires_grad_() for weight in lora]
    questions = YesNo("money back?"), YesNo("Is the parcel late?", yes="late")
    groups = [Group("a", q, list(TEXTS), [], [], shared) for q in questions for shared in (None, {"a": q})]
    cues = [cue for group in groups for cue in learner.cues(group)]
    anger = read_schema(QUESTIONS)["anger"]
    cues += learner.verifying_cues(
        Group("a", anger, list(TEXTS)[:2], [], anger.options, None, [[2, 0], [1, 2]])
    )

    model = transformers.AutoModel.from_pretrained(tiny_folder).requires_grad_(False)
    rounded = learner.backbone(cues, weights, 2)
    learner.backbone._states = without_rounding(monkeypatch, model)
    fast = learner.backbone(cues, weights, 2)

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
    for cue, node in [(own, node) for own in cues for node in own.reads]:
        tokens = torch.tensor([[*cue.opening, *cue.state, *cue.tree.tokens[cue.tree.path(node)]]])
        model.adapted = (torch.arange(tokens.shape[1]) >= cue.start)[:, None]
        plain.append(model(tokens).last_hidden_state[0, -1])

    plain = torch.stack(plain)
    direction = torch.randn(plain.shape, generator=generator)
    found, expected = ([x, *torch.autograd.grad(x, lora, direction)] for x in (fast, plain))
    for ours, theirs in zip(found, expected, strict=True):
        assert error(ours, theirs) < 0.004
    assert error(rounded, plain) < 0.1


@pytest.mark.parametrize("isolate", [True, False])
def test_sayso_answers_as_the_recipe_does(learner, trained, tiny_folder, monkeypatch, isolate):
    reference = transformers.AutoModel.from_pretrained(tiny_folder).requires_grad_(False)
    learner.backbone._states = without_rounding(monkeypatch, reference)
    model, schema = (
        sayso.load(tiny_folder, adapter=trained, runtime="torch", precision="fp32"),
        read_schema(QUESTIONS),
    )
    decisions = list(model.decide_many(list(TEXTS), schema, isolate=isolate))
    for name, question in schema.items():
        options = [] if isinstance(question, YesNo) else list(question.options)
        verified = [list(range(len(options)))] * len(TEXTS) if options and isolate else None
        group = Group(name, question, list(TEXTS), [], options, None if isolate else schema, verified)
        logits = learner.logits([group])[0][verified is not None]
        found = [list(decision[name].probabilities.values()) for decision in decisions]
        np.testing.assert_allclose(np.log(found), logits.log_softmax(1), atol=0.05)


def test_every_written_row_is_valid_and_none_gives_away_a_test():
    written, everyday = (
        [task for rows in (ROWS, *HARD_ROWS) for task in written_tasks(rows)],
        written_tasks(EVERYDAY),
    )
    texts, asked = set(), set()
    for task in written:
        texts |= {row.text for row in task.rows}
        asked |= {question.instructions for question in task.rows[0].schema.values()}
    presets = [read_schema(path.stem) for path in Path(sayso.__file__).parent.glob("schema/presets/*.json")]
    unseen = [*presets, *(task.rows[0].schema for task in everyday)]
    assert len(texts) > 11_000 and len(presets) == 4
    assert not texts & {row.text for task in everyday for row in task.rows}
    assert not asked & {question.instructions for schema in unseen for question in schema.values()}
