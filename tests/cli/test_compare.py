import json
import re

import pytest

TEXT = "Café charged me twice.\nFix it."


@pytest.fixture(autouse=True)
def _tiny(tiny_folder, monkeypatch):
    monkeypatch.setenv("SAYSO_MODEL", str(tiny_folder))


def test_compare(run):
    arguments = "compare", TEXT, "-s", "support-triage", "--max-tokens", "150"
    out, _ = run(*arguments)
    assert re.search(r"^free .* no +no", out, re.MULTILINE)
    assert re.search(r"^decide +[\d,]+ +1 .* yes +yes", out, re.MULTILINE)
    assert json.loads(run(*arguments, "--json")[0].split("\n")[-2])["type"] == "comparison"
