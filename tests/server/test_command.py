"""`sayso serve` and `sayso pull`, as a user runs them."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import httpx2
import pytest

from tests.server.serving import ENDLESS, PATIENCE, SHORT, STATE


def test_it_serves_what_it_is_given_and_sigterm_finishes_what_is_in_flight(fit_folder, shop, tmp_path):
    (tmp_path / "pets.csv").write_text("name,age\nRex,3\n")
    flags = ["--port", "0", "--fit", fit_folder, "--alias", "gpt-x", "--db", f"shop={shop}"]
    command = [sys.executable, "-m", "sayso", "serve", *flags, "--db", f"pets={tmp_path / 'pets.csv'}"]
    environment = os.environ | {"SAYSO_API_KEY": "s3cret", "SAYSO_MODEL": ""}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            url = next(line for line in process.stderr if line.startswith("Serving")).split()[-1]
            assert url.startswith("http://127.0.0.1:")
            assert httpx2.get(f"{url}/v1/models").status_code == 401
            with httpx2.Client(
                base_url=url, headers={"authorization": "Bearer s3cret"}, timeout=PATIENCE
            ) as client:
                assert client.post("/decide", json={"model": "triage", "state": STATE}).is_success
                checked = client.post(
                    "/sql/check", json={"database": "pets", "prefixes": ["SELECT age FROM pets"]}
                )
                assert checked.json()["verdicts"][0]["status"] == "complete"
                chat = {
                    "messages": [{"role": "user", "content": STATE}],
                    "regex": "[0-9]{300}",
                    "stream": True,
                }
                with client.stream(
                    "POST", "/v1/chat/completions", json=chat | {"model": "gpt-x"}
                ) as response:
                    process.send_signal(signal.SIGTERM)
                    text = response.read().decode()
            assert '"finish_reason":"stop"' in text
            assert text.endswith("data: [DONE]\n\n")
            assert process.wait(PATIENCE) == 0
            log = process.stderr.read()
            assert "POST /decide 200" in log
            assert STATE not in log
        finally:
            process.kill()


@contextmanager
def serve_process(*flags, before=""):
    """`sayso serve` in a process of its own, after the Python in `before`."""
    code = f"{before}\nfrom sayso.cli.main import main\nmain()"
    arguments = [sys.executable, "-c", code, "serve", "--port", "0", "--quiet", *flags]
    environment = {name: value for name, value in os.environ.items() if name != "SAYSO_API_KEY"}
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield process
        finally:
            process.kill()


def test_it_outlasts_idle_connections_and_new_weights(tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder, tmp_path / "model")
    few_descriptors = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (320, 320))"
    with serve_process("--model", folder, before=few_descriptors) as process, ExitStack() as stack:
        url = next(line for line in process.stderr if line.startswith("Serving")).split()[-1]
        client = stack.enter_context(httpx2.Client(base_url=url, timeout=PATIENCE, trust_env=False))
        before = client.post("/v1/systemone", json=SHORT).json()
        for _ in range(400):
            stack.enter_context(socket.create_connection(("127.0.0.1", client.base_url.port)))
        (folder / "model.safetensors").write_bytes(b"cut short")  # in place, as cp does
        assert client.post("/v1/systemone", json=SHORT).json()["answers"] == before["answers"]
        assert client.post("/v1/chat/completions", json=ENDLESS | {"regex": "[0-9]{3}"}).is_success
        process.terminate()
        assert process.wait(PATIENCE) == 0
        assert process.stderr.read() == ""


def test_sigterm_during_loading_stops_it_and_removes_its_copies(tiny_folder, tmp_path, monkeypatch):
    (tmp_path / "pets.csv").write_text("name,age\nRex,3\n")
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    slow_load = """
import sys, time
from sayso.cli.flag_groups import ModelFlags
ModelFlags.load = lambda *_: print("Loading", file=sys.stderr, flush=True) or time.sleep(600)
"""
    with serve_process(
        "--model", tiny_folder, "--db", f"pets={tmp_path / 'pets.csv'}", before=slow_load
    ) as process:
        assert "Loading\n" in process.stderr
        assert list(scratch.rglob("*.sqlite"))
        process.terminate()
        assert process.wait(PATIENCE) == 143  # not -15: process 1 stops only if it handles the signal
    assert not list(scratch.rglob("*.sqlite"))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--host", "0.0.0.0"], "SAYSO_API_KEY, or pass --no-auth"),
        (["--api-key", ""], "key is empty"),
        (["--allow-host", "https://a.example"], "a host's name"),
        (["--db", "shop.sqlite"], "NAME=PATH"),
        (["--db", "a=x", "--db", "a=y"], "twice"),
        (["--db", "a=nowhere.sqlite"], "no database file"),
        (["--fit", "nowhere"], "nowhere"),
        (["--alias", "a=nothing"], "stands for 'nothing'"),
    ],
)
def test_a_faulty_flag_is_one_line(run, monkeypatch, tiny_folder, flags, words):
    monkeypatch.delenv("SAYSO_API_KEY", raising=False)
    _, err = run("serve", "--port", "0", "--model", str(tiny_folder), *flags, status=2)
    assert words in err.splitlines()[-1]
    assert "Traceback" not in err


def test_a_port_in_use_is_found_before_the_model_loads(run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        _, err = run(f"serve --port {taken.getsockname()[1]} --model ./none", status=2)
    assert "Choose another --host or --port" in err


def test_pull_prints_the_folder_of_a_model_or_of_a_fits_base(run, monkeypatch, tiny_folder, fit_folder):
    for folder in (tiny_folder, fit_folder):
        assert run("pull", str(folder))[0] == f"{tiny_folder}\n"
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    pulled = run("pull HuggingFaceTB/SmolLM2-135M-Instruct")[0].strip()
    assert "model.safetensors" in os.listdir(pulled)  # noqa: PTH208
