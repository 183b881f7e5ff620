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


def test_it_reports_health_and_memory_over_several_overloads(tiny_folder):
    flags = [
        "endure",
        "--model",
        tiny_folder,
        "--overloads",
        "2",
        "--seconds",
        "1",
        "--rest",
        "0",
        "--clients",
        "4",
    ]
    out = subprocess.run([sys.executable, SCRIPT, *flags], check=True, capture_output=True, text=True).stdout
    assert re.findall(r"Overload (\d): peak [1-9]", out) == ["1", "2"]
    assert re.search(r"\d+ of [1-9]\d* took over 200 ms\nMemory (has stopped|is still) growing", out)
    assert " 500: " not in out
