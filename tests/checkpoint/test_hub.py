"""Downloading a checkpoint, and finding it again offline."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import nullcontext, suppress
from pathlib import Path

import pytest
from huggingface_hub import constants, hf_hub_download, snapshot_download
from huggingface_hub.errors import RemoteEntryNotFoundError

import sayso
from sayso.backends.loader import open_engine
from sayso.checkpoint.source import find_checkpoint
from tests.backends.checks import refused
from tests.checkpoint.damage import zero_page
from tests.checkpoint.hub import COMMIT, offline

INDEX = "model.safetensors.index.json"


def test_a_download_fetches_no_pickle_or_code_and_reports_nothing(hub, sharded):
    checkpoint = find_checkpoint("acme/tiny")
    assert checkpoint.revision == COMMIT
    assert {path.name for path in checkpoint.folder.iterdir()} == {path.name for path in sharded.iterdir()}
    assert checkpoint.fingerprint == find_checkpoint(sharded).fingerprint
    assert all("acme/tiny" in path and "torch" not in agent for path, agent in hub.seen)
    assert constants.HF_HUB_DISABLE_TELEMETRY is False
    hub.seen.clear()
    assert find_checkpoint("acme/tiny") == checkpoint and hub.seen == []


@pytest.mark.parametrize("pattern", ["tokenizer_config.json", INDEX, "model-00002*"])
def test_a_half_finished_download_is_never_used_and_is_finished_later(hub, sharded, pattern):
    hub.failing = {path.name for path in sharded.glob(pattern)}
    with refused("could not be downloaded"):
        find_checkpoint("acme/tiny")
    with offline(), refused("could not be downloaded"):
        find_checkpoint("acme/tiny")
    hub.failing = set()
    assert open_engine(find_checkpoint("acme/tiny")).chat.present


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("acme/nothing", "No model named"),
        ("acme/gated", "gated"),
        ("not a name", "No model named"),
        ("a/b/c", "No model named"),
        ("", "No model named"),
        ("x" * 5000, "No model named"),
        ("./nowhere", "not a folder"),
        ("~no-such-user/model", "not a folder"),
    ],
    ids=lambda text: text[:20],
)
def test_an_unknown_model(hub, name, fault):
    with refused(fault):
        find_checkpoint(name)


def test_a_model_with_only_pickled_weights(hub):
    hub.commits[COMMIT] = {name: data for name, data in hub.files.items() if "safetensors" not in name}
    with refused("no model.safetensors"):
        find_checkpoint("acme/tiny")


def weights(hub):
    return [name for name in hub.files if name.endswith(".safetensors")]


@pytest.mark.parametrize("cache", ["as downloaded", "copied without links", "without a listing"])
def test_a_zeroed_page_is_refused_and_pull_repairs_only_that_file(hub, run, tmp_path, monkeypatch, cache):
    folder = find_checkpoint("acme/tiny").folder
    if cache == "copied without links":
        monkeypatch.setattr(constants, "HF_HUB_CACHE", shutil.copytree(tmp_path / "cache", tmp_path / "copy"))
    elif cache == "without a listing":
        (absent := folder.parents[1] / ".no_exist" / COMMIT).mkdir(parents=True)
        (absent / "chat_template.jinja").touch()
        monkeypatch.setattr(constants, "HF_HUB_CACHE", tmp_path / "copy")
        shutil.copytree(tmp_path / "cache", tmp_path / "copy", True, shutil.ignore_patterns("trees"))
    checkpoint = find_checkpoint("acme/tiny")
    zero_page(page := checkpoint.weight_files[1])
    for name, runtime in [("acme/tiny", "auto"), ("acme/tiny", "torch"), (checkpoint.folder, "openvino")]:
        with refused(f"{page.name} is damaged.*sayso pull acme/tiny --revision {COMMIT}"):
            open_engine(find_checkpoint(name), runtime)
    with offline():
        assert "is damaged" in run("pull acme/tiny", status=2)[1]
    hub.sent.clear()
    run(f"pull acme/tiny --revision {COMMIT}")
    assert hub.sent == [page.name] and page.read_bytes() == hub.files[page.name]
    open_engine(find_checkpoint("acme/tiny"))


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", INDEX])
def test_pull_repairs_a_damaged_setting(hub, run, file):
    zero_page(path := find_checkpoint("acme/tiny").folder / file, 8)
    with refused("sayso pull acme/tiny"):
        open_engine(find_checkpoint("acme/tiny"))
    run("pull acme/tiny")
    assert path.read_bytes() == hub.files[file]


def test_a_file_that_arrives_damaged_is_never_used(hub):
    hub.garbled = {weights(hub)[-1]}
    with refused("is damaged"):
        find_checkpoint("acme/tiny")
    hub.garbled = set()
    open_engine(find_checkpoint("acme/tiny"))


def test_a_listing_with_hidden_digests_does_not_condemn_the_weights(hub):
    (listing,) = find_checkpoint("acme/tiny").folder.parents[1].glob("trees/*.json")
    listing.write_text(re.sub("[0-9a-f]{64}", "*" * 64, listing.read_text()))
    (checkpoint := find_checkpoint("acme/tiny")).verify()
    zero_page(checkpoint.weight_files[0])
    with refused("is damaged"):
        find_checkpoint("acme/tiny").verify()


def test_pull_repairs_the_model_under_a_fit(hub, run):
    rows = [{"state": f"Text {n}", "gold": {"late": n % 2 == 0}} for n in range(24)]
    sayso.load("acme/tiny", threads=1).fit(rows, {"late": sayso.YesNo("Is it late?")}).save("fitted")
    zero_page(find_checkpoint("acme/tiny").weight_files[1])
    with refused("is damaged.*sayso pull"):
        sayso.load("fitted", threads=1)
    run("pull fitted")
    assert sayso.load("fitted", threads=1).decide("Late.")["late"].calibrated


def test_a_whole_snapshot_from_an_older_client_loads_with_no_connection(hub):
    del hub.files["generation_config.json"]
    hub.files[".gitattributes"] = b"*.safetensors filter=lfs"
    shutil.rmtree(Path(snapshot_download("acme/tiny")).parents[1] / "trees")
    hub.seen.clear()
    assert find_checkpoint("acme/tiny").revision == COMMIT and hub.seen == []


@pytest.mark.parametrize("listed", [False, True])
def test_what_another_tool_left_out_is_fetched_and_never_silently_lost(hub, sharded, listed):
    some = ["config.json", "tokenizer.json", INDEX, *weights(hub)]
    if listed:
        snapshot_download("acme/tiny", allow_patterns=some)
    for file in some:
        hf_hub_download("acme/tiny", file)
    with offline(), refused("cache has no.*tokenizer_config.json.*online"):
        find_checkpoint("acme/tiny")
    hub.sent.clear()
    hub.commit({weights(hub)[0]: b"later"})
    found, whole = open_engine(find_checkpoint("acme/tiny")), open_engine(find_checkpoint(sharded))
    assert found.chat.present and found.tokenizer.end_tokens == whole.tokenizer.end_tokens
    assert not set(hub.sent) & set(some)


def test_a_cache_that_transformers_filled_loads_with_no_connection(hub):
    for file in [*hub.files, "chat_template.jinja", "special_tokens_map.json"]:
        with suppress(RemoteEntryNotFoundError):
            hf_hub_download("acme/tiny", file)
    hub.seen.clear()
    assert open_engine(find_checkpoint("acme/tiny")).chat.present and hub.seen == []


def without_chat_template(hub):
    settings = json.loads(hub.files["tokenizer_config.json"])
    del settings["chat_template"]
    hub.files["tokenizer_config.json"] = json.dumps(settings).encode()


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("tool", ["release", "transformers"])
def test_a_whole_cache_loads_and_pulls_with_no_connection(hub, run, monkeypatch, tool, plain):
    if plain:
        without_chat_template(hub)
        del hub.files["generation_config.json"]
    else:  # only a processor reads this one
        hub.files["chat_template.json"] = b"{}"
    if tool == "release":
        snapshot_download("acme/tiny", allow_patterns=["*.json", "model*.safetensors"])
    else:
        import transformers

        monkeypatch.setattr("transformers.utils.hub._hf_api", None)  # it keeps the first hub's address
        transformers.AutoTokenizer.from_pretrained("acme/tiny")
        transformers.AutoModelForCausalLM.from_pretrained("acme/tiny")
    hub.seen.clear()
    assert open_engine(find_checkpoint("acme/tiny")).chat.present is not plain and hub.seen == []
    with offline():
        assert Path(run("pull acme/tiny")[0].strip()).name == COMMIT
    hub.shutdown()
    hub.server_close()
    assert Path(run("pull acme/tiny")[0].strip()).name == COMMIT


@pytest.mark.parametrize(("version", "loads"), [("4.40.2", True), ("4.52.0.dev0", False), (None, False)])
def test_a_model_from_before_template_files_needs_none(hub, version, loads):
    without_chat_template(hub)
    config = json.loads(hub.files["config.json"]) | {"transformers_version": version}
    hub.files["config.json"] = json.dumps(config).encode()
    for file in hub.files:
        hf_hub_download("acme/tiny", file)
    with offline(), nullcontext() if loads else refused("cache has no chat_template.jinja"):
        assert find_checkpoint("acme/tiny").revision == COMMIT


def test_when_another_tool_moves_main_the_cached_commit_loads_until_pull_updates(hub, run):
    find_checkpoint("acme/tiny")
    hub.commit({"README.md": b"a"}, "other")
    find_checkpoint("acme/tiny", "other")
    latest = hub.commit({"README.md": b"b"})
    hf_hub_download("acme/tiny", "README.md")
    hub.seen.clear()
    assert find_checkpoint("acme/tiny").revision == COMMIT and hub.seen == []
    with offline():
        out, err = run("pull acme/tiny")
    assert Path(out.strip()).name == COMMIT and "not updated" in err
    assert Path(run("pull acme/tiny")[0].strip()).name == latest
    assert find_checkpoint("acme/tiny").revision == latest
    assert find_checkpoint("acme/tiny", COMMIT).revision == COMMIT


def test_an_update_that_fails_leaves_the_old_commit_in_use(hub, run):
    find_checkpoint("acme/tiny")
    hub.commit({weights(hub)[0]: b"new"})
    hub.failing = set(weights(hub))
    assert "not updated" in run("pull acme/tiny")[1]
    assert find_checkpoint("acme/tiny").revision == COMMIT


def test_a_revision_is_a_branch_or_a_commit(hub, sharded):
    other = hub.commit({"README.md": b"a"}, "other")
    assert find_checkpoint("acme/tiny", "other").revision == other
    with offline():
        assert find_checkpoint("acme/tiny", "other").revision == other
        with refused("could not be downloaded"):
            find_checkpoint("acme/tiny")
    for name, revision, fault in [
        ("acme/tiny", "nowhere", "no revision 'nowhere'"),
        ("acme/tiny", 7, "not a revision"),
        (sharded, "main", "folder, which has no revisions"),
    ]:
        with refused(fault):
            find_checkpoint(name, revision)


@pytest.mark.parametrize(
    ("config", "fault"),
    [
        ({"model_type": "deberta"}, "is a deberta encoder"),
        ({"model_type": "unheard_of"}, "does not know the architecture"),
        ({"model_type": "whisper", "is_encoder_decoder": True}, "not a causal language model"),
        ({"quantization_config": {"quant_method": "gptq"}}, "already quantized"),
    ],
)
def test_an_unsupported_architecture_is_refused_before_its_weights(hub, run, config, fault):
    hub.files["config.json"] = json.dumps(json.loads(hub.files["config.json"]) | config).encode()
    with refused(fault):
        sayso.load("acme/tiny")
    run("export acme/tiny -o bundle", status=2)
    assert fault in run("pull acme/tiny", status=2)[1]
    assert not set(hub.sent) & set(weights(hub))


def test_a_download_stops_on_sigterm(hub, tmp_path):
    hub.stalling = set(weights(hub))
    environment = {"HOME": str(tmp_path), "HF_HUB_CACHE": constants.HF_HUB_CACHE, "HF_ENDPOINT": hub.url}
    environment |= {"PYTHONPATH": str(Path(sayso.__file__).parents[1]), "HF_HUB_DOWNLOAD_TIMEOUT": "600"}
    with subprocess.Popen([sys.executable, "-m", "sayso", "pull", "acme/tiny"], env=environment) as process:
        try:
            assert hub.stalled.wait(60)
            process.terminate()
            assert process.wait(30) != 0
        finally:
            process.kill()
    assert not list(Path(constants.HF_HUB_CACHE).rglob("*.incomplete"))


# A hook that raises stops the call, so even a failing run of this test sends nothing.
WATCHED = """
import os, sys

def watch(event, args):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto", "os.fork"):
        os.write(1, f"{event}\\n".encode())
        raise PermissionError(event)

sys.addaudithook(watch)
import sayso

model = sayso.load("acme/tiny", runtime=sys.argv[1])
model.decide("Late.", {"late": sayso.YesNo("Is it late?")})
print(sorted({"torch", "openvino_telemetry"} & set(sys.modules)))
"""


@pytest.mark.parametrize(("name", "imported"), [("auto", "[]"), ("torch", "['torch']")])
def test_a_cached_model_makes_no_connection_and_writes_no_settings(hub, tmp_path, name, imported):
    find_checkpoint("acme/tiny")
    hub.seen.clear()
    home = tmp_path / "home"
    home.mkdir()
    # Nothing is inherited, so CI and every switch for telemetry or offline use are unset.
    environment = {"HOME": str(home), "HF_HUB_CACHE": constants.HF_HUB_CACHE, "HF_ENDPOINT": hub.url}
    done = subprocess.run(
        [sys.executable, "-c", WATCHED, name], env=environment, capture_output=True, text=True
    )
    assert (done.stdout.strip(), done.stderr, hub.seen, list(home.iterdir())) == (imported, "", [], [])
