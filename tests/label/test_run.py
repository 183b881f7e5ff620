import json

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sayso
from sayso.label.decide import BatchDecider
from sayso.tables import ReadOptions, open_table
from tests.label.labels import ADDED, decided, read_back, text_file, texts
from tests.learn.tickets import SCHEMA, tickets
from tests.tables.files import cells, copied, saved, workbook

FORMS = ["csv", "tsv", "jsonl", "json", "parquet", "xlsx"]


def test_every_row_gets_what_decide_gives(tiny_model, tmp_path):
    rows = texts(60) + texts(20)
    summary = tiny_model.label(text_file(tmp_path / "in.csv", rows), SCHEMA, output=tmp_path / "out.jsonl")
    header, *written = cells(tmp_path / "out.jsonl")
    assert header == ("id", "text", *ADDED)
    assert [row[:2] for row in written] == [(f"{i:05}", text) for i, text in enumerate(rows)]
    for row in written:
        assert list(row[2:]) == pytest.approx(decided(tiny_model, row[1]), abs=1e-4)
    teams = [row[2] for row in written]
    assert summary.answers["team"] == {team: teams.count(team) for team in teams}
    assert (summary.rows, summary.decided, summary.resumed, summary.abstained) == (80, 60, 0, {})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "out.jsonl"]


@pytest.mark.parametrize("output", [None, "out.csv"])
def test_a_callbacks_error_is_no_failure_to_write(tiny_model, tmp_path, output):
    def progress(done, total):
        raise ConnectionResetError("the dashboard has gone")

    source = text_file(tmp_path / "in.csv", texts(2))
    with pytest.raises(ConnectionResetError, match="dashboard"):
        tiny_model.label(source, SCHEMA, output=output and tmp_path / output, progress=progress)
    assert not (tmp_path / "out.csv").exists()


def test_a_repeated_state_runs_once_however_far_apart(tiny_model, monkeypatch):
    seen, call = [], BatchDecider.__call__
    monkeypatch.setattr(
        BatchDecider, "__call__", lambda self, states: seen.extend(states) or call(self, states)
    )
    rows = ["one", *["two"] * 3000, " one\r\n", "three"]
    answers = tiny_model.label(pa.table({"text": rows}), SCHEMA)["team_probability"].to_pylist()
    assert seen == ["one", "two", "three"]
    assert answers[0] == answers[-2] != answers[1]


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def test_a_table_in_memory_comes_back_in_kind(tiny_model, make):
    frame = make({"n": [7, 8, 9], "text": ["The parcel is late.", None, "You charged me twice."]})
    labelled = tiny_model.label(frame, SCHEMA)
    assert type(labelled) is type(frame)
    header, first, blank, _ = cells(labelled)
    assert header == ("n", "text", *ADDED) and len(cells(frame)[0]) == 2
    assert list(first[2:]) == pytest.approx(decided(tiny_model, "The parcel is late."), abs=1e-4)
    assert blank == (8, *[None] * 7, "The text is empty.")
    assert len(tiny_model.label(frame, SCHEMA, column="text", limit=2)) == 2
    assert len(tiny_model.label(frame[:0], SCHEMA, column="text")) == 0


def test_a_pandas_index_is_kept_and_a_path_gives_arrow(tiny_model, tmp_path):
    frame = pd.DataFrame({"text": texts(3)}, index=["c", "a", "a"])
    labelled = tiny_model.label(frame, SCHEMA)
    assert list(labelled.index) == ["c", "a", "a"]
    arrow = tiny_model.label(text_file(tmp_path / "in.csv", texts(3)), SCHEMA)
    assert arrow["team_probability"].to_pylist() == list(labelled["team_probability"])
    assert arrow["id"].to_pylist() == ["00000", "00001", "00002"]


def test_a_column_or_a_list_is_a_table(tiny_model):
    rows = texts(3)
    expected = tiny_model.label(pa.table({"text": rows}), SCHEMA)
    labelled = tiny_model.label(pd.Series(rows, index=[9, 4, 4], name="message"), SCHEMA)
    assert list(labelled.index) == [9, 4, 4] and list(labelled) == ["message", *ADDED]
    assert list(labelled["team_probability"]) == expected["team_probability"].to_pylist()
    assert tiny_model.label(pl.Series("text", rows), SCHEMA).rows() == pl.DataFrame(expected).rows()
    for source in (rows, tuple(rows), iter(rows), [{"text": text} for text in rows], {"text": rows}):
        assert tiny_model.label(source, SCHEMA) == expected


