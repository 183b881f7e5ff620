"""The models that tests share. Each is loaded once, and only if a test asks for it."""

from pathlib import Path

import pytest

import sayso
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
