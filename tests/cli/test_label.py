"""sayso label, sayso sample and sayso init --from."""

import itertools
import json
import re
import shutil
import signal
import subprocess
import sys
import zipfile

import openpyxl
import pytest

import sayso
from sayso.cli.progress import progress_line
from sayso.schema import read_schema, to_yaml
from sayso.tables import open_table, state_columns
from tests.label.labels import ADDED, StopError, read_back, stop_after, text_file, texts
from tests.learn.tickets import SCHEMA, tickets
from tests.tables.files import cells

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
    for _, text, team, urgent, anger, _key in book["Rows"].iter_rows(min_row=2):
        answers = gold[text.value]
        team.value, urgent.value = answers["team"], menus[1][not answers["urgent"]]
        anger.value = menus[2][menus[0].index(answers["team"])]
    book.save(tmp_path / "sample.xlsx")
    run(err.partition("then run: sayso ")[2] + " --max-error 0.2")

    _, err = run("label all.csv -m fitted -o out.csv --report out.html")
    rows = read_back(tmp_path / "out.csv")
    sure = sum(row["anger"] == "calm" and row["anger_abstained"] == "false" for row in rows)
    assert re.search(rf">calm\n.*\n.*>{sure}<", (tmp_path / "out.html").read_text())
    expected = [
        (answers["team"], json.dumps(answers["urgent"]), menus[2][menus[0].index(answers["team"])])
        for answers in gold.values()
    ]
    right = sum(
        (row["team"], row["urgent"], row["anger"]) == e for row, e in zip(rows, expected, strict=True)
    )
    assert right > 170
    assert "team_abstained" in rows[0] and "(abstained)" in err
    found = json.loads(run("eval out.csv -m fitted --json")[0])
    unsure = [sum(row[f"{name}_abstained"] == "true" for row in rows) for name in SCHEMA]
    assert found["seen"] + found["rows"] == 200 - min(unsure)
    assert [field["accuracy"] for field in found["fields"].values()] == [1] * 3

    run("init --from sample.xlsx -o draft.yaml")
    draft = read_schema(tmp_path / "draft.yaml")
    assert [len(question.options) for question in draft.values()] == [3, 2, 3] and list(draft) == list(SCHEMA)


def test_a_seed_repeats_a_sample(run, tmp_path):
    seed = run("sample in.csv -s s.yaml -n 20 -o a.csv")[1].partition("--seed ")[2].partition(".")[0]
    run(f"sample in.csv -s s.yaml -n 20 -o b.csv --seed {seed}")
    assert read_back(tmp_path / "a.csv") == read_back(tmp_path / "b.csv")
    _, err = run(f"sample in.csv -s s.yaml -n 500 -o c.csv --seed {seed} --prefix my_")
    assert "159 of 160 rows" in err and "--gold team=my_team" in err


def test_the_summary_counts_answers_and_failures(run, tmp_path):
    out, err = run("label in.csv -s s.yaml -o out.csv")
    teams = [row["team"] for row in read_back(tmp_path / "out.csv")]
    commonest = max(set(teams), key=teams.count)
    assert out == ""
    assert f"team {commonest} {teams.count(commonest)} " in " ".join(err.split())
    assert json.loads(run("eval out.csv -s s.yaml --json")[0])["fields"]["team"]["rows"] == 159
    for text in ("the column 'text'", "1 row had no text", "160 rows to out.csv", "150 distinct texts"):
        assert text in err


@pytest.fixture
def staff(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["id", "salary", "email", "grade", "message"])
    for number, text in enumerate(texts(9)):
        book.active.append([number, 91234, f"u{number}@example.com", f"band{number % 2}", text])
    book.active["E2"].comment = openpyxl.comments.Comment("whisper", "me")
    book.active["E4"] = "a private complaint"
    book.active.row_dimensions[4].hidden = True
    book.active.column_dimensions["B"].hidden = book.active.column_dimensions["D"].hidden = True
    book.create_sheet("Payroll").append(["whisper"])
    book["Payroll"].sheet_state = "hidden"
    book.save(tmp_path / "staff.xlsx")


