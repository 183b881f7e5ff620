"""Every example in the README and the manual runs. What it prints is not compared: that needs the real model."""

import os
import re
from functools import partial

import pytest

from sayso.checkpoint.source import DEFAULT_MODEL
from sayso.cli.main import COMMANDS
from sayso.learn.training.train import DEFAULT_ENCODER
from tests.docs.pages import PAGES, ROOT, anchors, examples, links
from tests.docs.reader import follow, follow_on_ray
from tests.tiny_encoders import tiny_encoder

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEED_SENSE = {"sql.md", "extracting.md"}  # these get the real model: random weights may never finish

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture
def folder(page, tmp_path, monkeypatch, tiny_folder):
    """An empty folder, but for the clone, and for tiny models under the names of real ones."""
    places = {"path/to/sayso": ROOT, DEFAULT_ENCODER: tiny_encoder(tmp_path / ".encoder")}
    for name in [name for name in os.environ if name.startswith("SAYSO_") and name != "SAYSO_CACHE"]:
        monkeypatch.delenv(name)
    if page.name not in NEED_SENSE:
        places |= dict.fromkeys([DEFAULT_MODEL, SMALL_MODEL], tiny_folder)
    for name, target in places.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).symlink_to(target)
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


def test_the_readme_lists_every_page_and_command():
    readme, *others = PAGES
    assert {str(page.relative_to(ROOT)) for page in others} <= set(links(readme))
    text = readme.read_text(encoding="utf-8")
    assert [name for name in COMMANDS if f"`{name}`" not in text] == []
