"""The models that tests share. Each is loaded once, and only if a test asks for it."""

import json
import shutil
from pathlib import Path

import pytest

import sayso
from sayso.backends.loader import open_runtime
from sayso.checkpoint.source import find_checkpoint
from tests.tiny import tiny_checkpoint


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory) -> Path:
    return tiny_checkpoint(tmp_path_factory.mktemp("tiny-llama"))


@pytest.fixture(scope="session")
def tiny_t5_folder(tmp_path_factory) -> Path:
    return tiny_checkpoint(tmp_path_factory.mktemp("tiny-t5"), "t5")


@pytest.fixture(scope="session")
def tiny_model(tiny_folder):
    return sayso.load(tiny_folder, precision="fp32")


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
        file = folder / "config.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | config))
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
