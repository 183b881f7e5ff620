"""Tiny sources and their bundles. Each is made once, and only if a test asks for it."""

import os

import pytest

from sayso.decide.fit_folder import save_fit
from sayso.decide.readers import open_reader
from sayso.export import export
from sayso.learn.example_reader import read_examples
from sayso.learn.fitting import fit_readings
from sayso.learn.readings import StateReader
from sayso.schema import read_schema
from tests.export.cases import ROWS, SCHEMA, load
from tests.tiny_encoders import tiny_encoder

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads it as it is imported


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    """`trained` is as `sayso train` leaves it, with a fit of its scores beside its weights."""
    root = tmp_path_factory.mktemp("sources")
    markers = {"marker_format": 1, "temperatures": {"choice": 0.5, "yes_no": 2.0}}
    tiny_encoder(root / "modernbert", "modernbert", markers)
    engine = load(
        tiny_encoder(root / "trained", "bert", markers | {"segments": True}), precision="fp32"
    ).jobs.engine
    schema = read_schema(SCHEMA)
    examples = read_examples([row | {"gold": {"team": row["gold"]["team"]}} for row in ROWS], schema)
    states = StateReader(open_reader(engine), schema, heads=False)
    fit = fit_readings(states, examples, states.read_examples(examples.rows)).fit
    save_fit(fit, root / "trained", beside_weights=True)
    load(tiny_encoder(root / "plain"), precision="fp32").fit(ROWS, SCHEMA).save(root / "sentence")
    return root


@pytest.fixture(scope="session")
def marker_bundle(sources, tmp_path_factory):
    folder = tmp_path_factory.mktemp("marker") / "bundle"
    return export(sources / "modernbert", folder, buckets=[128, 256], threads=1).folder


@pytest.fixture(scope="session")
def trained_bundle(sources, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "bundle"
    return export(sources / "trained", folder, buckets=[64], threads=1).folder


@pytest.fixture(scope="session")
def sentence_bundle(sources, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sentence") / "bundle"
    return export(sources / "sentence", folder, buckets=[64], threads=1).folder


@pytest.fixture(scope="session")
def scorer_bundle(tiny_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scorer") / "bundle"
    return export(tiny_folder, folder, buckets=[256, 384], batch=4, option_tokens=16, threads=1).folder


@pytest.fixture(scope="session")
def coreml_bundle(sources, tmp_path_factory):
    folder = tmp_path_factory.mktemp("coreml") / "bundle"
    return export(sources / "trained", folder, "coreml", buckets=[64, 96], states=["Hello"], threads=1).folder
