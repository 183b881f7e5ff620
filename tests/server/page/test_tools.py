"""The page of `sayso serve`."""

import ast
import json
import subprocess
import sys

import pytest
from playwright.sync_api import expect

import sayso
from sayso.decide.answers import Timing
from sayso.extract.results import Span
from sayso.runtime.driver import Usage
from sayso.schema import read_schema, to_yaml
from sayso.server.access import AccessPolicy
from tests.extract import orders
from tests.extract.reciting import reciting
from tests.server.serving import gated, metric, serving, until

MARKUP = "<img src=x onerror=alert(1)>"
SCHEMA = {MARKUP: {"type": "choice", "instructions": "Which?", "options": ["<b>it's</b>", True, None]}}


def shown(page, selector):
    return page.get_by_role("tabpanel").locator(selector)


def box(page, name):
    return page.get_by_role("textbox", name=name)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_a_preset_is_decided_by_keyboard_alone(visit, server, tiny_model):
    page = visit(server)
    expect(box(page, "State")).to_be_visible()
    for _ in range(3):  # the tabs, the model, the state
        page.keyboard.press("Tab")
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.type("Late.")
    page.keyboard.press("Control+Enter")
    expected = tiny_model.decide("Late.", "support-triage")
    expect(shown(page, ".card h2")).to_have_text(list(expected))
    chosen = shown(page, ".card .chosen").first
    expect(chosen.locator(".label")).to_have_text(expected["team"].value)
    assert float(chosen.locator(".percent").inner_text().strip(">%")) == pytest.approx(
        100 * expected["team"].probability, abs=0.11
    )
    level, track = (chosen.locator(part).bounding_box()["width"] for part in (".level", ".track"))
    assert level / track == pytest.approx(expected["team"].probability, abs=0.01)
    page.get_by_role("tab", name="Decide").press("ArrowRight")
    expect(page.get_by_role("tab", name="Race")).to_be_focused()
    expect(box(page, "State")).to_have_value("Late.")


def test_an_edited_schema_stays_text_and_its_copied_requests_run(visit, server):
    page = visit(server)
    box(page, "State").fill('It\'s "$HOME" `x` \\ 在线\nnext')
    box(page, "Schema").fill('{"a": {"type": "boolean"},\n"a": {"type": "boolean"}}')
    page.get_by_role("button", name="Decide").click()
    expect(page.get_by_role("alert")).to_contain_text("twice")
    box(page, "Schema").fill(json.dumps(SCHEMA))
    with page.expect_response("**/decide") as sent:
        page.get_by_role("button", name="Decide").click()
    expect(shown(page, ".card h2")).to_have_text([MARKUP])
    assert sorted(shown(page, ".label").all_inner_texts()) == ["<b>it's</b>", "null", "true"]
    expect(shown(page, "img, .card b")).to_have_count(0)
    expected = pytest.approx(sent.value.json()["answers"][MARKUP]["probabilities"], abs=1e-5)
    for language, runner, read in (("Python", sys.executable, ast.literal_eval), ("curl", "sh", json.loads)):
        page.get_by_role("button", name=f"Copy as {language}").click()
        code = page.evaluate("navigator.clipboard.readText()")
        printed = subprocess.run([runner, "-c", code], capture_output=True, text=True, check=True).stdout
        assert read(printed)["answers"][MARKUP]["probabilities"] == expected


def test_what_was_typed_is_kept(visit, server):
    page, own = visit(server), "late: {type: boolean}"
    box(page, "State").fill("Mine.")
    box(page, "Schema").fill(own)
    presets = page.get_by_role("combobox", name="Preset")
    presets.select_option("support-triage")
    box(page, "Schema").press("Space")
    page.get_by_role("tab", name="Extract").click()
    box(page, "Schema").fill("total: number")
    page.reload()
    expect(box(page, "Schema")).to_have_value("total: number")
    page.get_by_role("tab", name="Decide").click()
    expect(box(page, "State")).to_have_value("Mine.")
    expect(presets).to_have_value("Your own 2")
    presets.select_option("Your own")
    expect(box(page, "Schema")).to_have_value(own)


