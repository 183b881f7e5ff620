import json

import schemas


def test_it_samples_and_validates_each_source(tiny_folder, tmp_path, monkeypatch, capsys):
    schema = {"type": "object", "properties": {"a": {"type": "boolean"}}, "additionalProperties": False}
    for number in range(8):  # enough for each half to have one
        (tmp_path / f"schema-{number}.json").write_text(json.dumps(schema))
    monkeypatch.setattr(schemas, "PACKAGES", ["fastapi.openapi.models"])  # the others take seconds
    monkeypatch.setattr("sys.argv", ["schemas.py", str(tiny_folder), str(tmp_path), "--most", "1"])
    schemas.main()
    out = capsys.readouterr().out
    assert "files: takes 1 of llguidance's 1. {'valid': 1}" in out
    assert "models: takes" in out and "types: takes" in out
