"""Core ML bundles. Away from macOS they are replayed, and Core ML's own loading is stood in for."""

import gc
import shutil
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest

from sayso import SaysoError
from sayso.backends import bundle as runtimes
from sayso.backends.coreml import session as sessions
from sayso.backends.coreml.replay import Replay
from sayso.checkpoint.bundle import read_bundle
from sayso.checkpoint.manifest import COMPUTE_UNITS
from sayso.export import export
from tests.checkpoint.damage import zero_page
from tests.export.cases import SCHEMA, TEXTS, assert_same, load, manifest

LONGER = "~ " * 50  # needs the second bucket


def test_each_bucket_replays_as_its_source(sources, coreml_bundle):
    source, bundle = load(sources / "trained", precision="fp32"), load(coreml_bundle, device="replay")
    for text in (TEXTS[0], LONGER):
        assert_same(bundle.decide(text), source.decide(text), 0.01)
    assert bundle.runtime.calls == {64: 1, 96: 1}
    assert manifest(coreml_bundle)["precision"] == "fp16"


@pytest.mark.parametrize(
    ("source", "precision"), [("modernbert", "fp32"), ("sentence", "fp16"), (None, "fp32")]
)
def test_each_kind_exports(sources, tiny_folder, tmp_path, source, precision):
    source, bucket = (sources / source, 128) if source else (tiny_folder, 192)
    settings = {
        "buckets": [bucket],
        "precision": precision,
        "states": TEXTS[:2],
        "device": "cpu",
        "threads": 1,
    }
    found = export(source, tmp_path / "bundle", "coreml", **settings)
    assert found.agreement.rows == 2
    assert 0 < found.agreement.largest_difference < {"fp32": 1e-4, "fp16": 0.02}[precision]


@pytest.fixture
def compiled():
    return []


@pytest.fixture
def loaded(coreml_bundle, compiled, tmp_path, monkeypatch):
    """Puts a replay behind Core ML's interface, and records what it is asked to compile and load."""
    bundle, asked = read_bundle(coreml_bundle), []
    replay = cache(lambda name: Replay(bundle, int(name.removeprefix("length_"))))

    def compile_model(model, destination_path):
        assert destination_path.endswith(".mlmodelc")
        compiled.append(shutil.copytree(model, destination_path))

    def model(path, compute_units, function_name):
        assert Path(path, "Manifest.json").is_file()
        asked.append((compute_units.name, function_name))
        return SimpleNamespace(path=Path(path), predict=lambda inputs: replay(function_name)(inputs))

    models = sessions.import_coremltools().models
    monkeypatch.setattr(models, "CompiledMLModel", model)
    monkeypatch.setattr(models.utils, "compile_model", compile_model)
    monkeypatch.setattr(runtimes, "has_core_ml", lambda: True)
    monkeypatch.setenv("SAYSO_CACHE", str(tmp_path / "cache"))
    return asked


def test_the_compiled_model_is_kept_between_loads(coreml_bundle, loaded, compiled, tmp_path, monkeypatch):
    def path(model):
        return model.runtime._session(64)._model.path

    kept = path(load(coreml_bundle))
    assert path(load(shutil.copytree(coreml_bundle, tmp_path / "moved"))) == kept and len(compiled) == 1
    zero_page(next(kept.rglob("weight.bin")))
    assert path(load(coreml_bundle)) == kept and len(compiled) == 2
    monkeypatch.setenv("SAYSO_CACHE", "off")
    passing = path(model := load(coreml_bundle))
    assert passing != kept and passing.is_dir()
    del model
    gc.collect()
    assert not passing.exists()


def test_coremltools_without_its_native_parts_is_named(sources, coreml_bundle, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "coremltools.libmilstoragepython", None)
    with pytest.raises(SaysoError, match=r"lacks a native part.*Python 3.*ONNX"):
        export(sources / "trained", tmp_path / "bundle", "coreml")
    with pytest.raises(SaysoError, match="lacks a native part"):
        load(coreml_bundle, device="replay")


def test_damaged_weights_are_refused(coreml_bundle, tmp_path):
    zero_page(next(shutil.copytree(coreml_bundle, tmp_path / "bundle").rglob("weight.bin")))
    with pytest.raises(SaysoError, match=r"weight\.bin is damaged"):
        load(tmp_path / "bundle", device="replay")


def test_every_bucket_is_loaded_at_once_on_the_chosen_units(coreml_bundle, loaded):
    devices = {"cpu": "CPU_ONLY", "neural-engine": "CPU_AND_NE", "gpu": "CPU_AND_GPU", None: "ALL"}
    for device, units in devices.items():
        loaded.clear()
        model = load(coreml_bundle, device=device)
        assert loaded == [(units, "length_64"), (units, "length_96")]
        assert model.runtime.info.device == (device or "all")
        assert model.runtime.load_seconds > 0
    list(model.decide_many(TEXTS * 2))
    assert len(loaded) == 2
    assert len(model.runtime._session(64)._recent) < len(TEXTS)
    with pytest.raises(SaysoError, match="cpu, neural-engine, gpu, all"):
        load(coreml_bundle, device="cuda")


def test_without_core_ml_the_error_names_both_ways_out(coreml_bundle, monkeypatch):
    monkeypatch.setattr(runtimes, "has_core_ml", lambda: False)
    with pytest.raises(SaysoError, match=r"needs macOS.*ONNX.*replay"):
        load(coreml_bundle)


@pytest.mark.skipif(sys.platform != "darwin", reason="Core ML predicts only on macOS")
@pytest.mark.parametrize("device", COMPUTE_UNITS)
def test_core_ml_itself_predicts_as_the_source_does(sources, coreml_bundle, tiny_model, tmp_path, device):
    source, bundle = load(sources / "trained", precision="fp32"), load(coreml_bundle, device=device)
    assert bundle.runtime.load_seconds > 0
    for text in [*TEXTS, LONGER] * 20:  # enough calls that Core ML frees earlier ones
        assert_same(bundle.decide(text), source.decide(text), 0.03)
    scorer = load(export(tiny_model.name, tmp_path / "scorer", "coreml", buckets=[256], device=device).folder)
    expected = tiny_model.decide(TEXTS[0], SCHEMA, scoring="likelihood")
    assert_same(scorer.decide(TEXTS[0], SCHEMA), expected, 0.05)