def test_several_columns_make_one_state(tiny_model):
    frame = pa.table({"Subject": ["Late"], "body": ["Where is it?"], "n": [1]})
    row = cells(tiny_model.label(frame, SCHEMA, column=["subject", "body"]))[1]
    expected = decided(tiny_model, {"subject": "Late", "body": "Where is it?"})
    assert list(row[3:]) == pytest.approx(expected, abs=1e-4)


def test_a_bad_state_fails_alone(tiny_model, tmp_path):
    source = text_file(tmp_path / "in.csv", ["late", "  ", "7 " * 110_000, "twice", "7 " * 110_000])
    summary = tiny_model.label(source, SCHEMA, column="text", output=tmp_path / "out.csv")
    rows = read_back(tmp_path / "out.csv")
    assert [bool(row["team"]) for row in rows] == [True, False, False, True, False]
    assert [bool(row["sayso_error"]) for row in rows] == [False, True, True, False, True]
    assert (summary.empty, summary.failed, sum(summary.answers["team"].values())) == (1, 2, 2)
    assert summary.first_failure.startswith("in.csv, line 4: The state has")

    summary = tiny_model.label(source, SCHEMA, column="text", output=tmp_path / "cut.csv", truncate=True)
    cut = [row["tokens_cut"] for row in read_back(tmp_path / "cut.csv")]
    assert cut[:2] == ["0", ""] and int(cut[2]) > 1000
    assert (summary.failed, summary.cut) == (0, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [("7 " * 110_000, "line 2: The state has"), (" ", "has text in")],
    ids=["long", "empty"],
)
def test_a_run_with_no_answer_fails_and_replaces_nothing(tiny_model, tmp_path, text, message):
    source, output = text_file(tmp_path / "in.csv", [text, ""]), saved(tmp_path, "earlier", "out.csv")
    for keywords in ({}, {"output": output, "overwrite": True}):
        with pytest.raises(sayso.SaysoError, match=message):
            tiny_model.label(source, SCHEMA, column="text", **keywords)
    assert output.read_text() == "earlier" and sorted(tmp_path.iterdir()) == [source, output]


def test_a_fault_of_the_schema_stops_the_run(tiny_model, tmp_path):
    source = text_file(tmp_path / "in.csv", texts(2))
    with pytest.raises(sayso.ContextError, match="schema's prompt"):
        tiny_model.label(source, {"a": sayso.YesNo("word " * 5000)}, output=tmp_path / "out.csv")
    assert list(tmp_path.iterdir()) == [source]


def test_a_clash_points_to_prefix(tiny_model):
    frame = pa.table({"text": texts(1), "Team": ["mine"]})
    with pytest.raises(sayso.SaysoError, match=r"'Team'.*prefix="):
        tiny_model.label(frame, SCHEMA)
    names = tiny_model.label(frame, SCHEMA, prefix="m_").column_names
    assert names == ["text", "Team", *(f"m_{name}" for name in ADDED)]


@pytest.mark.parametrize(
    "keywords", [{"column": 1}, {"limit": "3"}, {"prefix": None}, {"output": 5}, {"options": {"sheet": "a"}}]
)
def test_a_wrong_argument_is_our_error(tiny_model, keywords):
    with pytest.raises(sayso.SaysoError):
        tiny_model.label(pa.table({"text": ["a"]}), SCHEMA, **keywords)


def test_only_fitted_fields_can_abstain(tiny_model):
    rows = [{"state": row["state"], "gold": {"anger": row["gold"]["anger"]}} for row in tickets(40)]
    with pytest.warns(UserWarning):
        fitted = tiny_model.fit(rows, SCHEMA, max_error=0.05)
    frame = pa.table({"text": texts(3)})
    labelled = fitted.label(frame)
    assert labelled.column_names == ["text", *ADDED[:-1], "anger_abstained", "sayso_error"]
    assert labelled["anger_abstained"].to_pylist() == [fitted.decide(t)["anger"].abstained for t in texts(3)]
    assert fitted.label(frame, calibrated=False).column_names == ["text", *ADDED]


