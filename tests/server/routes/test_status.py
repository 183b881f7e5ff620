from tests.server.serving import QUESTIONS, STATE, metric


def test_health_metrics_and_openapi(server):
    assert server.get("/health").json()["status"] == "ok"
    names = ('sayso_requests_total{route="/decide",status="200"}', "sayso_tokens_total")
    before = [metric(server, name) for name in names]
    usage = server.post("/decide", json={"state": STATE, "schema": QUESTIONS}).json()["usage"]
    assert [metric(server, name) for name in names] == [before[0] + 1, before[1] + usage["tokens_run"]]
    paths = server.get("/openapi.json").json()["paths"]
    assert {"/v1/systemone", "/v1/decisions", "/v1/chat/completions", "/ask", "/compare"} < paths.keys()


def test_metrics_show_the_share_of_states_unlike_a_fits_examples(server):
    def counts():
        names = "fitted_states_total", "unfamiliar_states_total", "unfamiliar_share"
        return [metric(server, f'sayso_{name}{{model="triage"}}') for name in names]

    def unfamiliar(route, state, **more):
        return server.post(route, json={"state": state, "model": "mine", **more}).json()["unfamiliar"]

    assert not unfamiliar("/decide", "The parcel is late. 12")
    before = counts()
    assert unfamiliar("/decide", "Wo ist der Bahnhof?") and unfamiliar("/extract", "Wo ist der Bahnhof?")
    assert not unfamiliar("/decide", "Wo ist der Bahnhof?", calibrated=False)
    refund = {"type": "boolean", "description": QUESTIONS["refund"]["instructions"]}
    schema = {"type": "object", "properties": {"refund": refund}, "required": ["refund"]}
    typed = {"text": {"format": {"type": "json_schema", "schema": schema}}, "mode": "extract"}
    server.post("/v1/responses", json={"input": "Wo ist der Bahnhof?", "model": "mine", **typed})
    states, unlike, share = counts()
    assert (states, unlike, share) == (before[0] + 3, before[1] + 3, unlike / states)
