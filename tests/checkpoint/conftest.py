import threading

import httpx2
import pytest
from huggingface_hub import constants

from tests.checkpoint.hub import Hub
from tests.tiny import tiny_checkpoint


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    return tiny_checkpoint(tmp_path_factory.mktemp("sharded"), shard_size="200KB")


@pytest.fixture
def hub(sharded, tmp_path, monkeypatch):
    with Hub(sharded) as server:
        server.files.update({"pytorch_model.bin": b"pickle", "modeling_tiny.py": b"code"})
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        send = httpx2.HTTPTransport.handle_request

        def only_to_the_stand_in(transport, request):
            if not str(request.url).startswith(f"{server.url}/"):
                pytest.fail(f"A request for {request.url} missed the stand-in.")
            return send(transport, request)

        monkeypatch.setattr(httpx2.HTTPTransport, "handle_request", only_to_the_stand_in)
        yield server
        server.closing.set()
        server.shutdown()
