import re
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "serve.py"


def test_it_reports_each_number_of_clients(tiny_folder):
    flags = ["clients", "--model", tiny_folder, "--shared", "--rounds", "1", "--requests", "4"]
    out = subprocess.run([sys.executable, SCRIPT, *flags], check=True, capture_output=True, text=True).stdout
    assert re.findall(r"(\d+) clients, 4 requests: [\d.]+ a second", out) == ["1", "4", "16"]
    assert re.search(r"In process: [1-9]\d* tokens a request", out)
    assert "(median of 4 pairs)" in out
