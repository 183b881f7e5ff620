"""`sayso serve` and `sayso pull`, as a user runs them."""

import os
import signal
import socket
import subprocess
import sys

import httpx2
import pytest

from tests.server.serving import PATIENCE, STATE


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


def test_pull_prints_the_folder_of_a_model_or_of_a_fits_base(run, tiny_folder, fit_folder):
    for folder in (tiny_folder, fit_folder):
        assert run("pull", str(folder))[0] == f"{tiny_folder}\n"
    pulled = run("pull HuggingFaceTB/SmolLM2-135M-Instruct")[0].strip()
    assert "model.safetensors" in os.listdir(pulled)  # noqa: PTH208
