"""A GGUF file of the adapter's model gets the adapter, and one of a fine-tune does not."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import sayso
from sayso.checkpoint.source import DEFAULT_MODEL, find_checkpoint
from sayso.decide.adapter import loading
from sayso.decide.adapter.likeness import Likeness
from sayso.export import export
from tests.checkpoint.tiny_gguf import write_gguf
from tests.learn.tickets import SCHEMA, tickets


@pytest.fixture
def shipped(tiny_folder, adapter_files, ship, tmp_path, monkeypatch):
    ship(adapter_files[0])
    (tmp_path / "likeness.json").write_text(json.dumps(vars(Likeness.of(find_checkpoint(tiny_folder)))))
    monkeypatch.setattr(loading, "LIKENESS", tmp_path / "likeness.json")
    return loading.shipped_adapter().name


def test_the_packages_likeness_is_the_default_models():
    stored = Likeness(**json.loads(loading.LIKENESS.read_bytes()))
    assert stored == Likeness.of(find_checkpoint(DEFAULT_MODEL))
    assert stored.fingerprint == loading.shipped_adapter().fingerprint


@pytest.mark.parametrize("kind", ["F16", "BF16", "Q8_0", "Q5_0", "Q4_0"])
def test_a_converted_file_gets_the_adapter(tiny_folder, tmp_path, shipped, kind):
    assert sayso.load(write_gguf(tiny_folder, tmp_path / "a.gguf", kind), threads=1).adapter == shipped


@pytest.mark.parametrize(
    ("kind", "changed", "by"),
    [
        ("Q4_0", "model.norm", 1e-4),
        ("F16", "q_proj", 0.02),
        ("F16", "up_proj", 0.02),
        ("Q8_0", "v_proj", 0.05),
        ("Q4_0", "proj", 0.04),  # under half of what rounding moves them by
    ],
)
def test_a_fine_tune_does_not(edited, tmp_path, shipped, kind, changed, by):
    file, random = edited() / "model.safetensors", np.random.default_rng(0)
    weights = load_file(file)
    for name, weight in weights.items():
        weight *= 1 + (changed in name) * by * random.standard_normal(weight.shape, np.float32)
    save_file(weights, file)
    assert sayso.load(write_gguf(file.parent, tmp_path / "a.gguf", kind), threads=1).adapter is None


def test_a_fit_on_a_4_bit_file_opens_with_its_adapter(tiny_folder, tmp_path, shipped):
    model = sayso.load(write_gguf(tiny_folder, tmp_path / "a.gguf", "Q4_0"), threads=1)
    fitted = model.fit(tickets(24), SCHEMA)
    fitted.save(tmp_path / "fit")
    opened = sayso.load(tmp_path / "fit", threads=1)
    assert (opened.runtime.info.precision, opened.adapter) == ("w4a8", shipped)
    assert opened.decide("Late!").answers == fitted.decide("Late!").answers


def test_exporting_a_converted_file_says_that_the_bundle_lacks_the_adapter(tiny_folder, tmp_path, shipped):
    file = write_gguf(tiny_folder, tmp_path / "a.gguf", "Q8_0")
    (note,) = export(file, tmp_path / "bundle", buckets=[256], batch=2, states=["Hi"], threads=1).notes
    assert "bare model" in note