@pytest.mark.parametrize("form", ["xlsx", "csv", "jsonl", "parquet"])
def test_a_sample_holds_only_what_a_labeller_needs(run, tmp_path, staff, form):
    _, err = run(f"sample staff.xlsx -s s.yaml -o a.{form}")
    header, *rows = cells(tmp_path / f"a.{form}")
    assert header == ("id", "message", *SCHEMA, "sayso_key") and len(rows) == 8 and "private" not in str(rows)
    for text in ("the column 'message'", "'salary', 'email', 'grade'", "1 hidden row", "--column message"):
        assert text in err
    if form == "xlsx":
        with zipfile.ZipFile(tmp_path / "a.xlsx") as book:
            assert not re.search(
                rb"91234|whisper|private|@example", b"".join(map(book.read, book.namelist()))
            )
    run(f"sample staff.xlsx -s s.yaml -o b.{form} --keep grade")
    assert open_table(tmp_path / f"b.{form}").columns == ("id", "grade", "message", *SCHEMA, "sayso_key")
    assert not open_table(tmp_path / f"b.{form}").hidden


def test_what_is_hidden_stays_so_or_is_named(run, tmp_path, staff):
    assert "hides" not in run("label staff.xlsx -s s.yaml -o out.xlsx")[1]
    assert open_table(tmp_path / "out.xlsx").hidden == {1, 3}
    for output in ("out.csv", "-"):
        err = run(f"label staff.xlsx -s s.yaml -o {output}")[1]
        assert "hides: the column 'salary', the column 'grade', 1 row" in err
    assert "band" not in "".join(run("init --from staff.xlsx", status=2))
    assert "band0" in run("init --from staff.xlsx --field grade")[0]


def test_every_command_takes_the_review_and_says_so(run, tmp_path):
    rows = [
        f"The big red garden parasol,{word},{i % 2}" for i, word in enumerate(["Bad", "Good", "Meh", "Top"])
    ]
    (tmp_path / "r.csv").write_text("\n".join(["product,review,spam", *rows]))
    for command in ("label r.csv -s s.yaml", "sample r.csv -s s.yaml -o s.csv", "init --from r.csv"):
        assert "from the column 'review'" in run(command)[1]


