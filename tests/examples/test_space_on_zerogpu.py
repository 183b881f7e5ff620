"""examples/space under the `spaces` package, which loads in a parent and runs each call in a forked child.

tests/server/page/test_space.py has the app in a browser.
"""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

import sayso
from sayso.checkpoint.source import find_checkpoint
from tests.adapters import write_decision_adapter
from tests.docs.pages import ROOT

TEXT = "The parcel is late."
SCHEMA = {"a": {"type": "choice", "instructions": "Which?", "options": ["late", "lost", "fine"]}}
SCRIPT = """
import json, pathlib, sys
from tests.examples.zerogpu import zero
from sayso.compare.written import writing_prompt
from sayso.decide.adapter import loading

space, text, schema = sys.argv[1:]
sys.path.append(space)
loading.SHIPPED = pathlib.Path("adapter.safetensors")
import app

app.model.generate(writing_prompt(app.read_schema(schema), ""), max_tokens=1)  # an app may warm up
zero.startup()  # as Gradio's launch does
pathlib.Path("model/model.safetensors").unlink()  # as ZeroGPU does, once it has packed the weights
found = {"model": repr(app.model), "decided": app.decide(text, schema), "raced": [*app.race(text, schema)][-1]}
try:
    list(app.race("~ " * 3900, schema))
except app.gr.Error as error:
    found["error"] = error.message
pathlib.Path("found.json").write_text(json.dumps(found))
"""


def test_a_forked_child_runs_the_parents_model(tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder, tmp_path / "model")
    write_decision_adapter(adapter := tmp_path / "adapter.safetensors", find_checkpoint(folder))
    expected = sayso.load(folder, precision="fp32", adapter=adapter).decide(TEXT, SCHEMA)["a"].probabilities
    assert max(expected.values()) - min(expected.values()) > 0.12  # lost weights would give a third each

    paths = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
    settings = {"SAYSO_MODEL": str(folder), "TMPDIR": str(tmp_path), "PYTHONPATH": paths}
    command = [sys.executable, "-c", SCRIPT, ROOT / "examples/space", TEXT, json.dumps(SCHEMA)]
    subprocess.run(command, cwd=tmp_path, env=os.environ | settings, check=True, timeout=600)
    found = json.loads((tmp_path / "found.json").read_text())

    assert "(torch, bf16, cuda, adapter)" in found["model"]
    shown = re.findall(r'<span>(\w+)</span><meter value="([\d.]+)"', found["decided"])
    assert {option: float(share) for option, share in shown} == pytest.approx(expected, abs=0.03)
    assert found["raced"].count("It matches the schema.") == 2
    assert re.search(r"[\d,]+ tokens", found["error"])  # the child's own message
