"""sayso extract, and label, sample and eval with a schema that is extracted."""

import csv
import json
from pathlib import Path

import pyarrow as pa
import pytest

import sayso
from sayso.label.labeller import Labeller
from tests.extract.orders import SCHEMA, STATE, VALUES, WISHES
from tests.extract.reciting import BOOLEAN, obj, reciting, text
from tests.learn.tickets import TEAMS, tickets


@pytest.fixture
def model(tiny_folder):
    return reciting(tiny_folder, WISHES)


@pytest.fixture
def run(run, model, monkeypatch):
    monkeypatch.setattr(sayso, "load", lambda *_, **__: model)
    Path("s.json").write_text(json.dumps(SCHEMA))
    return lambda *arguments, status=0: run(*arguments, "--schema", "s.json", status=status)


def test_extract_prints_the_object_and_says_what_a_rule_changed(run):
    out, err = run("extract", STATE)
    assert json.loads(out) == VALUES
    assert "A rule changed order.paid to true" in err
    assert json.loads(run("extract", STATE, "--json")[0])["answers"]["name"]["spans"] == [[5, 8]]
    out, err = run("extract", "Ann", status=3)
    assert (json.loads(out)["name"], "Incomplete: order.total has no value" in err) == ("Ann", True)


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("e.csv", 'text,name,order.total\n"Zed paid $1,200.50",Zed,1200.5\n'),
        ("e.jsonl", '{"state": "Zed paid $1,200.50", "gold": {"name": "Zed", "order": {"total": 1200.5}}}'),
    ],
)
def test_extract_shows_the_model_a_file_of_examples(run, model, name, rows):
    read, prefer = [], model.runtime.prefer
    model.runtime.prefer = lambda tokens: read.append(model.vocabulary.decode(tokens)) or prefer(tokens)
    Path(name).write_text(rows)
    assert json.loads(run("extract", STATE, "--examples", name)[0]) == VALUES
    assert any('"Zed"}' in prompt and '"$1,200.50"}' in prompt for prompt in read)
    assert "not for a folder" in run("extract", "--file", ".", "--examples", name, status=2)[1]


def test_label_writes_a_column_for_each_path_and_eval_reads_them_back(run):
    Path("in.csv").write_text(f"message\n{STATE}\nAnn 12.5\n")
    run("label", "in.csv", "-o", "out.csv")
    first, _ = csv.DictReader(Path("out.csv").read_text(encoding="utf-8-sig").splitlines())
    first |= {
        name: str(round(float(cell), 2)) for name, cell in first.items() if name.endswith("_probability")
    }
    assert first == {
        "message": STATE,
        "name": "Ann",
        "name_probability": "1.0",
        "name_start": "5",
        "name_end": "8",
        "phone": "",
        "phone_probability": "0.8",
        "phone_presence": "0.2",
        "phone_start": "",
        "phone_end": "",
        "order.total": "12.5",
        "order.total_probability": "1.0",
        "order.total_start": "18",
        "order.total_end": "22",
        "order.paid": "true",
        "order.paid_probability": "0.4",
        "order.paid_overruled": "true",
        "order.refund": "true",
        "order.refund_probability": "0.9",
        "order.refund_overruled": "false",
        "tags": '["late"]',
        "tags_probabilities": '{"late": 0.8, "gift": 0.1}',
        "sayso_incomplete": "",
        "sayso_error": "",
    }
    fields = json.loads(run("eval", "out.csv", "-c", "message", "--json")[0])["fields"]
    assert {name: f["accuracy"] for name, f in fields.items()} == dict.fromkeys(
        ["name", "order.total", "order.paid", "order.refund", "tags"], 1
    )
    run("sample", "in.csv", "-o", "todo.csv")
    assert "message,name,phone,order.total,order.paid,order.refund,tags" in Path("todo.csv").read_text()


def test_a_row_says_which_field_has_failed(tiny_folder):
    model = reciting(tiny_folder, {'"a":': '"qzqzqzqzqzqz"'})
    table = pa.table({"text": ["qzqzqzqzqzqz", "qz"]})
    rows = model.label(table, obj(a=text(**{"x-verbatim": True})), max_tokens=8).to_pylist()
    assert [row["a"] for row in rows] == [None, "qz"]
    assert (rows[0]["sayso_incomplete"][:22], rows[1]["sayso_incomplete"]) == ("a: it was not finished", None)


def test_a_run_resumes_only_with_the_same_budget(model, tmp_path):
    def stop(done, _):
        if done:
            raise KeyboardInterrupt

    table, output = pa.table({"text": [f"Ann {n} " + "q" * 900 for n in range(4)]}), tmp_path / "out.jsonl"
    with pytest.raises(KeyboardInterrupt):
        model.label(table, SCHEMA, output=output, progress=stop)
    with pytest.raises(sayso.SaysoError, match="settings"):
        model.label(table, SCHEMA, output=output, max_tokens=99)
    summary = model.label(table, SCHEMA, output=output)
    assert (summary.resumed > 0, summary.answers["order.paid"]) == (True, {True: 4})


