"""Every example in the README and the manual runs, and prints the answers that its page shows."""

import os
import re
from functools import partial

import pytest

from sayso.checkpoint.source import DEFAULT_MODEL
from sayso.learn.training.train import DEFAULT_ENCODER
from tests.docs import reference
from tests.docs.outputs import agrees
from tests.docs.pages import PAGES, ROOT, anchors, examples, links, shows_output
from tests.docs.reader import follow, follow_on_ray, furnish
from tests.tiny_encoders import tiny_encoder

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEED_SENSE = {"sql.md", "extracting.md"}  # these get the real model: random weights may never finish

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture
def folder(page, tmp_path, monkeypatch, tiny_folder):
    """An empty folder, but for the clone, the installed examples, and tiny models under real ones' names."""
    places = {DEFAULT_ENCODER: tiny_encoder(tmp_path / ".encoder")}
    for name in [name for name in os.environ if name.startswith("SAYSO_") and name != "SAYSO_CACHE"]:
        monkeypatch.delenv(name)
    if page.name not in NEED_SENSE and not shows_output(page):
        places |= dict.fromkeys([DEFAULT_MODEL, SMALL_MODEL], tiny_folder)
    furnish(tmp_path, places)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
@pytest.mark.filterwarnings("ignore:Field .* abstains on everything")
def test_the_examples_run(page, folder, request):
    import torch

    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)  # quicker for tiny models
    uses_ray = any(re.search(r"--ray\b|import ray\b", block.code) for block in examples(page))
    (follow_on_ray if uses_ray else follow)(page)


@each_page
def test_links_lead_somewhere(page):
    def exists(link):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page) if not exists(link)] == []


def test_every_page_is_listed():
    readme, index = ROOT / "README.md", ROOT / "docs/index.md"
    assert {str(page.relative_to(ROOT)) for page in PAGES if page not in (readme, index)} <= set(
        links(readme)
    )
    assert {str(p.relative_to(index.parent)) for p in index.parent.rglob("*.md") if p != index} <= set(
        links(index)
    )


@pytest.mark.parametrize("name", reference.PAGES)
def test_the_reference_is_current(name):
    written = (ROOT / "docs/reference" / name).read_text(encoding="utf-8")
    assert written == reference.page_text(name), "Run `make docs`."


@pytest.mark.parametrize(
    ("shown", "right"),
    [
        ("team billing 95.0% ███\n...\nrefund yes 61.0%", True),
        ("team billing 97.1%\n  sales 1.0%", True),
        ('{"rows":12,"probability":0.9...', True),
        ("team shipping 97.1%", False),
        ("team billing 80.0%", False),
        ("refund no 40.0%", False),
        ("refund yes 60.0%\nteam billing 97.1%", False),
        ('{"rows":13,"probability":0.9...', False),
    ],
)
def test_a_changed_answer_is_noticed(shown, right):
    table = "team billing 97.1% ██\n  shipping 2.9%\nrefund yes 60.0%\n  no 40.0%\n"
    assert agrees(shown, table + '{"rows":12,"probability":0.93,"ms":7}') == right