def test_nothing_is_more_open_than_its_input(run, tiny_model, tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("in/a.csv", "in/b.csv"):
        (tmp_path / name).write_text("text,spam\nlate again,yes\nbuy it now,no\n")
    for name in ("in.csv", "in/b.csv"):
        (tmp_path / name).chmod(0o600)
    modes = {}

    def look(*_):
        modes.update({path.name: path.stat().st_mode & 0o077 for path in tmp_path.glob(".*-resume*")})

    tiny_model.label("in.csv", SCHEMA, output="a.csv", limit=2, progress=look)
    assert modes == {".a.csv.sayso-resume": 0, ".a.csv.sayso-resume-wal": 0}
    run("sample in.csv -s s.yaml -o b.xlsx")
    run("init --from in/b.csv -o c.yaml")
    run("label in -s s.yaml -o d.csv")
    run("sample in -s s.yaml -o e.csv")
    run("label in -s s.yaml -o out")
    for name in ("a.csv", "b.xlsx", "c.yaml", "d.csv", "e.csv", "out/b.csv"):
        assert not (tmp_path / name).stat().st_mode & 0o077, name


def test_an_output_replaces_nothing_that_it_is_made_from(run, tiny_model, tiny_folder, tmp_path):
    run("init -o q.json")
    tiny_model.fit(tickets(60), SCHEMA).save("fitted")
    shutil.copytree(tiny_folder, "base")
    for name, target in {"soft.json": "q.json", "fit.json": "fitted/fit.json", "link": "in"}.items():
        (tmp_path / name).symlink_to(target)
    (tmp_path / "hard.json").hardlink_to("q.json")
    (tmp_path / "in/in").mkdir(parents=True)
    for name in ("in/q.json", "in/in/q.json"):
        (tmp_path / name).write_text('[{"text": "late"}]')
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.json")}
    refused = {
        "the schema": ["in.csv -s q.json -o q.json", "in.csv -s soft.json -o in/../q.json"],
        "is the schema": ["in.csv -s q.json -o soft.json", "in.csv -s q.json -o hard.json"],
        "part of a model": ["in.csv -m fitted -o fitted/fit.json", "in.csv -m fitted -o fit.json"],
        "of a model": ["in.csv -s q.json -m base -o base/tokenizer.json"],
        "within the input": ["in -s s.yaml -o in/new.csv", "in -s s.yaml -o link/in/q.json"],
    }
    for message, cases in refused.items():
        for command, case in itertools.product(["label", "sample"], cases):
            assert message in run(f"{command} {case} --overwrite", status=2)[1]
    assert "is the schema" in run("label in/in -s q.json -o . --overwrite", status=2)[1]
    assert "within the input" in run("label in -s s.yaml -o . --overwrite", status=2)[1]
    assert "part of a model" in run("init -o fitted/fit.json --overwrite", status=2)[1]
    with pytest.raises(sayso.SaysoError, match="is the schema"):
        tiny_model.label(["late"], "q.json", output="q.json", overwrite=True)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*.json")}


def test_formulas_stay_text_and_read_back(run, tmp_path):
    rows = ["=1+1 is late", "@SUM(1) twice", "-5 refund", "+44 call me"]
    (tmp_path / "f.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in rows))
    schema = {"vote": sayso.Choice("Vote?", ["=same", "@all"])}
    (tmp_path / "v.yaml").write_text(to_yaml(read_schema(schema)))
    run("label f.jsonl -s v.yaml -o out.csv")
    run("sample f.jsonl -s v.yaml -o sample.csv")
    written = read_back(tmp_path / "out.csv")
    assert [row["text"] for row in written] == [f"'{text}" for text in rows]
    assert {row["vote"] for row in written} <= {"'=same", "'@all"}
    assert sorted(row["text"] for row in read_back(tmp_path / "sample.csv")) == sorted(f"'{t}" for t in rows)
    assert [json.loads(line)["text"] for line in run("label f.jsonl -s v.yaml")[0].splitlines()] == rows
    table = open_table(tmp_path / "out.csv")
    assert list(map(state_columns(table, ["text"]).state, table.rows())) == rows
    field = json.loads(run("eval out.csv -s v.yaml --json")[0])["fields"]["vote"]
    assert (field["rows"], field["accuracy"]) == (4, 1)


def test_an_excel_csv_stays_one(run, tmp_path):
    (tmp_path / "x.csv").write_bytes("id;text\r\n1;un café, late\r\n2;charged twice\r\n".encode("utf-8-sig"))
    for command in ("sample", "label"):
        run(f"{command} x.csv -s s.yaml -o out.csv --overwrite")
        assert (tmp_path / "out.csv").read_bytes().startswith("id;text;team;".encode("utf-8-sig"))
    fields = json.loads(run("eval out.csv -s s.yaml --json")[0])["fields"]
    assert [(field["rows"], field["accuracy"]) for field in fields.values()] == [(2, 1)] * 3


def test_sigterm_stops_a_run_and_saves_its_work(run, tmp_path):
    command = "label in.csv -s s.yaml -o out.csv"
    script = [
        sys.executable,
        "-c",
        KILLED.replace("SIGKILL", "SIGTERM"),
        "sayso.label.plan.LabelPlan",
        "cells",
    ]
    ended = subprocess.run([*script, "60", *command.split()], stderr=subprocess.PIPE, text=True)
    assert ended.returncode == 143 and ended.stderr.endswith("Stopped. Run the same command to resume.\n")
    assert [path.name for path in tmp_path.glob(".*")] == [".out.csv.sayso-resume"]
    assert int(re.search(r"(\d+) resumed", run(command)[1])[1]) >= 40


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
        ("label in.csv -s s.yaml -o out.csv -c text --report out.csv", "would both be"),
        ("label in.csv -s s.yaml -o out.csv -c text --report s.yaml --overwrite", "is the input"),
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
