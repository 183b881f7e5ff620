"""sayso label, sayso sample and sayso init --from."""

import json
import signal
import subprocess
import sys

import openpyxl
import pytest

import sayso
from sayso.cli.progress import progress_line
from sayso.schema import read_schema, to_yaml
from tests.label.labels import ADDED, StopError, read_back, stop_after, text_file, texts
from tests.learn.tickets import SCHEMA, tickets

# The real command, which sends itself SIGKILL on the given call of the given function.
KILLED = """
import os, pydoc, signal, sys
from sayso.cli.main import main
owner, name, calls = pydoc.locate(sys.argv.pop(1)), sys.argv.pop(1), [int(sys.argv.pop(1))]
original = getattr(owner, name)
def counted(*arguments, **keywords):
    calls[0] -= 1
    if not calls[0]:
        os.kill(os.getpid(), signal.SIGKILL)
    return original(*arguments, **keywords)
setattr(owner, name, counted)
main()
"""


@pytest.fixture(autouse=True)
def files(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("SAYSO_MODEL", str(tiny_folder))
    (tmp_path / "s.yaml").write_text(to_yaml(read_schema(SCHEMA)))
    text_file(tmp_path / "in.csv", [*texts(150), "", *texts(9)])


def test_from_a_sample_to_a_fit_to_labels(run, tmp_path):
    gold = {row["state"]: row["gold"] for row in tickets(200)}
    text_file(tmp_path / "all.csv", list(gold))
    _, err = run("sample all.csv -s s.yaml -n 100 -c text -o sample.xlsx")
    book = openpyxl.load_workbook(tmp_path / "sample.xlsx")
    menus = [
        [cell.value for (cell,) in book["Options"][rule.formula1.partition("!")[2]]]
        for rule in book["Rows"].data_validations.dataValidation
    ]
    assert menus == [["billing", "shipping", "technical"], ["yes", "no"], ["calm", "annoyed", "furious"]]
    for _, text, team, urgent, anger in book["Rows"].iter_rows(min_row=2):
        answers = gold[text.value]
        team.value, urgent.value = answers["team"], menus[1][not answers["urgent"]]
        anger.value = menus[2][menus[0].index(answers["team"])]
    book.save(tmp_path / "sample.xlsx")
    run(err.partition("then run: sayso ")[2] + " --max-error 0.2")

    _, err = run("label all.csv -m fitted -o out.csv")
    rows = read_back(tmp_path / "out.csv")
    expected = [
        (answers["team"], json.dumps(answers["urgent"]), menus[2][menus[0].index(answers["team"])])
        for answers in gold.values()
    ]
    right = sum(
        (row["team"], row["urgent"], row["anger"]) == e for row, e in zip(rows, expected, strict=True)
    )
    assert right > 170
    assert "team_abstained" in rows[0] and "(abstained, of all)" in err
    fields = json.loads(run("eval out.csv -m fitted -c text --json")[0])["fields"]
    assert [(field["rows"], field["accuracy"]) for field in fields.values()] == [(200, 1)] * 3

    run("init --from sample.xlsx -o draft.yaml")
    draft = read_schema(tmp_path / "draft.yaml")
    assert [len(question.options) for question in draft.values()] == [3, 2, 3] and list(draft) == list(SCHEMA)


def test_a_seed_repeats_a_sample(run, tmp_path):
    seed = run("sample in.csv -s s.yaml -n 20 -o a.csv")[1].partition("--seed ")[2].partition(".")[0]
    run(f"sample in.csv -s s.yaml -n 20 -o b.csv --seed {seed}")
    assert read_back(tmp_path / "a.csv") == read_back(tmp_path / "b.csv")
    _, err = run(f"sample in.csv -s s.yaml -n 500 -o c.csv --seed {seed} --prefix my_")
    assert "160 of 160 rows" in err and "--gold team=my_team" in err


def test_the_summary_counts_answers_and_failures(run, tmp_path):
    out, err = run("label in.csv -s s.yaml -o out.csv")
    teams = [row["team"] for row in read_back(tmp_path / "out.csv")]
    commonest = max(set(teams), key=teams.count)
    assert out == ""
    assert f"team {commonest} {teams.count(commonest)} " in " ".join(err.split())
    assert json.loads(run("eval out.csv -s s.yaml --json")[0])["fields"]["team"]["rows"] == 159
    for text in ("the column 'text'", "1 row had no text", "160 rows to out.csv", "150 distinct texts"):
        assert text in err


def test_progress_has_a_rate_and_the_time_left():
    assert progress_line(5_100, 41_100, 100, 20) == "5,100 of 41,100 rows, 5.0 a second, 2 h 0 min left"
    assert progress_line(10, None, 10, 40) == "10 rows, 0.25 a second"
    assert progress_line(10, 20, 0, 0) == "10 of 20 rows"


def test_a_run_killed_again_and_again_ends_with_the_same_bytes(run, tmp_path):
    run("label in.csv -s s.yaml -o whole.parquet")
    command = "label in.csv -s s.yaml -o out.parquet"
    moments = ["sayso.label.plan.LabelPlan cells 60", "sayso.label.summary.LabelSummary add 110"]
    for moment in [*moments, "sayso.storage _finish 1"]:
        killed = subprocess.run([sys.executable, "-c", KILLED, *moment.split(), *command.split()])
        assert killed.returncode == -signal.SIGKILL
        assert not (tmp_path / "out.parquet").exists()
    assert "0 distinct texts decided, and 150 resumed" in run(command)[1]
    assert (tmp_path / "out.parquet").read_bytes() == (tmp_path / "whole.parquet").read_bytes()
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("precision", ["int8", "fp32"])
def test_a_run_resumes_at_the_precision_that_it_began_at(run, tiny_folder, tmp_path, precision):
    model = sayso.load(tiny_folder, precision=precision)
    with pytest.raises(StopError):
        model.label("in.csv", SCHEMA, output="out.csv", progress=stop_after(20))
    with pytest.raises(sayso.SaysoError, match=f"at the precision {precision}"):
        sayso.load(tiny_folder, precision="w8a8").label("in.csv", SCHEMA, output="out.csv")
    assert "--restart" in run("label in.csv -s s.yaml -o out.csv --precision w8a8", status=2)[1]
    assert f"Resuming at {precision}" in run("label in.csv -s s.yaml -o out.csv")[1]
    assert not list(tmp_path.glob(".*"))


def test_a_pipe_is_answered_as_it_arrives(run):
    command = [sys.executable, "-m", "sayso", "label", "-", "-s", "s.yaml"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        for number, text in enumerate(texts(3)):
            print(json.dumps({"n": number, "text": text}), file=process.stdin, flush=True)
            row = json.loads(process.stdout.readline())
            assert list(row) == ["n", "text", *ADDED] and row["text"] == text and row["team"]
        process.stdin.close()
        assert process.wait() == 0


def test_standard_input_to_a_file_and_a_file_to_standard_output(run, tmp_path):
    lines = "".join(f'{{"id": "{i:05}", "text": "{text}"}}\n' for i, text in enumerate(texts(5)))
    run("label - -s s.yaml -o out.jsonl", stdin=lines.encode())
    assert run("label in.csv -s s.yaml --limit 5")[0] == (tmp_path / "out.jsonl").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("label in.csv -o out.csv", "There is no schema"),
        ("label in.csv -s s.yaml -o in.csv --overwrite", "is the input"),
        ("label in.csv -s s.yaml -o taken.csv", "--overwrite"),
        ("label in.csv -s s.yaml -o out.txt", "gives no format"),
        ("label in.csv -s s.yaml -o out.csv -c txet", "Did you mean 'text'"),
        ("label taken.csv -s s.yaml -o out.csv -c team", "--prefix"),
        ("label in.csv -s s.yaml -o out.csv --workers 2", "is for --ray"),
        ("label in.csv -s s.yaml -o out.csv -c text --workers 0 --ray", "--workers is 0"),
        ("label in.csv -s s.yaml -o out.csv -c text", "'./absent' is not a folder"),
        ("sample in.csv -s s.yaml -o out.csv -n 0", "1 or more"),
        ("sample in.csv -s s.yaml -o taken.csv", "--overwrite"),
        ("init --from in.csv", "--field"),
        ("init --from taken.csv -o taken.csv --overwrite", "is the input"),
        ("init support-triage --from in.csv", "not both"),
        ("init --field team", "--from"),
    ],
)
def test_faults_show_before_the_model_loads(run, tmp_path, monkeypatch, command, message):
    monkeypatch.setenv("SAYSO_MODEL", "./absent")
    (tmp_path / "taken.csv").write_text("team\nbilling\n")
    out, err = run(command, status=2)
    assert (out, err.count("\n")) == ("", 1)
    assert message in err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "s.yaml", "taken.csv"]