def test_yaml_runs_on_a_double_click_and_its_answers_age(visit, server):
    scales = {
        "stars": sayso.Choice("Stars?", [5, 4, 3, 2, 1], ordered=True),
        "change": sayso.Choice("Change?", [1, -1, 2, 0]),
        "size": sayso.Choice("Size?", ["small", "medium", "large", "huge"], ordered=True),
    }
    page = visit(server)
    box(page, "Schema").fill(to_yaml(read_schema(scales)))
    page.get_by_role("button", name="Decide").dblclick()
    expect(shown(page, ".status")).to_have_text("Done")
    assert " ".join(shown(page, ".label").all_inner_texts()) == "5 4 3 2 1 -1 0 1 2 small medium large huge"
    old = shown(page, ".notice").filter(has_text="earlier inputs")
    expect(old).to_be_hidden()
    page.get_by_role("combobox", name="Preset").select_option("fraud-review")
    expect(old).to_be_visible()
    expect(shown(page, ".status")).to_be_empty()

    for second, cause in ((' "b": {}', "comma is missing"), (', "b": {"type": "date"}', "a date cannot be")):
        box(page, "Schema").fill('{\n"a": {"type": "boolean"}\n' + second + "}")
        press(page, "Decide")
        expect(page.get_by_role("alert")).to_contain_text(cause)
        expect(shown(page, ".gutter mark")).to_have_text("3")
        expect(shown(page, ".card")).to_have_count(0)


def test_a_fitted_model_brings_its_schema(visit, server):
    page = visit(server)
    page.get_by_role("combobox", name="Model").select_option("triage")
    page.get_by_role("button", name="Decide").click()
    expect(shown(page, ".card:has(.badge.good) h2")).to_have_text(["refund"])


def test_the_race_shows_three_ways(visit, server):
    page = visit(server, "/#race")
    box(page, "Schema").fill('{"late": {"type": "boolean"}}')
    page.get_by_role("button", name="Race").click()
    expect(shown(page, ".verdict h2")).to_contain_text("Deciding was")
    expect(shown(page, ".badge.good")).to_have_count(2)
    assert json.loads(shown(page, ".lane.decide pre").inner_text()).keys() == {"late"}
    # A model with random weights writes no JSON by itself.
    expect(shown(page, ".verdict p")).to_have_text("The ways differ on 1 field.")
    expect(shown(page, ".lane.free .differs")).to_be_visible()
    expect(shown(page, ".differences td:nth-child(2) mark")).to_have_text("no answer")


def test_a_races_timer_runs_and_stopping_it_drops_the_work(visit, tiny_folder):
    model = gated(tiny_folder)
    write = model.runtime.prefer

    def stall(tokens):
        if tokens[-3:] == (40, 40, 40):
            model.runtime.open.clear()
        return write(tokens)

    model.runtime.prefer = stall
    with serving(model) as server:
        page = visit(server, "/#race")
        page.get_by_role("button", name="Race").click()
        expect(shown(page, ".lane.free pre")).not_to_be_empty()
        timer = shown(page, ".lane.free .timer")
        expect(timer).not_to_have_text(timer.inner_text())
        page.get_by_role("button", name="Stop").click()
        expect(shown(page, ".lane .badge")).to_have_text(["stopped", "not run", "not run"])
        until(lambda: metric(server, 'sayso_requests_total{route="/compare",status="499"}') == 1)
        model.runtime.open.set()
        until(lambda: metric(server, "sayso_requests_in_progress") == 0)


def test_the_sql_tab_shows_the_query_the_rejections_and_the_rows(visit, sql_server):
    page = visit(sql_server, "/#sql")
    expect(shown(page, ".tables code")).to_have_text(["orders", "id", "name", "photo", "price"])
    box(page, "Question").fill("What is there?")
    page.get_by_role("button", name="Ask").click()
    expect(shown(page, "pre.query")).to_have_text("SELECT * FROM orders")
    expected = sql_server.post("/ask", json={"question": "What is there?"}).json()["probability"]
    sure = shown(page, ".sure").inner_text().removesuffix("% that this is right")
    assert float(sure.lstrip("<>")) == pytest.approx(100 * expected, abs=1)
    expect(shown(page, "del").first).to_have_text(")")
    expect(shown(page, "tbody tr").first.locator("td")).to_have_text(
        ["9007199254740993", "<b>Ada</b>", "x'00ff'", "Infinity"]
    )


