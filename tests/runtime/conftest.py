import json
import shutil

import pytest

from sayso.runtime.checkpoint import find_checkpoint
from sayso.runtime.engine import open_runtime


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
