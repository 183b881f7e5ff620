"""Builds on disk: the same answers, and never a stale or damaged build."""

import gc
import shutil
import sys

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file, save_file

import sayso
from sayso import storage
from sayso.backends import build_cache
from sayso.backends.build_cache import BuildCache
from sayso.checkpoint.source import find_checkpoint
from tests.tiny import tiny_checkpoint

SCHEMA = {"team": sayso.Choice("Which team?", ["billing", "shipping", "technical"])}


@pytest.fixture
def builds(tmp_path, monkeypatch):
    monkeypatch.setenv("SAYSO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(build_cache, "MIN_WEIGHT_BYTES", 0)
    monkeypatch.setattr(build_cache, "MIN_FREE_BYTES", 0)
    return tmp_path / "cache" / "builds"


@pytest.fixture
def built(monkeypatch):
    """The entries that were built, not read."""
    names, write = [], BuildCache.write
    monkeypatch.setattr(
        BuildCache, "write", lambda self, name, *rest: names.append(name) or write(self, name, *rest)
    )
    return names


def answers(folder, precision="w8a8"):
    model = sayso.load(folder, precision=precision)
    gc.collect()
    return model.decide("Charged twice.", SCHEMA)["team"].probabilities, model.generate(
        "Hi", max_tokens=4
    ).token_ids


@pytest.mark.parametrize("precision", ["w8a8", "w4a8", "int8"])
def test_the_second_load_builds_nothing_and_answers_the_same(tiny_folder, builds, built, precision):
    first = answers(tiny_folder, precision)
    assert built
    built.clear()
    assert answers(tiny_folder, precision) == first
    assert not built


def test_each_precision_has_its_own_build(tiny_folder, builds):
    assert answers(tiny_folder, "w8a8")[0] != answers(tiny_folder, "w4a8")[0]
    assert len(list(builds.glob("*/blocks.*"))) == len(list(builds.iterdir())) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_packing_the_output_layer_leaves_its_table_out_of_memory(tiny_folder, builds):
    model = sayso.load(tiny_folder)
    model.runtime.model.logits(np.zeros((1, model.runtime.info.width), np.float32))
    maps = psutil.Process().memory_maps()
    assert [region.rss for region in maps if str(builds) in region.path and "embed" in region.path] == [0]


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: bytes(4), lambda b: b[:-9], lambda b: b[:999] + bytes([b[999] ^ 1]) + b[1000:]],
)
@pytest.mark.parametrize(
    ("precision", "entry"),
    [("w8a8", "blocks"), ("w8a8", "output"), ("w8a8", "embed_tokens"), ("int8", "stage-1")],
)
def test_a_damaged_entry_is_built_again(tiny_folder, builds, built, damage, precision, entry):
    first = answers(tiny_folder, precision)
    (file,) = builds.glob(f"*/{entry}.*")
    file.write_bytes(damage(file.read_bytes()))
    built.clear()
    assert answers(tiny_folder, precision) == first
    assert built == [entry]


@pytest.mark.parametrize(
    ("precision", "cache"), [("w8a8", "on"), ("w8a8", "off"), ("int8", "on"), ("fp32", "on")]
)
def test_a_model_goes_on_when_its_checkpoint_is_overwritten(edited, builds, monkeypatch, precision, cache):
    if cache == "off":
        monkeypatch.setenv("SAYSO_CACHE", "off")
    model = sayso.load(folder := edited(), precision=precision)
    expected = answers(shutil.copytree(folder, folder.with_name("copy")), precision)[1]
    assert str(folder) not in "".join(
        region.path for region in psutil.Process().memory_maps()
    )  # or the next lines would end in SIGBUS
    (folder / "model.safetensors").write_bytes(b"")
    assert model.generate("Hi", max_tokens=4).token_ids == expected


def test_changed_weights_are_noticed_and_old_builds_go(tmp_path, builds, monkeypatch):
    monkeypatch.setattr(build_cache, "MAX_BUILDS", 2)
    folder = tiny_checkpoint(tmp_path / "model")
    weights, seen = folder / "model.safetensors", []
    for _ in range(3):
        seen.append(answers(folder)[0])
        save_file({name: 1.5 * array for name, array in load_file(weights).items()}, weights)
    assert seen[0] != seen[1] != seen[2]
    assert len(list(builds.iterdir())) == 2


@pytest.mark.parametrize("precision", ["w8a8", "int8"])
def test_nothing_is_built_from_a_damaged_checkpoint(tiny_folder, builds, monkeypatch, precision):
    def verify(self, *, afresh=False):
        if afresh:  # as when a disk fails under a file that was whole when it was last read
            raise sayso.SaysoError("The weights are damaged.")

    monkeypatch.setattr(type(find_checkpoint(tiny_folder)), "verify", verify)
    with pytest.raises(sayso.SaysoError, match="damaged"):
        sayso.load(tiny_folder, precision=precision)
    assert [path.name for path in builds.rglob("*") if path.is_file()] == ["model.json"]


def test_a_killed_write_is_cleared_away_and_one_in_progress_is_not(tiny_folder, builds):
    cache = BuildCache.of(find_checkpoint(tiny_folder), "recipe")
    with storage.scratch_folder(cache.folder / "busy") as busy:
        killed = shutil.copytree(busy, busy.with_name(busy.name.replace("busy", "killed")))
        cache.write("entry", 5, [np.zeros(5, np.uint8)])
        assert busy.exists() and not killed.exists()


def test_it_does_not_fill_the_disk(tiny_folder, builds, monkeypatch):
    cache = BuildCache.of(find_checkpoint(tiny_folder), "int8")
    cache.write("first", 5, [np.zeros(5, np.uint8)])
    monkeypatch.setattr(build_cache, "MIN_FREE_BYTES", shutil.disk_usage(builds).total)
    cache.write("second", 5, [np.zeros(5, np.uint8)])
    assert {path.stem for path in cache.folder.iterdir()} == {"first", "model"}


def test_a_model_goes_on_when_its_build_is_evicted(tiny_folder, builds):
    expected, model = answers(tiny_folder), sayso.load(tiny_folder, precision="w8a8")
    shutil.rmtree(builds)
    assert model.generate("Hi", max_tokens=4).token_ids == expected[1]


def test_a_model_goes_on_when_the_current_folder_changes(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tiny_folder.parent)
    model = sayso.load(tiny_folder.name, precision="fp32")
    monkeypatch.chdir(tmp_path)
    assert model.generate("Hi", max_tokens=1).token_ids  # which builds the output layer


def test_it_can_be_turned_off_and_need_not_be_writable(tiny_folder, builds, tmp_path, monkeypatch):
    first = answers(tiny_folder)
    shutil.rmtree(builds.parent)
    builds.parent.write_text("a file is in the way")
    assert answers(tiny_folder) == first
    monkeypatch.setenv("SAYSO_CACHE", "off")
    monkeypatch.chdir(tmp_path)
    assert answers(tiny_folder) == first
    assert [path.name for path in tmp_path.iterdir()] == ["cache"]


def test_a_deleted_build_is_not_made_again_for_others_to_read(tiny_folder, builds):
    cache = BuildCache.of(find_checkpoint(tiny_folder), "recipe")
    shutil.rmtree(cache.folder)
    assert cache.load("entry", 3, lambda: [np.ones(3, np.uint8)]).tolist() == [1, 1, 1]
    assert not cache.folder.exists()
