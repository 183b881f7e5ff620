import json

from tests.tiny_encoders import tiny_encoder


def test_it_prints_a_bundles_agreement_with_its_source(script, tmp_path):
    (task := tmp_path / "tickets").mkdir()
    (task / "questions.json").write_text(
        json.dumps({"team": {"type": "enum", "choices": ["billing", "shipping"]}})
    )
    (task / "test.jsonl").write_text(
        "".join(json.dumps({"state": text}) + "\n" for text in ("Late.", "Twice."))
    )
    encoder = tiny_encoder(tmp_path / "encoder", "bert", {"marker_format": 1})
    flags = ["--encoder", encoder, "--task", "tickets", "--replayed", "0", "--threads", "1"]
    _, _, line = script("bundles.py", tmp_path, "marker", *flags).splitlines()
    _, format, _, rows, same, difference = line.strip("| ").split(" | ")
    assert (format, rows, same) == ("ONNX, fp32", "2", "100.0%") and float(difference) < 1e-4
