import json
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "schemas.py"


def test_it_samples_and_validates_each_source(tiny_folder, tmp_path):
    schema = {"type": "object", "properties": {"a": {"type": "boolean"}}, "additionalProperties": False}
    for number in range(8):  # enough for each half to have one
        (tmp_path / f"schema-{number}.json").write_text(json.dumps(schema))
    command = [sys.executable, SCRIPT, tiny_folder, tmp_path, "--most", "1"]
    out = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert "files: takes 1 of llguidance's 1. {'valid': 1}" in out
    assert "models: takes" in out and "types: takes" in out