def test_a_unions_variants_share_columns(tiny_folder):
    model = reciting(tiny_folder, {'"u":': '"b"', '"b", "n":': '"x"'})
    variants = [obj(t={"const": "a"}, n={"type": "integer"}, only=BOOLEAN), obj(t={"const": "b"}, n=text())]
    (row,) = model.label(pa.table({"text": ["a x"]}), obj(u={"oneOf": variants})).to_pylist()
    assert [row[name] for name in ("u_variant", "u.t", "u.n", "u.only")] == ["b", "b", "x", None]


def test_settings_of_decide_are_refused(model):
    with pytest.raises(sayso.SchemaError, match="temperature is only for"):
        model.label(pa.table({"text": ["a"]}), SCHEMA, temperature=2)


def test_eval_matches_open_fields_exactly_and_counts_what_was_missed(run):
    golds = [
        VALUES | {"phone": None},
        {"name": "<i>ann", "phone": "555", "order": {"total": 12, "paid": False}, "tags": ["gift", "late"]},
    ]
    Path("t.jsonl").write_text("".join(json.dumps({"state": STATE, "gold": gold}) + "\n" for gold in golds))
    fields = json.loads(run("eval", "t.jsonl", "--json", "--report", "r.html")[0])["fields"]
    assert [f["accuracy"] for f in fields.values()] == [0.5, 0.5, 0.5, 0.5, 1, 0.5]
    assert [fields["phone"][key] for key in ("absent", "invented", "missed")] == [1, 0, 1]
    assert "log_loss" in fields["order.paid"]
    assert "&lt;i&gt;ann" in Path("r.html").read_text()
    assert 'line 2: said "Ann", labelled "<i>ann"' in run("eval", "t.jsonl")[0]


def test_eval_counts_what_was_invented(tiny_folder):
    rows = [{"state": "a", "gold": {"o": None}}, {"state": "q", "gold": {"o": {"x": "q"}}}]
    model = reciting(tiny_folder, {'"o":': '{"x": "q"}'})
    found = model.evaluate(rows, obj(["o"], o=obj(x=text())))
    assert (found["o"].invented, found["o"].accuracy, found["o.x"].rows, found["o.x"].accuracy) == (
        1,
        0.5,
        1,
        1,
    )


@pytest.mark.parametrize(
    ("gold", "message"),
    [
        ({"order": {"total": "12 euros"}}, "Row 1: the label '12 euros' for 'order.total' breaks its 'type'"),
        ({"tags": "late, gfit"}, "'tags' is not an option"),
        ({"nmae": "Ann"}, "Did you mean 'name'"),
    ],
)
def test_a_label_that_cannot_be_right_is_an_error(model, gold, message):
    with pytest.raises(sayso.SaysoError, match=message):
        model.evaluate([{"state": "a", "gold": gold}], SCHEMA)


def test_a_nested_schema_is_fitted_with_the_presence_of_its_fields(tiny_model):
    def rows(count, seed):
        for row in tickets(count, seed):
            yield {
                "state": row["state"] + " ~",
                "gold": {
                    "to": {"team": row["gold"]["team"]},
                    "alarm": "~" if row["gold"]["urgent"] else None,
                },
            }

    schema = obj(["alarm"], to=obj(team={"enum": list(TEAMS)}), alarm=text(pattern="^~$"))
    fitted = tiny_model.fit(list(rows(100, 0)), schema)
    raw, found = (each.evaluate(list(rows(20, 1)), schema) for each in (tiny_model, fitted))
    assert found["to.team"].calibrated
    for name in ("to.team", "alarm"):
        assert raw[name].accuracy < 0.9 <= found[name].accuracy


def test_the_fit_command_and_a_labeller_take_a_nested_schema(run, tiny_folder, tiny_model, monkeypatch):
    schema = obj(to=obj(team={"enum": list(TEAMS)}), alarm=text(pattern="^!$", **{"x-verbatim": False}))
    Path("s.json").write_text(json.dumps(schema))
    rows = [row | {"gold": {"to": {"team": row["gold"]["team"]}}} for row in tickets(40)]
    Path("t.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    monkeypatch.setattr(sayso, "load", lambda *_, **__: tiny_model)
    run("fit", "t.jsonl", "-o", "fitted")
    labelled = Labeller("fitted", schema=schema, column="text")(pa.table({"text": [rows[0]["state"]]}))
    assert labelled["to.team"].to_pylist() == [rows[0]["gold"]["to"]["team"]]
    assert labelled["alarm"].to_pylist() == ["!"]
