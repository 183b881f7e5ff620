"""Whole-file digests: when a file is read again, and what they catch."""

import hashlib
import os
import shutil

import pytest

import sayso
from sayso.checkpoint import digests
from sayso.checkpoint.digests import file_digest
from sayso.checkpoint.markers import read_markers, write_markers
from sayso.checkpoint.source import find_checkpoint
from tests.backends.checks import refused
from tests.checkpoint.damage import zero_page
from tests.tiny import tiny_checkpoint
from tests.tiny_encoders import tiny_encoder


@pytest.fixture
def reads(tmp_path, monkeypatch):
    """Makes every file count as large, and lists each reading of one."""
    found, read = [], hashlib.file_digest
    monkeypatch.setenv("SAYSO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(digests, "MIN_REMEMBERED_BYTES", 0)
    monkeypatch.setattr(digests, "_remembered", {})
    monkeypatch.setattr(hashlib, "file_digest", lambda file, kind: found.append(file) or read(file, kind))
    return found


def test_a_file_is_read_once_until_it_changes(reads, tmp_path):
    (path := tmp_path / "weights").write_bytes(b"one")
    os.utime(path, ns=(0, 0))
    for _ in range(2):
        assert file_digest(path) == hashlib.sha256(b"one").hexdigest()
        digests._remembered.clear()  # as in the next process
    assert len(reads) == 1
    file_digest(path, afresh=True)
    assert len(reads) == 2
    path.write_bytes(b"two")
    assert file_digest(path) == hashlib.sha256(b"two").hexdigest()


def test_a_damaged_note_is_not_believed(reads, tmp_path):
    (path := tmp_path / "weights").write_bytes(b"one")
    right = file_digest(path)
    (note,) = (tmp_path / "cache/digests").iterdir()
    note.write_text(note.read_text().replace(right, "0" * 64))
    digests._remembered.clear()
    assert file_digest(path) == right


def test_the_digest_follows_every_byte(tiny_folder, edited):
    original, copy = find_checkpoint(tiny_folder), edited()
    assert find_checkpoint(copy).digest == original.digest
    zero_page(copy / "model.safetensors", 4)
    assert find_checkpoint(copy).digest != original.digest


def test_a_trained_encoder_notices_damage(tmp_path):
    folder = tiny_encoder(tmp_path / "trained", "bert", {"marker_format": 1})
    write_markers(read_markers(find_checkpoint(folder)), folder)
    sayso.load(folder, threads=1)
    zero_page(folder / "model.safetensors")
    with refused("model.safetensors is damaged"):
        sayso.load(folder, threads=1)


@pytest.mark.parametrize(("kind", "runtime"), [("llama", "torch"), ("bert", "torch"), ("bert", "openvino")])
def test_a_loaded_model_outlives_its_weights_file(tmp_path, kind, runtime):
    folder, schema = tmp_path / "model", {"late": sayso.YesNo("Is it late?")}
    tiny_encoder(folder, kind, {"marker_format": 1}) if kind == "bert" else tiny_checkpoint(folder, kind)
    untouched = sayso.load(shutil.copytree(folder, tmp_path / "copy"), runtime, "fp32", threads=1)
    model = sayso.load(folder, runtime, "fp32", threads=1)
    weights = folder / "model.safetensors"
    weights.write_bytes(bytes(weights.stat().st_size))  # in place, as cp writes
    found, expected = (each.decide("Late.", schema)["late"] for each in (model, untouched))
    assert found.probabilities == expected.probabilities
    first, second = (each.jobs.engine.checkpoint for each in (model, untouched))
    assert (first.fingerprint, first.digest) == (second.fingerprint, second.digest)
