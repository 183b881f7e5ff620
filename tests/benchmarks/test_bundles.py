import json
import runpy
from pathlib import Path

from tests.tiny_encoders import tiny_encoder


def test_it_prints_a_bundles_agreement_with_its_source(tmp_path, monkeypatch, capsys):
    (task := tmp_path / "tickets").mkdir()
    (task / "questions.json").write_text(
        json.dumps({"team": {"type": "enum", "choices": ["billing", "shipping"]}})
    )
    (task / "test.jsonl").write_text(
        "".join(json.dumps({"state": text}) + "\n" for text in ("Late.", "Twice."))
    )
    encoder = tiny_encoder(tmp_path / "encoder", "bert", {"marker_format": 1})
    flags = ["--encoder", str(encoder), "--task", "tickets", "--replayed", "0", "--threads", "1"]
    monkeypatch.setattr("sys.argv", ["bundles.py", str(tmp_path), "marker", *flags])
    runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/bundles.py"), run_name="__main__")
    _, _, line = capsys.readouterr().out.splitlines()
    _, format, _, rows, same, difference = line.strip("| ").split(" | ")
    assert (format, rows, same) == ("ONNX, fp32", "2", "100.0%") and float(difference) < 1e-4
