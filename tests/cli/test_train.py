import csv
import json

import pytest

from sayso.schema import read_schema, to_yaml
from tests.learn.tickets import SCHEMA, tickets
from tests.tiny_encoders import tiny_encoder


@pytest.fixture(autouse=True)
def files(tmp_path):
    tiny_encoder(tmp_path / "bert", num_hidden_layers=1)
    (tmp_path / "s.yaml").write_text(to_yaml(read_schema({"team": SCHEMA["team"]})))
    rows = [[row["state"], row["gold"]["team"]] for row in tickets(60)]
    with (tmp_path / "train.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["Message", "Queue"], *rows])


def test_train_then_decide_and_evaluate(run):
    labels = "train.csv -c message --gold team=queue"
    out, err = run(f"train {labels} -s s.yaml -m bert --epochs 1 --threads 1 -o triage")
    assert "on 48 rows for 1 epochs" in out
    assert "right on held-out rows" in err
    assert json.loads(run("decide hello -m triage --json")[0])["answers"]["team"]["calibrated"]
    found = json.loads(run(f"eval {labels} -m triage --json")[0])
    assert (found["seen"], found["fields"]["team"]["accuracy"]) == (60, None)
    assert "can decide but not generate" in run("generate hello -m triage", status=2)[1]
    assert "--overwrite" in run(f"train {labels} -s s.yaml -m bert -o triage", status=2)[1]
    assert "this run reads" in run(f"train {labels} -m triage -o triage --overwrite", status=2)[1]
    assert (
        "holds a trained encoder" in run(f"fit {labels} -s s.yaml -m bert -o triage --overwrite", status=2)[1]
    )


def test_a_head_on_a_sentence_encoder_teaches_from_a_table_with_no_labels(run):
    run("fit train.csv -c message --gold team=queue -s s.yaml -m bert -o head")
    out, err = run(
        "train train.csv -c message --teacher head -m bert --epochs 1 --threads 1 -o student --json"
    )
    assert "The teacher answered 60 rows." in err
    assert (json.loads(out)["rows"], json.loads(out)["held_out"]) == (48, 12)
    assert not json.loads(run("decide hello -m student --json")[0])["answers"]["team"]["calibrated"]


def test_without_torch_it_gives_the_install_command(run, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert "[torch]" in run("train train.csv -s s.yaml -m bert -o triage", status=2)[1]
