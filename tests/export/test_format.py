"""The stored format: its sample, damage, and the manual's recipes for apps, on ONNX Runtime."""

import json
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from sayso import Choice, SaysoError
from sayso.checkpoint.bundle import read_manifest
from tests.checkpoint.damage import zero_page
from tests.export.cases import SCHEMA, TEXTS, assert_same, load, manifest

SAMPLES = Path(__file__).parent / "samples"
APP = Path(__file__).parents[2] / "examples/bundle_app.py"


@pytest.mark.parametrize("name", ["marker", "scorer"])
def test_format_1_still_opens(name):
    model = load(SAMPLES / f"{name}-1")
    found = model.decide(TEXTS[0], SCHEMA)
    for field, probabilities in json.loads((SAMPLES / "answers-1.json").read_text())[name].items():
        assert found[field].to_dict()["probabilities"] == pytest.approx(probabilities, abs=1e-4)


def test_format_2_still_opens():
    found = load(SAMPLES / "marker-2").decide(TEXTS[0], SCHEMA)
    for field, expected in json.loads((SAMPLES / "answers-2.json").read_text()).items():
        assert found[field].to_dict()["probabilities"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", ["marker-1", "scorer-1", "marker-2"])
def test_damaged_weights_are_refused_in_each_format(name, tmp_path):
    weights = shutil.copytree(SAMPLES / name, tmp_path / name) / "weights.bin"
    weights.write_bytes(bytes(64) + weights.read_bytes()[64:][:-4] + b"1234")
    with pytest.raises(SaysoError, match="damaged"):
        load(weights.parent)


@pytest.fixture
def app():
    """The example, which knows nothing of sayso."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    assert not re.search(r"(import|from) sayso", APP.read_text())
    return runpy.run_path(str(APP))


@pytest.mark.parametrize(("kind", "bundle"), [("marker", "trained_bundle"), ("sentence", "sentence_bundle")])
def test_the_manuals_encoder_recipes_give_saysos_probabilities(app, kind, bundle, request):
    folder = request.getfixturevalue(bundle)
    model, opened = load(folder), app["Bundle"](folder)
    for text in TEXTS:
        found, expected = app[f"{kind}_probabilities"](opened, text), model.decide(text)
        assert found.keys() == SCHEMA.keys()
        for name, probabilities in found.items():
            assert probabilities == pytest.approx(expected[name].probabilities, abs=1e-4)


def test_the_manuals_scorer_recipe_gives_the_log_likelihoods_of_transformers(app, scorer_bundle, tiny_folder):
    import torch
    import transformers

    reference = transformers.AutoModelForCausalLM.from_pretrained(tiny_folder)
    context, candidates = [5, 80, 41, 300, 7], [[9], [200, 17, 33], list(range(20, 36))]
    expected = []
    for tokens in candidates:
        with torch.no_grad():
            log_probabilities = (
                reference(torch.tensor([context + tokens])).logits[0].log_softmax(-1)[len(context) - 1 :]
            )
        expected.append(float(log_probabilities[range(len(tokens)), tokens].sum()))
    found = app["log_likelihoods"](app["Bundle"](scorer_bundle), context, candidates)
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_graphs_are_valid_onnx_and_share_their_weights(marker_bundle, scorer_bundle, sources):
    for path in (*marker_bundle.glob("*.onnx"), *scorer_bundle.glob("*.onnx")):
        onnx.checker.check_model(path, full_check=True)
    small, large = (
        onnx.load(path, load_external_data=False) for path in sorted(marker_bundle.glob("*.onnx"))
    )
    places = [
        {t.external_data[1].value for t in m.graph.initializer if t.external_data} for m in (small, large)
    ]
    assert len(places[0] & places[1]) > 20


def rewrite(**changes):
    return lambda folder: (folder / "bundle.json").write_text(json.dumps(manifest(folder) | changes))


def link(name):
    return lambda folder: (folder / name).symlink_to((folder / name).rename(folder.parent / name))


def overwrite(name):
    return lambda folder: (folder / name).write_bytes(b"x" * (folder / name).stat().st_size)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (rewrite(bundle_format=3), "format 3.*Upgrade sayso"),
        (rewrite(buckets=[]), "damaged.*buckets"),
        (rewrite(buckets=[48]), "damaged"),
        (rewrite(inputs=["input_ids"]), "damaged.*inputs"),
        (rewrite(hidden_layers=[]), "damaged.*hidden_layers"),
        (rewrite(files={"../secret": 1}), "outside the folder"),
        (rewrite(files={"x" * 300: 1}), "damaged"),
        (rewrite(context=5), "damaged.*larger than an export"),
        (rewrite(fingerprint="other"), "damaged.*fit was made on another model"),
        (link("weights.bin"), "is a link.*cp -RL"),
        (overwrite("bundle.json"), r"damaged \(bundle.json"),
        (overwrite("model-64.onnx"), "damaged"),
        (lambda folder: (folder / "weights.bin").write_bytes(b"cut"), "weights.bin has 3 bytes"),
        (lambda folder: zero_page(folder / "weights.bin"), "weights.bin is damaged"),
        (lambda folder: zero_page(folder / "model-64.onnx", 4), "model-64.onnx is damaged"),
        (lambda folder: (folder / "fit.json").unlink(), "fit.json is missing"),
    ],
)
def test_a_damaged_bundle_is_refused_though_its_source_is_there(trained_bundle, tmp_path, spoil, message):
    spoil(folder := shutil.copytree(trained_bundle, tmp_path / "bundle"))
    with pytest.raises(SaysoError, match=message):
        load(folder)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("marker", {"width": 7}),
        ("marker", {"hidden_layers": [1, 2, 3], "layers": 3}),
        ("scorer", {"batch": 7}),
        ("scorer", {"batch": 10**9}),
        ("scorer", {"vocabulary": 5000}),
    ],
)
def test_a_manifest_that_does_not_match_its_graph_is_refused(name, changes, tmp_path):
    rewrite(**changes)(folder := shutil.copytree(SAMPLES / f"{name}-1", tmp_path / "bundle"))
    with pytest.raises(SaysoError, match="damaged"):
        load(folder).decide(TEXTS[0], SCHEMA)


def test_a_bucket_that_loads_late_comes_from_the_bundle_that_was_opened(marker_bundle, tmp_path):
    model = load(folder := shutil.copytree(marker_bundle, tmp_path / "bundle"))
    for path in folder.iterdir():
        path.write_bytes(bytes(path.stat().st_size))  # in place, as cp writes
    untouched = load(marker_bundle)
    for text in (TEXTS[0], "~" * 150):
        assert_same(model.decide(text, SCHEMA), untouched.decide(text, SCHEMA), 0)
    assert model.runtime.calls == {128: 1, 256: 1}


@pytest.mark.parametrize("setting", [{"precision": "int8"}, {"runtime": "torch"}, {"device": "cuda"}])
def test_settings_that_the_export_settled_are_refused(trained_bundle, setting):
    with pytest.raises(SaysoError, match="Leave"):
        load(trained_bundle, **setting)


def test_a_command_stays_within_what_export_takes(scorer_bundle):
    big = read_manifest(scorer_bundle).model_copy(update={"context": 32768, "batch": 128})
    assert "--buckets 256,384,8192 " in str(big.overflow("b", 5000))
    assert "run:" not in str(big.overflow("b", 9000))
    assert "--batch 32 --option-tokens 64" in big.command("b", option_tokens=40)
    small = big.model_copy(update={"context": 400})
    assert "--buckets 200 --batch 10 --option-tokens 200" in small.command("b", option_tokens=150)
    with pytest.raises(SaysoError, match=r"Shorten it\.$"):
        load(SAMPLES / "scorer-1").decide("", {"a": Choice("Which?", ["~" * 2100, "b"])})
