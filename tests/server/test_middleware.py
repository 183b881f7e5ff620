import asyncio

import httpx2
from starlette.responses import Response

from sayso.server.access import AccessPolicy
from sayso.server.bodies import MAX_BYTES, BodyReader
from sayso.server.metrics import Metrics
from sayso.server.middleware import RequestMiddleware


def test_health_does_not_wait_behind_a_burst():
    started = []

    async def app(scope, receive, send):
        started.append(scope["path"])
        await Response()(scope, receive, send)

    async def burst():
        served = RequestMiddleware(app, AccessPolicy(), BodyReader(MAX_BYTES), Metrics(), {})
        transport = httpx2.ASGITransport(served)
        async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as client:
            await asyncio.gather(*(client.post("/decide", json={}) for _ in range(50)), client.get("/health"))

    asyncio.run(burst())
    assert len(started) == 51 and started.index("/health") < 5
