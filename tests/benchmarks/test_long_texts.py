import json


def test_it_scores_each_text_alone_and_hidden(script, tiny_folder, tmp_path):
    schema = {
        "type": "object",
        "properties": {"a": {"enum": ["x"]}, "b": {"enum": ["y"]}},
        "required": ["a", "b"],
    }
    questions = {name: {"type": "choice", "instructions": "Which?", "criteria": {"x": None}} for name in "ab"}
    row = {"schema": schema, "state": "7 " * 1600, "gold": {"a": "x", "b": "z"}}
    (rows := tmp_path / "test.jsonl").write_text(json.dumps(row))
    (tmp_path / "questions.json").write_text(json.dumps(questions))
    flags = ["--documents", rows, "--task", tmp_path, "--filler", rows, "--words", 1]
    out = script("long_texts.py", *flags, "--model", tiny_folder, "--threads", 1)
    assert out.count("alone 0.500, hidden 0.500, of 2 values") == 2
