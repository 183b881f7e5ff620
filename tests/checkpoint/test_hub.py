"""Downloading a checkpoint, and finding it again offline."""

import subprocess
import sys
import threading

import pytest
from huggingface_hub import constants

from sayso.backends.loader import open_engine
from sayso.checkpoint.source import find_checkpoint
from tests.backends.checks import refused
from tests.checkpoint.hub import COMMIT, Hub

INDEX = "model.safetensors.index.json"


@pytest.fixture
def hub(sharded, tmp_path, monkeypatch):
    with Hub(sharded) as server:
        server.files |= {"pytorch_model.bin": b"pickle", "modeling_tiny.py": b"code"}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()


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
def test_a_half_finished_download_is_never_used_and_is_finished_later(hub, sharded, monkeypatch, pattern):
    hub.failing = {path.name for path in sharded.glob(pattern)}
    with refused("could not be downloaded"):
        find_checkpoint("acme/tiny")
    with monkeypatch.context() as offline, refused("could not be downloaded|cut short"):
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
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
    hub.files = {name: data for name, data in hub.files.items() if "safetensors" not in name}
    with refused("no model.safetensors"):
        find_checkpoint("acme/tiny")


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
