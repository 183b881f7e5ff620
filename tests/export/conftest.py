"""Tiny sources and their bundles. Each is made once, and only if a test asks for it."""

import os

import pytest

import sayso
from sayso.export import export
from tests.export.cases import SCHEMA, TEXTS
from tests.tiny_encoders import tiny_encoder

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads it as it is imported


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    root = tmp_path_factory.mktemp("sources")
    markers = {"marker_format": 1, "temperatures": {"choice": 0.5, "yes_no": 2.0}}
    tiny_encoder(root / "bert", "bert", markers | {"segments": True})
    tiny_encoder(root / "modernbert", "modernbert", markers)
    teams = ["billing", "shipping", "technical"]
    rows = [
        {"state": f"{text} {n}", "gold": {"team": teams[i], "refund": i == 0}}
        for n in range(12)
        for i, text in enumerate(TEXTS[:3])
    ]
    plain = sayso.load(tiny_encoder(root / "plain"), precision="fp32", threads=1)
    plain.fit(rows, SCHEMA).save(root / "sentence")
    return root


@pytest.fixture(scope="session")
def marker_bundle(sources, tmp_path_factory):
    folder = tmp_path_factory.mktemp("marker") / "bundle"
    return export(sources / "modernbert", folder, buckets=[128, 256], threads=1).folder


@pytest.fixture(scope="session")
def sentence_bundle(sources, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sentence") / "bundle"
    return export(sources / "sentence", folder, buckets=[64], threads=1).folder


@pytest.fixture(scope="session")
def scorer_bundle(tiny_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scorer") / "bundle"
    return export(tiny_folder, folder, buckets=[256, 384], batch=4, option_tokens=16, threads=1).folder
