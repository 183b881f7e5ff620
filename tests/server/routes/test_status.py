from tests.server.serving import QUESTIONS, STATE, metric


def test_health_metrics_and_openapi(server):
    assert server.get("/health").json()["status"] == "ok"
    names = ('sayso_requests_total{route="/decide",status="200"}', "sayso_tokens_total")
    before = [metric(server, name) for name in names]
    usage = server.post("/decide", json={"state": STATE, "schema": QUESTIONS}).json()["usage"]
    assert [metric(server, name) for name in names] == [before[0] + 1, before[1] + usage["tokens_run"]]
    paths = server.get("/openapi.json").json()["paths"]
    assert {"/v1/systemone", "/v1/decisions", "/v1/chat/completions", "/ask", "/compare"} < paths.keys()
