import csv
import json
import re

import pytest

import sayso
from sayso.schema import read_schema, to_yaml
from tests.learn.tickets import SCHEMA, tickets


@pytest.fixture(autouse=True)
def files(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("SAYSO_MODEL", str(tiny_folder))
    (tmp_path / "s.yaml").write_text(to_yaml(read_schema(SCHEMA)))
    (tmp_path / "test.jsonl").write_text("".join(json.dumps(row) + "\n" for row in tickets(20, seed=1)))
    with (tmp_path / "train.csv").open("w", newline="") as file:
        rows = [[row["state"], row["gold"]["team"].title(), row["gold"]["anger"]] for row in tickets(100)]
        csv.writer(file).writerows([["Message", "Queue", "anger"], *rows])


def test_fit_then_decide_and_evaluate_without_a_schema(run, tmp_path):
    out, err = run("fit train.csv -s s.yaml --gold team=queue -c message --max-error 0.1 -o triage")
    assert "head" in out
    assert re.search(r"team answers at any probability: (9.|100)% of 66 held-out rows, with 0.0% wrong", out)
    assert err.count("'anger' abstains on everything") == 1
    assert "no labels for 'urgent'" in err

    answers = json.loads(run("decide hello --model triage --json")[0])["answers"]
    assert [answer["calibrated"] for answer in answers.values()] == [True, False, True]
    assert "(abstained)" in run("decide hello --model triage")[0]

    fitted = json.loads(run("eval test.jsonl -m triage --json --report r.html")[0])["fields"]["team"]
    raw = json.loads(run("eval test.jsonl -m triage --json --raw")[0])["fields"]["team"]
    assert raw["accuracy"] < 0.9 <= fitted["accuracy"]
    assert "<svg" in (tmp_path / "r.html").read_text()
    out, _ = run("eval test.jsonl -m triage")
    assert "anger answered 0.0% of the rows" in out
    assert "most confident mistakes on anger" in out

    assert "--overwrite" in run("fit test.jsonl -m triage -o triage", status=2)[1]
    summary = json.loads(run("fit test.jsonl -m triage -o triage --overwrite --json")[0])
    assert summary["fields"]["urgent"]["labels"] == 20


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("decide hello", "There is no schema, and './absent' is not a fitted model's folder"),
        ("eval train.csv", "There is no schema"),
        ("eval test.jsonl", "Line 1: there is no schema"),
        ("eval train.csv -s s.yaml --gold team", "FIELD=COLUMN"),
        ("eval train.csv -s s.yaml --gold urgent=queue -c 1", "at line 2"),
        ("eval test.jsonl -s s.yaml --gold team=x", "Leave out --gold"),
        ("eval test.jsonl -s s.yaml --report test.jsonl --overwrite", "is the input"),
        ("eval test.jsonl -s s.yaml --report s.yaml --overwrite", "is the input"),
        ("fit test.jsonl -s s.yaml -o . --overwrite", "not a fitted model's folder"),
        ("fit test.jsonl -s s.yaml -o out --max-error 5", "such as 0.05"),
        ("fit test.jsonl -s s.yaml -o out --min-recall 0.9", "FIELD=SHARE"),
        ("fit test.jsonl -s s.yaml -o out --min-recall urgent=0.9 --min-recall urgent=0.8", "once for each"),
        ("fit test.jsonl -s s.yaml -o out --min-recall team=0.9", "team.billing=0.9"),
        ("fit test.jsonl -s s.yaml -o out --report out", "would both be"),
        ("fit test.jsonl train.csv -s s.yaml -o out --report train.csv --overwrite", "is the input"),
        ("fit test.jsonl train.csv -s s.yaml -o out --gold urgent=queue", "at line 2 of train.csv"),
    ],
)
def test_faults_show_before_the_model_loads(run, command, message):
    out, err = run(f"{command} --model ./absent", status=2)
    assert (out, err.count("\n")) == ("", 1)
    assert message in err


def test_outputs_are_as_private_as_the_labels_and_spare_the_model(run, tmp_path):
    (tmp_path / "test.jsonl").chmod(0o600)
    run("fit test.jsonl -s s.yaml -o triage")
    run("eval test.jsonl -m triage --report r.html")
    sayso.load().fit("test.jsonl", SCHEMA).save("saved")
    sayso.load("saved").save("copy")
    folders = [tmp_path / name for name in ("triage", "saved", "copy")]
    for path in (tmp_path / "r.html", *folders, *(file for folder in folders for file in folder.iterdir())):
        assert path.stat().st_mode & 0o077 == 0, path
    assert (
        "is the input" in run("eval test.jsonl -m triage --report triage/fit.json --overwrite", status=2)[1]
    )


def test_abstained_guesses_in_labels_output_are_left_out(run):
    run("fit train.csv -s s.yaml --gold team=queue --max-error 0.1 -o triage")
    run("label test.jsonl -c state -m triage -o labelled.csv")
    out, err = run("eval labelled.csv -c state -m triage --json")
    assert list(json.loads(out)["fields"]) == ["team", "urgent"]
    assert re.search(r"Left out 2\d abstained guesses \(.*20 by 'anger_abstained'\)", err)


def test_several_files_a_recall_a_report_and_a_remembered_column(run, tmp_path):
    with (tmp_path / "More.csv").open("w", newline="") as file:
        rows = [
            [row["state"], "a long remark on the row", row["gold"]["team"], "chosen"] for row in tickets(6, 2)
        ]
        csv.writer(file).writerows([["message", "text", "team", "sayso_drawn"], *rows])
    promises = "--min-recall team.billing=0.8 --max-error 0.01"
    out, err = run(f"fit train.csv More.csv -s s.yaml --gold team=queue {promises} -o triage --report r.html")
    assert re.search(r"^team +head +106 ", out, re.MULTILINE)
    assert re.search(r"^team +billing +\d+ +\d+% +\d+%-100% +100% +\d+%-100%", out, re.MULTILINE)
    assert "team finds 80% or more of the cases of 'billing'" in out
    assert re.search(r"more random labels\nteam +1% +\d+% +[\d,]+\n", out)
    assert "not drawn at random: 6" in err
    page = (tmp_path / "r.html").read_text()
    assert all(text in page for text in ("Precision", "What it could promise", " of train.csv"))

    found = json.loads(run("eval More.csv train.csv -m triage --json")[0])
    assert (found["seen"], found["fields"]["team"]["accuracy"]) == (106, None)
    assert "Left out 6 rows" in run("eval More.csv -m triage")[1]
    (tmp_path / "new.csv").write_text(
        "text,MESSAGE\nx,0-0 invoice charged invoice charged\ny,What a lovely day\n"
    )
    _, err = run("label new.csv -m triage -o out.csv")
    assert "from the column 'Message'" in err
    assert "Unlike the fit's examples: 1 row (50.0%)" in err
