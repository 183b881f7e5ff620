import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_chart_shows_the_figures_of_the_page(capsys):
    runpy.run_path(str(ROOT / "benchmarks" / "chart.py"), run_name="__main__")
    assert capsys.readouterr().out == (ROOT / "docs" / "chart.svg").read_text("utf-8")
