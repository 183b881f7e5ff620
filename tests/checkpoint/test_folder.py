"""Reading a checkpoint's folder, and naming what is wrong with it."""

import json
import shutil

import pytest

from sayso.backends.loader import open_engine
from sayso.checkpoint.source import find_checkpoint
from tests.backends.checks import opened, refused
from tests.tiny import tiny_checkpoint

INDEX = "model.safetensors.index.json"


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_missing_file_is_named(edited, file):
    folder = edited()
    (folder / file).unlink()
    with refused(f"has no {file}"):
        find_checkpoint(folder)


@pytest.mark.parametrize(
    "file",
    ["config.json", "tokenizer.json", "tokenizer_config.json", "generation_config.json", "model.safetensors"],
)
@pytest.mark.parametrize(
    "damage", [lambda data: data[:-40], lambda _: b"", lambda _: b"[]", lambda _: b"\xff"]
)
def test_a_damaged_file_is_named(edited, file, damage):
    path = edited() / file
    path.write_bytes(damage(path.read_bytes()))
    with refused(file):
        open_engine(find_checkpoint(path.parent), precision="fp32")


def test_damage_that_only_some_checkpoints_can_have(edited):
    folder = edited()
    (folder / "chat_template.jinja").write_bytes(b"\xff")
    with refused("chat_template.jinja"):
        open_engine(find_checkpoint(folder))
    (folder / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
    with refused("model.safetensors is damaged"):
        opened(folder, "torch")


@pytest.mark.parametrize("shards", [["a"], {"a": 1}, {"a": "model.bin"}, {"a": "../model.safetensors"}])
def test_an_index_may_name_only_safetensors_beside_it(sharded, tmp_path, shards):
    folder = shutil.copytree(sharded, tmp_path / "copy")
    (folder / INDEX).write_text(json.dumps({"weight_map": shards}))
    with refused("must name safetensors files"):
        find_checkpoint(folder)


def test_the_fingerprint_follows_the_weights(tiny_folder, edited, tmp_path):
    folders = (tiny_folder, edited(), tiny_checkpoint(tmp_path / "other", seed=1))
    original, moved, other = (find_checkpoint(folder).fingerprint for folder in folders)
    assert original == moved != other
