"""With its model cached, sayso makes no connection: not from Python, from native code or from a child process.

strace fails each system call that could reach an address before the kernel runs it, so even a failing run of
these tests sends nothing. Ray, whose processes talk over loopback, is covered in tests/tables/test_cluster.py.
"""

import os
import shutil
import socket
import subprocess
import sys

import pytest

from tests.tiny_encoders import tiny_encoder

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not (shutil.which("strace") or os.environ.get("CI")), reason="needs strace"
)

CALLS = "connect,sendto,sendmsg,sendmmsg,io_uring_setup"  # a ring could connect with no further call

START = """
import sayso
from sayso.export import export
from sayso.learn import train_encoder

schema = {"late": sayso.YesNo("Is it late?")}
rows = [{"state": f"Parcel {n}", "gold": {"late": n % 2 == 0}} for n in range(20)]

def decide(name, **settings):
    model = sayso.load(name, threads=1, **settings)
    assert model.decide("Late.", schema).values.keys() == {"late"}
    return model
"""

JOBS = {
    "openvino": """
import pathlib

model = decide("acme/causal", runtime="openvino")
model.generate("Hello", regex="[0-9]{2}")
model.extract("Order 5", {"type": "object", "properties": {"order": {"type": "integer"}}})
model.fit(rows, schema).save("fit")
pathlib.Path("a.csv").write_text("text\\nMy parcel is late.\\n")
decide("fit").label("a.csv", column="text", output="a.parquet")
pathlib.Path("a.sqlite").touch()
sayso.sql.run_query("a.sqlite", "SELECT 1")
decide("acme/marker", runtime="openvino")
sayso.load("acme/encoder", threads=1).fit(rows, schema).save("sentence")
decide("sentence")
""",
    "onnx": """
decide(export("acme/marker", "marker", "onnx", buckets=[128], threads=1).folder)
decide(export("acme/causal", "scorer", "onnx", buckets=[256], batch=2, states=["Hi"], schema=schema).folder)
""",
    "coreml": """
bundle = export("acme/marker", "marker", "coreml", buckets=[64], states=["Hi"], schema=schema, threads=1)
decide(bundle.folder, device="replay")
""",
    "torch": """
decide("acme/causal", runtime="torch").generate("Hello", max_tokens=2)
sayso.load("acme/t5", threads=1).generate("Hello", max_tokens=2)
decide("acme/marker", runtime="torch")
train_encoder(rows, "trained", schema, model="acme/encoder", epochs=1, threads=1)
""",
}


@pytest.fixture(scope="module")
def cache(tmp_path_factory, tiny_folder, tiny_t5_folder):
    """A Hugging Face cache, as downloads would have left it."""
    root, commit = tmp_path_factory.mktemp("hub"), "a" * 40

    def snapshot(name):
        (root / f"models--acme--{name}/refs").mkdir(parents=True)
        (root / f"models--acme--{name}/refs/main").write_text(commit)
        return root / f"models--acme--{name}/snapshots/{commit}"

    shutil.copytree(tiny_folder, snapshot("causal"))
    shutil.copytree(tiny_t5_folder, snapshot("t5"))
    tiny_encoder(snapshot("encoder"))
    tiny_encoder(snapshot("marker"), marker={"marker_format": 1})
    return root


@pytest.fixture
def listener():
    """Stands for the outside world."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server
        with pytest.raises(BlockingIOError):  # nothing got through
            server.accept()


@pytest.fixture
def watched(cache, listener, tmp_path):
    """Runs a script, and gives how it ended and the calls that it aimed at an address."""

    def run(script):
        # Nothing is inherited, so CI and every switch for telemetry or offline use are unset.
        environment = {
            "HOME": str(tmp_path),
            "PATH": os.defpath,
            "HF_HUB_CACHE": str(cache),
            "HF_ENDPOINT": f"http://127.0.0.1:{listener.getsockname()[1]}",
        }
        log = tmp_path / "calls"
        tracer = [shutil.which("strace") or "strace", "--follow-forks", "--seccomp-bpf", f"--output={log}"]
        tracer += [f"--trace={CALLS}", f"--inject={CALLS}:error=ENETUNREACH"]
        done = subprocess.run(
            [*tracer, sys.executable, "-c", script],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
        )
        calls = log.read_text().splitlines()
        return done, [call for call in calls if "AF_INET" in call or "io_uring" in call]

    return run


def test_the_watch_sees_native_code_in_a_process_that_outlives_its_parent(watched, listener):
    port = listener.getsockname()[1]
    done, attempts = watched(f"""
import ctypes, os, struct, time

if os.fork() == 0:
    os.setsid()
    time.sleep(0.2)
    libc, address = ctypes.CDLL(None), struct.pack("H", 2) + struct.pack("!H4B8x", {port}, 127, 0, 0, 1)
    print(libc.connect(libc.socket(2, 1, 0), address, 16), libc.sendto(libc.socket(2, 2, 0), b"a", 1, 0, address, 16))
""")
    assert done.stdout == "-1 -1\n", done.stderr
    assert [f"htons({port})" in attempt for attempt in attempts] == [True, True]


def test_the_watch_sees_a_download(watched, listener):
    done, attempts = watched("import sayso; sayso.load('acme/absent')")
    assert "could not be downloaded" in done.stderr
    assert attempts and all(f"htons({listener.getsockname()[1]})" in attempt for attempt in attempts)


@pytest.mark.parametrize("runtime", JOBS)
def test_a_cached_model_makes_no_connection(watched, runtime):
    done, attempts = watched(START + JOBS[runtime])
    assert attempts == []
    assert done.returncode == 0, done.stderr