@pytest.mark.parametrize("form", FORMS)
def test_the_output_reads_back_as_labels(tiny_model, tmp_path, form):
    schema = {
        "stars": sayso.Score("Stars?", ["1", "2", "3"]),
        "refund": sayso.YesNo("Refund?"),
        "code": sayso.Choice("Code?", ["007", "7", "=1+1"]),
        "count": sayso.Choice("Count?", [10, 1]),
        "share": sayso.Choice("Share?", [0.1, 1]),
        "mixed": sayso.Choice("Mixed?", [None, 2, "other"]),
    }
    output = tmp_path / f"out.{form}"
    tiny_model.label(text_file(tmp_path / "in.csv", texts(12)), schema, output=output)
    fields = tiny_model.evaluate(output, schema, column="text").fields
    assert {name: (f.rows, f.accuracy) for name, f in fields.items()} == dict.fromkeys(schema, (12, 1))


def test_options_that_are_spelled_alike_stay_apart(tiny_model):
    schema = {"a": sayso.Choice("Which?", [True, "true"])}
    found = tiny_model.label(pa.table({"text": texts(5)}), schema)["a"].to_pylist()
    assert found == [json.dumps(tiny_model.decide(text, schema)["a"].value) for text in texts(5)]


@pytest.mark.filterwarnings("ignore")
def test_files_as_people_save_them_give_identical_labels(tiny_model, tmp_path):
    rows = texts(50)
    lines = ["id;text", *(f"{i};{text}" for i, text in enumerate(rows))]
    clean = text_file(tmp_path / "clean.csv", rows)
    book = workbook(tmp_path, {"Other": [["a"], ["b"]], "May": [["id", "text"], *map(list, enumerate(rows))]})
    copies = [
        (saved(tmp_path, "\r\n".join(lines).encode("utf-8-sig"), "a.csv"), None),
        (saved(tmp_path, "\n".join(lines).encode("utf-16"), "b.csv"), None),
        (saved(tmp_path, "\n\n".join(lines).encode("cp1252"), "c.csv"), None),
        (saved(tmp_path, "\n".join(["Tickets in May", "", "ID; TEXT ", *lines[1:]]), "d.csv"), None),
        (saved(tmp_path, "\n".join(lines[1:]), "e.csv"), ReadOptions(header=False)),
        (book, ReadOptions(sheet="May")),
        *((copied(clean, tmp_path / f"copy.{form}"), None) for form in FORMS),
    ]
    expected = tiny_model.label(clean, SCHEMA).select(ADDED)
    for path, options in copies:
        assert tiny_model.label(path, SCHEMA, options=options).select(ADDED) == expected, path.name


def test_the_readers_notes_are_warnings(tiny_model, tmp_path):
    with pytest.warns(UserWarning, match="1252"):
        tiny_model.label(saved(tmp_path, "text\nun café noir\n".encode("cp1252")), SCHEMA)


def test_a_folder_gives_one_file_or_a_folder(tiny_model, tmp_path):
    rows, folder = texts(9), tmp_path / "in"
    for name, part in {"b/1.parquet": rows[4:], "a.parquet": rows[:4], "b/0.parquet": []}.items():
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        pq.write_table(pa.table({"text": pa.array(part, pa.string())}), folder / name)
    (folder / "_SUCCESS").touch()
    tiny_model.label(folder, SCHEMA, output=tmp_path / "one.parquet")
    whole = cells(tmp_path / "one.parquet")[1:]
    assert [row[0] for row in whole] == rows

    tiny_model.label(folder, SCHEMA, output=tmp_path / "out")
    parts = [cells(path)[1:] for path in sorted((tmp_path / "out").rglob("*.parquet"))]
    assert parts == [whole[:4], [], whole[4:]]
    (tmp_path / "out" / "mine.txt").touch()
    with pytest.raises(sayso.SaysoError, match="overwrite=True"):
        tiny_model.label(folder, SCHEMA, output=tmp_path / "out")
    tiny_model.label(folder, SCHEMA, output=tmp_path / "out", overwrite=True, prefix="x_")
    assert "x_team" in open_table(tmp_path / "out" / "a.parquet").columns
    assert (tmp_path / "out" / "mine.txt").exists()
    assert len(tiny_model.label(folder, SCHEMA, limit=6)) == 6

    with pytest.raises(sayso.SaysoError, match="within the input"):
        tiny_model.label(folder, SCHEMA, output=folder / "out.csv")
    saved(folder, "other\nsome words\n", "c.csv")
    with pytest.raises(sayso.SaysoError, match=r"c\.csv has the columns"):
        tiny_model.label(folder, SCHEMA)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "one.parquet", "out"]
