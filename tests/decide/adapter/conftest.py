import pytest

import sayso
from sayso.checkpoint.source import find_checkpoint
from sayso.decide.adapter import loading
from tests.adapters import write_decision_adapter


@pytest.fixture(scope="session")
def adapter_files(tiny_folder, tmp_path_factory):
    """Two adapters for the tiny model."""
    paths = [tmp_path_factory.mktemp("adapter") / "adapter.safetensors" for _ in range(2)]
    for seed, path in enumerate(paths):
        write_decision_adapter(path, find_checkpoint(tiny_folder), seed=seed)
    return paths


@pytest.fixture
def load(tiny_folder, adapter_files):
    """A fresh tiny model with the first adapter. On the native runtime, its results repeat bit for bit."""
    return lambda **settings: sayso.load(
        tiny_folder, **{"adapter": adapter_files[0], "threads": 1} | settings
    )


@pytest.fixture
def ship(monkeypatch):
    """Makes a file the package's own adapter, as an upgrade of sayso would."""

    def ship(path):
        monkeypatch.setattr(loading, "SHIPPED", path)
        loading.shipped_adapter.cache_clear()

    yield ship
    loading.shipped_adapter.cache_clear()
