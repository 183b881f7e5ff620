"""Reading an adapter's file."""

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from sayso.checkpoint.adapter import read_adapter
from sayso.checkpoint.source import find_checkpoint
from tests.adapters import write_adapter
from tests.backends.checks import refused


@pytest.fixture(scope="module")
def checkpoint(tiny_folder):
    return find_checkpoint(tiny_folder)


def test_it_holds_the_file_and_is_named_by_its_content(checkpoint, tmp_path):
    extra = {"header": {"yes_no_depth": 1}, "tensors": {"readout.bias": np.float16([1.5])}, "layers": [1]}
    adapter, copy = (write_adapter(tmp_path / name, checkpoint, **extra) for name in "ab")
    stored = load_file(tmp_path / "a")
    assert adapter.name == copy.name != write_adapter(tmp_path / "b", checkpoint, seed=1, **extra).name
    assert adapter.content == (tmp_path / "a").read_bytes()
    assert (adapter.fingerprint, adapter.header["yes_no_depth"]) == (checkpoint.fingerprint, 1)
    assert {name: (t.dtype, t.tolist()) for name, t in adapter.tensors.items()} == {
        "readout.bias": (np.float32, [1.5])
    }
    assert sorted(adapter.lora) == [(1, "attention_output"), (1, "down"), (1, "gate_up"), (1, "qkv")]
    assert np.array_equal(adapter.lora[1, "down"].a, stored["layers.1.down.a"])
    assert np.array_equal(adapter.lora[1, "qkv"].b, stored["layers.1.qkv.b"])


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"header": {"format": 2}}, "adapter format 2.*Upgrade"),
        ({"header": {"format": "1"}}, "no valid format"),
        ({"header": {"fingerprint": None}}, "no fingerprint"),
        ({"tensors": {"layers.0.up.a": np.ones((2, 2), "f2")}}, "'layers.0.up.a' is no part"),
        ({"tensors": {"layers.7.qkv.b": np.ones((2, 2), "f2")}}, "layers.7.qkv needs both"),
        (
            {"tensors": {"layers.0.qkv.a": np.ones((64, 5), "f2")}},
            r"layers.0.qkv is \(64, 5\) and \(4, 128\)",
        ),
        ({"tensors": {"layers.0.qkv.a": np.ones(4, "f2")}}, r"not \[inputs, rank\]"),
        ({"tensors": {"layers.0.qkv.a": np.ones((64, 4), "i1")}}, "is I8"),
        ({"tensors": {"readout.bias": np.float32([np.nan])}}, "'readout.bias' holds NaN"),
    ],
)
def test_a_malformed_adapter_is_refused(checkpoint, tmp_path, fault, cause):
    with refused(cause):
        write_adapter(tmp_path / "adapter", checkpoint, **fault)


def test_other_files_are_refused(checkpoint, tmp_path):
    whole = write_adapter(path := tmp_path / "adapter", checkpoint).content
    for content in (b"", whole[:-1], whole[:50], b"version https://git-lfs.github.com/spec/v1\n"):
        path.write_bytes(content)
        with refused("not a whole sayso adapter"):
            read_adapter(path)
    save_file({"lora_A.weight": np.ones(2, "f4")}, path)
    with refused("no header"):
        read_adapter(path)
    for unreadable in (tmp_path, tmp_path / "missing"):
        with refused("Cannot read the adapter"):
            read_adapter(unreadable)
