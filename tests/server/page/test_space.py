"""examples/space in a browser, as it is uploaded, on a CPU."""

import os
import re
import runpy
import socket
import subprocess
import sys
from contextlib import contextmanager
from importlib.metadata import version

import pytest
import yaml
from packaging.requirements import Requirement
from playwright.sync_api import expect

import sayso
from tests.docs.pages import ROOT

SPACE = ROOT / "examples/space"
MARKUP = "<img src=x> {{value}} ${1+1}"
TEXT = "The parcel is late."
SCHEMA = {MARKUP: {"type": "choice", "instructions": "Which?", "options": ["<b>late</b>", "lost", "fine"]}}


@contextmanager
def visiting(browser, script, model):
    """Starts the app, and gives its page, from which no request leaves for another host."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        url = f"http://127.0.0.1:{(port := probe.getsockname()[1])}"
    settings = {"SAYSO_MODEL": model, "GRADIO_SERVER_PORT": port, "GRADIO_ANALYTICS_ENABLED": False}
    app = subprocess.Popen(
        [sys.executable, "-u", script],
        cwd=script.parent,
        env=os.environ | {name: str(value) for name, value in settings.items()},
        stdout=subprocess.PIPE,
        text=True,
    )
    with app, browser.new_context(reduced_motion="reduce") as context:
        try:
            assert any(url in line for line in app.stdout), "The app did not start."
            context.route(re.compile(f"^(?!{re.escape(url)}/)"), lambda route: route.abort())
            page = context.new_page()
            page.goto(url)
            yield page
        finally:
            app.kill()


def ask(page, button, text=TEXT, schema=None):
    page.get_by_role("textbox", name="Text").fill(text)
    page.get_by_role("textbox", name="Schema").fill(schema or yaml.safe_dump(SCHEMA))
    page.get_by_role("button", name=button).click()
    return page.locator("#result")


def assert_decides_and_races(page, model):
    result = ask(page, "Decide")
    expect(result.locator("h3")).to_contain_text(f"{MARKUP}: ")
    shown = {
        option.locator("span").inner_text(): float(option.locator("meter").get_attribute("value"))
        for option in result.locator(".option").all()
    }
    expected = model.decide(TEXT, SCHEMA)[MARKUP].probabilities
    assert shown == pytest.approx(expected, abs=1e-3)

    ask(page, "Race")
    for way in (1, 2):
        expect(result.locator("section").nth(way)).to_contain_text("It matches the schema.")
        expect(result.locator("pre").nth(way)).to_contain_text(MARKUP)
    expect(result).to_contain_text(re.compile("they agree|They disagree"))
    assert not result.locator("img").count()


def test_the_assembled_app_runs_on_a_cpu(browser, tiny_folder, tmp_path):
    runpy.run_path(str(SPACE / "assemble.py"))["assemble"](folder := tmp_path / "space")
    card = next(yaml.safe_load_all((folder / "README.md").read_text()))
    assert card["sdk_version"] == version("gradio")
    needs = {Requirement(line).name for line in (folder / "requirements.txt").read_text().splitlines()}
    assert {"numpy", "torch", "transformers"} <= needs and not needs & {"sayso", "gradio", "spaces"}

    with visiting(browser, folder / card["app_file"], tiny_folder) as page:
        page.get_by_label("code-security").check()
        expect(page.get_by_role("textbox", name="Text")).to_have_value(re.compile("^cursor"))
        assert_decides_and_races(page, sayso.load(tiny_folder))
        for text, schema, error in (
            ("a" * 8001, None, "8,001 characters"),
            (TEXT, str(ROOT / "examples/triage.yaml"), "files are not read here"),
            (TEXT, "<i>a</i>: {type: choice}", "'<i>a</i>'"),
        ):
            ask(page, "Decide", text, schema)
            expect(page.get_by_test_id("toast-body").filter(has_text=error)).to_be_attached()
