"""The fixtures that tests share. Each model is loaded once, and only if a test asks for it."""

import gc
import io
import os
import shlex
import shutil
import signal
from pathlib import Path
from unittest import mock

import pytest

import sayso
from sayso.backends.loader import open_runtime
from sayso.checkpoint.source import find_checkpoint
from sayso.cli.main import main
from tests.tiny import edit_json, tiny_checkpoint

# A shell starts a background job with Ctrl-C ignored, which the tests of interrupting would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The imports make so many objects that each garbage collection would spend half a second on them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True, scope="session")
def _own_readings(tmp_path_factory, worker_id):
    """Fits keep their readings out of the user's cache. Each folder of tests has its own, for all processes."""
    own = tmp_path_factory.getbasetemp()
    shared = (own if worker_id == "master" else own.parent) / "readings"

    def cache_folder(_):
        test_file = Path(os.environ.get("PYTEST_CURRENT_TEST", "").partition("::")[0])
        (folder := shared / test_file.parent.name).mkdir(parents=True, exist_ok=True)
        return folder

    with mock.patch("sayso.learn.reading_cache.cache_folder", cache_folder):
        yield


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory) -> Path:
    return tiny_checkpoint(tmp_path_factory.mktemp("tiny-llama"))


@pytest.fixture(scope="session")
def tiny_t5_folder(tmp_path_factory) -> Path:
    return tiny_checkpoint(tmp_path_factory.mktemp("tiny-t5"), "t5")


@pytest.fixture(scope="session")
def tiny_model(tiny_folder):
    return sayso.load(tiny_folder, precision="fp32", threads=1)


@pytest.fixture(scope="session")
def smol():
    return sayso.load("HuggingFaceTB/SmolLM2-135M-Instruct", precision="fp32")


@pytest.fixture(scope="session")
def runtime(tiny_folder):
    return open_runtime(find_checkpoint(tiny_folder), "openvino", "fp32", threads=1)


@pytest.fixture
def edited(tiny_folder, tmp_path):
    """Makes a copy of the tiny checkpoint with some of its config changed."""

    def edit(**config):
        folder = shutil.copytree(tiny_folder, tmp_path / "edited", dirs_exist_ok=True)
        edit_json(folder / "config.json", config)
        return folder

    return edit


@pytest.fixture
def one_thread():
    """Tiny models are much slower on several threads when the machine is busy."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """Runs the command line in an empty folder, checks its status, and gives what it printed to each stream.

    One string is split as a shell would split it. Several are the arguments themselves.
    """
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0, stdin=b""):
        monkeypatch.setattr("sys.argv", ["sayso", *(shlex.split(words[0]) if len(words) == 1 else words)])
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as stopped:
            main()
        out, err = capfd.readouterr()
        assert (stopped.value.code or 0) == status, err
        return out, err

    return run