def test_no_tab_is_wider_than_a_phone(visit, server):
    page = visit(server, "/docs")
    page.set_viewport_size({"width": 340, "height": 700})
    page.get_by_text("/v1/systemone").click()
    expect(page.get_by_role("rowheader", name="questions")).to_be_visible()
    for name in ("API", "SQL", "Race", "Decide"):
        page.get_by_role("tab", name=name).click()
        if name == "Decide":
            box(page, "Schema").fill(json.dumps({"x" * 200: {"type": "enum", "choices": ["y" * 200, "z"]}}))
            page.get_by_role("button", name="Decide").click()
            expect(shown(page, ".card")).to_have_count(1)
        assert page.evaluate("document.documentElement.scrollWidth") <= 340, name


def test_it_asks_for_the_key_after_a_restart_and_never_copies_it(visit, tiny_model):
    with serving(tiny_model) as server:
        page = visit(server)
        box(page, "Schema").fill("late: boolean")
    with serving(tiny_model, port=server.base_url.port, access=AccessPolicy("s3cret")):
        press(page, "Decide")
        page.get_by_label("API key").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog")).to_contain_text("not accepted")
        page.get_by_label("API key").fill("s3cret ")
        page.keyboard.press("Enter")
        expect(shown(page, ".card h2")).to_have_text(["late"])
        press(page, "Copy as curl")
        code = page.evaluate("navigator.clipboard.readText()")
        assert "$SAYSO_API_KEY" in code
        assert "s3cret" not in code + page.evaluate("JSON.stringify([sessionStorage, localStorage])")


def test_each_extracted_value_is_marked_in_the_text(visit, server):
    def found(value, *spans, **more):
        return sayso.Extracted("open", value, probability=0.9, spans=tuple(Span(*s) for s in spans), **more)

    text = f"🙂 {MARKUP} Ann Lee paid 9.50"
    name, price = text.index("Ann"), text.index("9.50")
    item = found({"price": 9.5}, (price, price + 4), parts={"price": found(9.5, (price, price + 4))})
    answers = {
        "name": found("Ann Lee", (name, name + 7)),
        MARKUP: found("Lee", (name + 4, name + 7), abstained=True, reason="Too unsure."),
        "lines": found([item.value], *item.spans, parts={0: item}),
        "id": found(12345678901234567891),
    }
    reply = sayso.Extraction({"id": answers["id"].value}, answers, Timing(0, 0, 0, 0), Usage()).to_dict()
    page = visit(server)
    page.route("**/extract", lambda route: route.fulfill(json=reply))
    page.get_by_role("tab", name="Extract").click()
    box(page, "State").fill(text)
    page.get_by_role("button", name="Extract").click()
    expect(shown(page, ".marked")).to_have_text(text)
    marks = shown(page, "mark").evaluate_all("all => all.map(m => [m.textContent, m.title, m.className])")
    assert marks == [
        ["Ann ", "name", ""],
        ["Lee", f"name, {MARKUP}", "unsure"],
        ["9.50", "lines[0].price", ""],
    ]
    expect(page.get_by_text("Too unsure.")).to_be_visible()
    expect(page.get_by_text("12345678901234567891")).to_have_count(2)


def test_an_extraction_shows_the_values_the_span_and_the_rule(visit, tiny_folder):
    with serving(reciting(tiny_folder, orders.WISHES)) as server:
        page = visit(server, "/#extract")
        page.set_viewport_size({"width": 340, "height": 700})
        box(page, "State").fill(orders.STATE)
        box(page, "Schema").fill(json.dumps(orders.SCHEMA))
        page.get_by_role("button", name="Extract").click()
        expect(shown(page, "mark")).to_have_text(["Ann", "12.5"])
    assert json.loads(shown(page, "pre.values").inner_text()) == orders.VALUES
    expect(shown(page, ".card:has-text('changed by a rule') h2")).to_have_text(["order.paid"])
    expect(shown(page, ".card:has-text('absent') h2")).to_have_text(["phone"])
    expect(shown(page, ".card .chosen .label")).to_have_text(["true", "true", "late"])
    expect(shown(page, ".card b")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
