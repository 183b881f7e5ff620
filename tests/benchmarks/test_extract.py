import json
import re

import pytest


@pytest.mark.filterwarnings("ignore:Field .* abstains on everything")
def test_it_scores_and_times_both_ways(script, tiny_folder, tmp_path):
    def required(**properties):
        return {"type": "object", "properties": properties, "required": list(properties)}

    order = required(
        kind={"enum": ["lamp"], "description": "What was ordered?"},
        code={"type": "string", "pattern": "^A$", "description": "The order's code"},
    )
    row = {"state": "A lamp.", "gold": {"order": {"kind": "lamp", "code": "B"}}}
    (tmp_path / "complaints").mkdir()
    (tmp_path / "complaints" / "schema.json").write_text(json.dumps(required(order=order)))
    (tmp_path / "complaints" / "test.jsonl").write_text(json.dumps(row))
    slots = required(city={"enum": ["Oslo"]}, day={"type": ["string", "null"], "pattern": "^Z$"})
    files = {
        "receipts/schema.json": required(total={"type": "number", "x-verbatim": True}),
        "receipts/train.jsonl": {"state": "Total 4.50", "gold": {"total": 4.5}},
        "receipts/test.jsonl": {"state": "Total 7.50", "gold": {"total": 8}},
        "dialogues/schemas.json": {"trips": {"schema": slots}},
        "dialogues/test.jsonl": {"schema": "trips", "state": "Oslo", "gold": {"city": ["oslo"], "day": []}},
    }
    for name, data in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(data))
    flags = ["--model", tiny_folder, "--threads", "1", "--workloads", tmp_path, "--cache", tmp_path / "cache"]
    flags += ["--data", tmp_path]
    out = script("extract.py", *flags)
    for fields, share in (("Closed", "1.000"), ("Open", "0.000"), ("All", "0.500")):
        assert re.search(f"{fields} fields +{share} +{share}", out)
    assert "sayso's generate under the schema" in out
    assert re.search(r"all values +0\.000 \(0 of 1\)", out) and re.search(r"total: answered +0\.000", out)
    assert re.search(r"All slots right +1\.000 \(2 of 2\)", out)
