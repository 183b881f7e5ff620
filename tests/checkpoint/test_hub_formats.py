"""GGUF files and LoRAs on the hub, and listing and removing what was downloaded."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from huggingface_hub import constants, hf_hub_download

import sayso
from sayso.checkpoint.source import find_checkpoint
from tests.backends.checks import refused
from tests.checkpoint.damage import zero_page
from tests.checkpoint.hub import COMMIT, offline
from tests.checkpoint.tiny_gguf import write_gguf
from tests.checkpoint.tiny_lora import tiny_lora
from tests.tiny import edit_json

ROWS = [{"state": f"Text {n}", "gold": {"late": n % 2 == 0}} for n in range(24)]


@pytest.fixture(scope="module")
def quantized(tiny_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("quantized")
    (folder / "Q8_0").mkdir()
    write_gguf(tiny_folder, folder / "Q8_0" / "tiny-Q8_0.gguf", "Q8_0", parts=2)
    write_gguf(tiny_folder, folder / "tiny-Q5_0.gguf", "Q5_0")
    write_gguf(tiny_folder, folder / "mamba-F16.gguf", keys={"general.architecture": "mamba"})
    write_gguf(
        tiny_folder, folder / "tiny-I32.gguf", tensors={"output.weight": np.ones(4, np.int32)}, parts=2
    )
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.gguf")}


@pytest.fixture(scope="module")
def lora(tiny_folder, tmp_path_factory):
    tiny_lora(tiny_folder, folder := tmp_path_factory.mktemp("lora"))
    edit_json(folder / "adapter_config.json", {"base_model_name_or_path": "acme/tiny"})
    (folder / "chat_template.jinja").write_text("Tuned: {{ messages[0].content }}")
    return folder


@pytest.fixture
def gguf_hub(hub, quantized):
    hub.commits[COMMIT] = dict(quantized)
    return hub


@pytest.fixture
def lora_hub(hub, lora):
    hub.others["acme/lora"] = {path.name: path.read_bytes() for path in lora.iterdir()}
    return hub


def cached(pattern):
    return sorted(path.name for path in Path(constants.HF_HUB_CACHE).rglob(pattern))


def test_a_tag_downloads_its_parts_alone_and_then_needs_no_connection(gguf_hub, capfd):
    model = sayso.load("acme/tiny:q8_0", threads=1)
    assert cached("*.gguf") == [f"tiny-Q8_0-0000{n}-of-00002.gguf" for n in (1, 2)]
    assert "No files matched" not in capfd.readouterr().err
    gguf_hub.commit({"README.md": b"later"})
    assert find_checkpoint("acme/tiny:Q5_0").revision != COMMIT  # main has moved on
    gguf_hub.seen.clear()
    assert (
        find_checkpoint("acme/tiny:Q8_0").files == model.jobs.engine.checkpoint.files and gguf_hub.seen == []
    )


@pytest.mark.parametrize(
    ("tag", "fault"),
    [
        (":F16", "mamba-F16.gguf.*the 'mamba' architecture"),
        (":I32", "I32 weights"),
        (":Q2_K", "no GGUF file for 'Q2_K'.*'Q5_0'"),
        ("", "has GGUF files. Choose one of.*'Q5_0'"),
    ],
)
def test_what_cannot_be_run_is_refused_before_its_weights(gguf_hub, run, tag, fault):
    gguf_hub.stalling_midway = set(gguf_hub.files)
    with refused(fault):
        sayso.load(f"acme/tiny{tag}")
    run(f"pull acme/tiny{tag}", status=2)
    assert cached("*.gguf") == []


def test_a_file_that_another_tool_fetched_loads_offline(gguf_hub):
    path = hf_hub_download("acme/tiny", "tiny-Q5_0.gguf")
    with offline():
        assert find_checkpoint("acme/tiny:Q5_0").digest == find_checkpoint(path).digest
        with refused("could not be downloaded"):
            find_checkpoint("acme/tiny:Q8_0")


def test_pull_repairs_a_gguf_file_under_a_fit(gguf_hub, run):
    path = Path(run("pull acme/tiny:Q5_0")[0].strip())
    sayso.load("acme/tiny:Q5_0", threads=1).fit(ROWS, {"late": sayso.YesNo("Is it late?")}).save("fitted")
    for pulled in (f"acme/tiny:tiny-Q5_0.gguf --revision {COMMIT}", "fitted"):
        zero_page(path, 2)
        for name in ("acme/tiny:Q5_0", path, "fitted"):
            with refused(f"Q5_0.gguf is damaged.*sayso pull acme/tiny:tiny-Q5_0.gguf --revision {COMMIT}"):
                sayso.load(name, threads=1)
        run(f"pull {pulled}")
    assert sayso.load("fitted", threads=1).decide("Late.")["late"].calibrated


def test_a_lora_brings_its_base_and_pull_repairs_both(lora_hub, lora, run):
    for file in ("adapter_config.json", "adapter_model.safetensors"):  # all that PEFT fetches
        hf_hub_download("acme/lora", file)
    checkpoint = find_checkpoint("acme/lora")
    assert checkpoint.chat_template.startswith("Tuned") and checkpoint.digest == find_checkpoint(lora).digest
    lora_hub.seen.clear()
    assert find_checkpoint("acme/lora").digest == checkpoint.digest and lora_hub.seen == []
    for file in (checkpoint.weight_files[0], checkpoint.weight_files[-1]):
        zero_page(file, 8)
        with refused(f"{file.name} is damaged.*sayso pull"):
            sayso.load("acme/lora", threads=1)
        run("pull acme/lora")
    assert sayso.load("acme/lora", threads=1).name == "acme/lora"


def test_another_variant_is_refused_before_any_weights(lora_hub):
    files = lora_hub.others["acme/lora"]
    files["adapter_config.json"] = json.dumps(
        json.loads(files["adapter_config.json"]) | {"use_dora": True}
    ).encode()
    with refused("use_dora"):
        sayso.load("acme/lora")
    assert cached("*.safetensors") == []


def test_models_lists_and_removes_downloads_and_builds(
    hub, quantized, tiny_folder, run, tmp_path, monkeypatch
):
    monkeypatch.setattr("sayso.backends.build_cache.MIN_WEIGHT_BYTES", 0)
    monkeypatch.setattr("sayso.backends.build_cache.MIN_FREE_BYTES", 0)
    monkeypatch.setenv("SAYSO_CACHE", str(tmp_path / "own"))

    def listed():
        models = json.loads(run("models --json")[0])["models"]
        return {model["name"]: (model["downloaded_bytes"], model["built_bytes"] > 0) for model in models}

    assert "No model is downloaded" in run("models")[1]
    hub.others["acme/small"] = quantized
    mine = shutil.copytree(tiny_folder, tmp_path / "mine")
    for name in ("acme/small:q5_0", mine, "acme/tiny"):
        sayso.load(name, threads=1)
    run("pull acme/small:Q8_0")
    sizes = {
        tag: sum(len(data) for name, data in quantized.items() if tag in name) for tag in ("Q5_0", "Q8_0")
    }
    whole = sum(len(data) for name, data in hub.files.items() if name.endswith((".json", ".safetensors")))
    assert listed() == {
        str(mine): (0, True),
        "acme/small:Q5_0": (sizes["Q5_0"], True),
        "acme/small:Q8_0": (sizes["Q8_0"], False),
        "acme/tiny": (whole, True),
    }
    assert "acme/small:Q5_0" in run("models")[0]

    assert "Did you mean 'acme/tiny'" in run("models --remove mine --remove acme/tin", status=2)[1]
    assert str(mine) in listed()
    run("models --remove mine --remove acme/small:Q5_0")
    assert listed().keys() == {"acme/small:Q8_0", "acme/tiny"} and (mine / "model.safetensors").exists()
    (other := tmp_path / "own" / "builds" / "notes.txt").touch()
    run("models --clean")
    assert listed()["acme/tiny"] == (whole, False) and other.exists()
    with offline():
        find_checkpoint("acme/small:Q8_0").verify()
    run("models --remove acme/small:Q8_0 --remove acme/tiny")
    assert not list(Path(constants.HF_HUB_CACHE).glob("models--*"))


def test_models_follows_no_link_out_of_the_cache(gguf_hub, run, tmp_path):
    linked = Path(run("pull acme/tiny:Q5_0")[0].strip())
    mine = Path(shutil.copy(linked, tmp_path / "mine.gguf"))
    linked.unlink()
    linked.symlink_to(mine)
    repository = linked.parents[2]
    repository.symlink_to(moved := repository.rename(tmp_path / "other disk"))
    run("pull acme/tiny:Q8_0")
    run("models --remove acme/tiny:Q5_0 --remove acme/tiny:Q8_0")
    assert mine.exists() and not list(moved.rglob("*.gguf"))
    assert len(list((moved / "blobs").iterdir())) == 1  # the one that the link had replaced


def test_models_names_what_it_cannot_delete(gguf_hub, run, monkeypatch):
    def refuse(path):
        raise PermissionError(13, "Permission denied", str(path))

    run("pull acme/tiny:Q5_0")
    with monkeypatch.context() as patch:
        patch.setattr("sayso.checkpoint.inventory.shutil", SimpleNamespace(rmtree=refuse))
        assert "Cannot delete" in run("models --remove acme/tiny:Q5_0", status=2)[1]
