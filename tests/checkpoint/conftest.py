import pytest

from tests.tiny import tiny_checkpoint


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    return tiny_checkpoint(tmp_path_factory.mktemp("sharded"), shard_size="200KB")
