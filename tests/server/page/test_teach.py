"""The page of `sayso teach`."""

import csv

import pytest
from playwright.sync_api import expect

import sayso
from sayso.schema import read_schema, to_json, to_yaml
from tests.learn import tickets
from tests.server.serving import until
from tests.teach.teaching import label_rows, session_of, teaching, text_of, write_texts, write_tickets

MARKUP = "<img src=x onerror=alert(1)>"
TEAM = {"team": tickets.SCHEMA["team"]}


@pytest.fixture
def teach(tiny_model, tmp_path):
    """Starts the server on `in.csv`, as the same command would each time."""
    write_texts(tmp_path / "in.csv", [f"{MARKUP} <b>{number}</b> &amp;" for number in range(14)])
    return lambda schema, **settings: teaching(
        tiny_model, tmp_path / "in.csv", tmp_path / "fit", schema, seed=0, **settings
    )


def on_disk(folder, *columns):
    with (folder / "fit-teaching/labels.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["message"]: [row[name] for name in columns] for row in csv.DictReader(file)}


def answer(page, *keys):
    """Returns the text that was on screen."""
    text = page.locator(".text .words").inner_text()
    for key in keys:
        page.keyboard.press(key)
    return text


def saved(page, count):
    expect(page.locator("#saved")).to_have_text(f"{count} label{'s' * (count != 1)} saved")
    expect(page.locator(".reading .badge").filter(has_text="saving")).to_have_count(0)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_the_keyboard_does_everything_and_text_stays_text(visit, teach, tmp_path):
    schema = {
        "__proto__": sayso.YesNo(MARKUP),
        "constructor": sayso.Tags("Which?", {"<i>a</i>": MARKUP, "b": None}),
        "stars": sayso.Choice("Stars?", [0, 1, 2], ordered=True),
        "kind": sayso.Choice("Kind?", [*(f"k{n}" for n in range(70)), "crème_brûlée"]),
    }
    with teach(schema) as server:
        page = visit(server)
        first = answer(page, "y", "1", "2", "Enter", "2", *"brul", "Enter")
        assert first.startswith(f"{MARKUP} <b>")
        skipped = answer(page, "ArrowRight")
        slip = answer(page, "n", "0", "0", *"k1", "ArrowDown", "Enter")
        saved(page, 2)
        answer(page, "Control+z")
        saved(page, 1)
        assert answer(page, *"k6", "Enter") == slip
        part = answer(page, "Tab", "Tab", "1", "ArrowRight")
        saved(page, 3)

        page.reload()
        page.locator(".text .words").wait_for()
        for text in (part, slip, skipped, first):
            page.keyboard.press("ArrowLeft")
            expect(page.locator(".text")).to_have_text(text)
        expect(page.locator("[aria-selected=true] .title")).to_have_text(
            ["yes", "<i>a</i>", "b", "2", "crème_brûlée"]
        )
        answer(page, "n")
        saved(page, 3)
        expect(page.locator("main :is(img, i, .text b)")).to_have_count(0)
    assert on_disk(tmp_path, *schema) == {
        first: ["no", "<i>a</i>, b", "2", "crème_brûlée"],
        skipped: ["", "", "", ""],
        slip: ["no", "none", "0", "k6"],
        part: ["", "", "1", ""],
    }


def test_a_label_is_saved_only_when_the_server_says_so_and_outlasts_a_restart(visit, teach, tmp_path):
    with teach(TEAM) as server:
        page, held = visit(server), []
        page.route("**/teach/label", lambda route: held.append(route))
        first = answer(page, "1")
        assert answer(page) != first
        expect(page.locator(".last .badge")).to_have_text("saving")
        page.on("dialog", lambda dialog: dialog.accept())  # the warning that it is not saved
        page.reload()
        page.unroute("**/teach/label")
        saved(page, 1)
        assert answer(page) != first
    later = {answer(page, key): [team] for key, team in (("2", "shipping"), ("3", "technical"))}
    expect(page.locator("#saved")).to_have_text("2 not saved")
    expect(page.locator(".last .badge")).to_have_text("not saved")
    assert on_disk(tmp_path, "team") == {first: ["billing"]}

    with teach(TEAM, port=server.base_url.port, api_key="s3cret"):
        page.get_by_label("API key").fill("s3cret")
        page.keyboard.press("Enter")
        saved(page, 3)
        later[answer(page, "1")] = ["billing"]
        saved(page, 4)
        expect(page.locator("#alerts")).to_have_text("")
    assert on_disk(tmp_path, "team") == {first: ["billing"], **later}


def test_a_schema_is_written_in_the_page_and_two_tabs_lose_nothing(visit, teach, tmp_path):
    with teach(None) as server:
        one = visit(server)
        one.get_by_role("button", name="Write my own").click()
        for typed in ("team", "", "", "Which team?", "sales\nhelp\nsales"):
            one.keyboard.type(typed)
            one.keyboard.press("Tab")
        press(one, "Try it")
        expect(one.locator(".footer .alert")).to_contain_text("sales")
        one.get_by_label("Name of option 3").fill("other")
        press(one, "Try it")
        expect(one.locator(".tried").first).to_contain_text("team")
        press(one, "Start labelling")
        first = answer(one)
        one.get_by_role("option", name="sales").dblclick()
        saved(one, 1)

        two = visit(server)
        assert answer(two) != answer(one)
        two.keyboard.press("ArrowLeft")
        expect(two.locator(".text")).to_have_text(first)
        answer(one, "ArrowLeft", "2")
        saved(one, 1)
        answer(two, "3")
        expect(two.locator("#saved")).to_have_text("1 not saved")
        assert on_disk(tmp_path, "team") == {first: ["help"]}
        press(two, "Save other")
        saved(two, 1)

        one.get_by_role("tab", name="Schema").click()
        one.get_by_label("Name of option 2").fill("support")
        press(one, "Remove option 3")
        one.get_by_label("Labels of other go to").select_option("support")
        press(one, "Add a field")
        one.keyboard.type("late")
        one.get_by_label("Answer", exact=True).last.select_option("boolean")
        one.get_by_label("Question", exact=True).last.fill("Is it late?")
        press(one, "Save changes")
        expect(one.get_by_role("dialog")).to_contain_text("'late' asks something new")
        press(one, "Save")
        expect(two.locator(".title")).to_have_text(["sales", "support", "yes", "no"])
        two.get_by_label("Which texts").select_option("incomplete")
        expect(two.locator(".text")).to_have_text(first)
        answer(two, "y")
        expect(two.locator(".last .badge")).to_have_text("saved")
    assert on_disk(tmp_path, "team", "late") == {first: ["support", "yes"]}


def test_a_pasted_schema_keeps_what_the_form_does_not_show(visit, teach, tmp_path):
    codes = [sayso.Option(7, label="bug"), sayso.Option("q", "Asks how", label="question")]
    stars = sayso.Choice("Stars?", [1, 2, 2**60 + 1], ordered=True)
    schema = read_schema(
        {"stars": stars, "kind": sayso.Choice("Kind?", codes), "all": sayso.Tags("?", codes)}
    )
    with teach(None) as server:
        page = visit(server)
        page.get_by_text("Paste YAML or JSON").click()
        page.locator("details textarea").fill(to_yaml(schema))
        press(page, "Use it")
        press(page, "Start labelling")
        page.locator(".text .words").wait_for()
        expect(page.locator(".glance")).to_contain_text("confidence is for each question on its own")
    assert to_json(read_schema(tmp_path / "fit-teaching/schema.yaml")) == to_json(schema)


def test_confirming_a_row_answers_a_tag_that_was_added_since(visit, teach):
    with teach({"topics": sayso.Tags("Which?", ["a", "b"])}) as server:
        page = visit(server)
        first = answer(page, "1", "Enter")
        saved(page, 1)
        page.get_by_role("tab", name="Schema").click()
        page.get_by_label("Name of option 2").press("Enter")
        page.keyboard.type("c")
        press(page, "Save changes")
        press(page, "Save")
        page.get_by_label("Which texts").select_option("incomplete")
        expect(page.locator(".text")).to_have_text(first)
        answer(page, "Enter")
        expect(page.locator(".last .badge")).to_have_text("saved")
        assert server.session.history(None, 5, skipped=True)["rows"] == []


def test_from_the_promise_through_the_doubts_to_the_labelled_file(visit, teach, tiny_model, tmp_path):
    gold, slips = write_tickets(tmp_path / "in.csv", 130), []
    with (tmp_path / "in.csv").open("a") as file:
        file.writelines(f"{number},{'Ж' * 30} {number}\r\n" for number in range(131, 141))

    def labels(row):
        right = gold.get(text_of(row), {}).get("team")
        if right == "billing" and row["suggestion"] and session.status()["labelled"] > 30 and not slips:
            slips.append(text_of(row))
            return {"team": "shipping"}
        return {"team": right} if right else {}

    with session_of(
        tiny_model, tmp_path / "in.csv", tmp_path / "fit", TEAM, max_error=0.25, seed=0
    ) as session:
        while not session.status()["may_stop"]:
            assert label_rows(session, 10, labels)
    with teach(TEAM) as server:
        page = visit(server, "/#progress")
        page.set_viewport_size({"width": 340, "height": 700})
        panel = page.get_by_role("tabpanel")
        expect(panel.locator("h2").first).to_have_text("You can stop: the promise holds")
        (progress,) = server.session.status()["fields"]
        expect(panel.locator(".curve circle")).to_have_count(len(progress["curve"]))
        expect(panel.locator(".stat b").nth(1)).to_have_text(f"{progress['answered']:.0%}")
        for name in ("Progress", "Label", "Schema", "Doubts"):
            page.get_by_role("tab", name=name).click()
            assert page.evaluate("document.documentElement.scrollWidth") <= 340, name

        expect(panel.locator(".doubt:focus .words")).to_have_text(slips)
        expect(panel.get_by_text("only once a later test passes")).to_be_visible()
        page.keyboard.press("2")
        page.get_by_role("tab", name="Finish").click()
        expect(panel).not_to_contain_text("doubts")
        press(page, "Finish")
        press(page, "Review them")
        reviewed = answer(page, "3")
        expect(page.locator(".last .badge")).to_have_text("saved")
        page.get_by_role("tab", name="Finish").click()
        with page.expect_response("**/teach/finish"):
            press(page, "Write in my new labels")
        until(lambda: server.session.status()["finish"]["stage"] == "done")
        with page.expect_download() as download:
            press(page, "Download: The labelled file")
        with download.value.path().open(encoding="utf-8-sig", newline="") as file:
            output = {row["message"]: row["team"] for row in csv.DictReader(file)}
    assert (len(output), output[slips[0]], output[reviewed]) == (140, "billing", "technical")
