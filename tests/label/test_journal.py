import hashlib
import json
import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import sayso
from sayso.label.batches import state_key
from sayso.label.format_1 import upgrade_row
from sayso.label.journal import open_journal
from sayso.label.plan import LabelPlan
from sayso.label.resume_file import resume_path
from sayso.schema import read_schema, to_yaml
from sayso.tables import TableError, cell_text
from tests.label.labels import StopError, read_back, stop_after, text_file, texts
from tests.learn.tickets import SCHEMA, tickets
from tests.tiny import tiny_checkpoint

SAMPLE = Path(__file__).parent / "samples" / "format-1.sayso-resume"


def saved_rows(output):
    with closing(sqlite3.connect(resume_path(output))) as database:
        return dict(database.execute("SELECT state, cells FROM answers"))


@pytest.fixture
def unfinished(tiny_model, tmp_path):
    source, output = text_file(tmp_path / "in.csv", texts(50)), tmp_path / "out.csv"
    with pytest.raises(StopError):
        tiny_model.label(source, SCHEMA, output=output, progress=stop_after(20))
    assert sorted(tmp_path.iterdir()) == [resume_path(output), source]
    return source, output


@pytest.mark.parametrize("form", ["csv", "json", "parquet", "xlsx"])
def test_a_resumed_run_gives_the_same_bytes(tiny_model, tmp_path, form):
    source = text_file(tmp_path / "in.csv", random.Random(0).choices([*texts(90), ""], k=150))
    whole = tiny_model.label(source, SCHEMA, output=tmp_path / f"whole.{form}")
    output = tmp_path / f"out.{form}"
    for rows in (20, 70):
        with pytest.raises(StopError):
            tiny_model.label(source, SCHEMA, output=output, progress=stop_after(rows))
    calls = []
    summary = tiny_model.label(source, SCHEMA, output=output, progress=lambda *call: calls.append(call))
    assert output.read_bytes() == (tmp_path / f"whole.{form}").read_bytes()
    assert summary.resumed >= 40 and summary.resumed + summary.decided == whole.decided
    assert summary.answers == whole.answers
    assert calls[0][0] >= 70 and calls[-1] == (150, 150)
    assert not list(tmp_path.glob(".*"))


def test_every_change_is_noticed_and_nothing_is_lost(tiny_model, tiny_folder, unfinished, tmp_path):
    source, output = unfinished
    template = shutil.copytree(tiny_folder, tmp_path / "template")
    config = template / "tokenizer_config.json"
    config.write_text(config.read_text().replace("<|im_start|>assistant", "<|im_start|>user"))
    same = {"model": tiny_model, "source": source, "schema": SCHEMA}
    changes = [
        ("schema", {"schema": SCHEMA | {"urgent": sayso.YesNo("Can it wait?")}}),
        ("settings", {"temperature": 2}),
        ("settings", {"isolate": False}),
        ("model", {"model": sayso.load(tiny_checkpoint(tmp_path / "m", seed=1), precision="fp32")}),
        ("model", {"model": tiny_model.fit(tickets(60), SCHEMA)}),
        ("precision", {"model": sayso.load(tiny_folder, precision="int8")}),
        ("prompt", {"model": sayso.load(template, precision="fp32")}),
    ]
    for part, change in changes:
        keywords = same | change
        with pytest.raises(sayso.SaysoError, match=f"The {part} changed.*restart=True"):
            keywords.pop("model").label(output=output, overwrite=True, **keywords)
    assert tiny_model.label(source, SCHEMA, output=output, temperature=1).resumed >= 20


def test_restart_discards_only_answers_that_do_not_match(tiny_model, unfinished):
    source, output = unfinished
    keywords = {"output": output, "temperature": 2, "restart": True}
    with pytest.raises(StopError):
        tiny_model.label(source, SCHEMA, **keywords, progress=stop_after(1))
    assert tiny_model.label(source, SCHEMA, **keywords).resumed > 0
    tiny_model.label(source, SCHEMA, output=output.with_name("whole.csv"), temperature=2)
    assert output.read_bytes() == output.with_name("whole.csv").read_bytes()


def test_answers_are_kept_when_rows_are_edited_added_removed_or_moved(tiny_model, unfinished):
    source, output = unfinished
    saved = len(saved_rows(output))
    rows = ["a new row", *reversed(texts(50)[2:]), texts(50)[1] + " edited", texts(50)[3]]
    summary = tiny_model.label(text_file(source, rows), SCHEMA, output=output)
    assert (summary.resumed, summary.decided) == (saved - 2, 50 - (saved - 2))
    for row, text in zip(read_back(output), rows, strict=True):
        expected = tiny_model.decide(text, SCHEMA)["team"].probability
        assert (row["text"], float(row["team_probability"])) == (text, pytest.approx(expected, abs=1e-4))
    assert not resume_path(output).exists()


def test_trying_a_few_rows_discards_no_answers(tiny_model, unfinished):
    source, output = unfinished
    assert tiny_model.label(source, SCHEMA, output=output, limit=3).resumed == 3
    assert tiny_model.label(source, SCHEMA, output=output, overwrite=True).resumed >= 20
    assert not resume_path(output).exists()


def test_a_later_format_is_refused(tiny_model, unfinished):
    source, output = unfinished
    with closing(sqlite3.connect(resume_path(output))) as database:
        database.execute("PRAGMA user_version = 3")
    with pytest.raises(TableError, match=r"format 3.*Upgrade.*restart=True"):
        tiny_model.label(source, SCHEMA, output=output)
    assert tiny_model.label(source, SCHEMA, output=output, restart=True).rows == 50


@pytest.mark.parametrize("damage", ["answer", "garbage"])
def test_damaged_rows_are_decided_again(tiny_model, unfinished, damage):
    source, output = unfinished
    saved, data = len(saved_rows(output)), bytearray(resume_path(output).read_bytes())
    data[data.rindex(b'["') + 3] ^= 16
    resume_path(output).write_bytes(data if damage == "answer" else b"not a database" * 100)
    assert tiny_model.label(source, SCHEMA, output=output).resumed == (saved - 1 if damage == "answer" else 0)
    tiny_model.label(source, SCHEMA, output=output.with_name("whole.csv"))
    for row, whole in zip(read_back(output), read_back(output.with_name("whole.csv")), strict=True):
        assert row["team"] == whole["team"]
        assert float(row["team_probability"]) == pytest.approx(float(whole["team_probability"]), abs=1e-4)


STAMP = {"runtime": "native", "precision": "w8a8"}
ANSWERS = {state_key(i): ["billing", i / 1000, None] for i in range(200)}


@pytest.mark.parametrize("killed", [False, True])
def test_damage_anywhere_costs_only_the_rows_that_it_touches(tmp_path, killed):
    output, rng = tmp_path / "out.csv", random.Random(0)
    path = resume_path(output)
    target = path.with_name(f"{path.name}-wal") if killed else path
    with open_journal(output) as journal:
        journal.begin(STAMP, lambda cells: cells)
        for start in range(0, 200, 50):
            journal.save(list(ANSWERS.items())[start : start + 50])
        files = {file: file.read_bytes() for file in (path, target)}
    files = files if killed else {path: path.read_bytes()}
    whole = files[target]

    def flipped(place):
        return whole[:place] + bytes([whole[place] ^ 1 << rng.randrange(8)]) + whole[place + 1 :]

    places = [*range(0, 112, 3), *rng.sample(range(3700, 4096), 6), *rng.sample(range(len(whole)), 20)]
    cases = [(flipped(place), 198) for place in places]
    cases += [(whole[:at] + bytes(4096) + whole[at + 4096 :], 100) for at in range(0, len(whole), 4096)[:7]]
    cases += [(whole[:-5000], 50), (whole[:50], 0), (b"", 0)]
    for data, fewest in cases:
        for file, content in (files | {target: data}).items():
            file.write_bytes(content)
        later = not killed and data[68:72] == b"SaYr" and int.from_bytes(data[60:64], signed=True) > 2
        with open_journal(output, restart=later) as journal:
            journal.begin(STAMP, lambda cells: cells)
            kept = {key: journal.get(key) for key in ANSWERS if journal.has(key)}
            assert len(kept) >= fewest and kept == {key: ANSWERS[key] for key in kept}
            journal.save(ANSWERS.items())
            assert {key: journal.get(key) for key in ANSWERS} == ANSWERS


def test_a_second_run_on_one_output_is_refused(tiny_model, unfinished):
    source, output = unfinished
    refused = []

    def intrude(done, total):
        for restart in (False, True)[len(refused) :]:
            with pytest.raises(sayso.SaysoError, match="Another run") as error:
                tiny_model.label(source, SCHEMA, output=output, restart=restart)
            refused.append(error)

    assert tiny_model.label(source, SCHEMA, output=output, progress=intrude).resumed >= 20
    assert len(refused) == 2


def test_a_full_disk_keeps_what_was_saved(tmp_path):
    output = tmp_path / "out.csv"
    with pytest.raises(sayso.SaysoError, match="the disk is full"), open_journal(output) as journal:
        journal.save([(b"first", [1, None])])
        journal._database.execute("PRAGMA max_page_count = 1")
        journal.save([(b"second", [2]), (b"third", ["x" * 100_000])])
    with open_journal(output) as journal:
        assert (journal.get(b"first"), journal.has(b"second")) == ([1, None], False)


@pytest.mark.parametrize("version", [1, 2])
def test_every_format_is_still_read(tmp_path, version):
    output = tmp_path / "out.csv"
    shutil.copy(SAMPLE.with_name(f"format-{version}.sayso-resume"), resume_path(output))
    with open_journal(output) as journal:
        journal.begin({"precision": "int8"}, lambda cells: cells)
        assert len(journal) == 2 and not journal.damaged
        assert journal.get(state_key("Un café")) == ["billing", 0.75, False, None]
        assert journal.get(state_key({"subject": "Late", "body": ""})) == [None, None, None, "Too long."]


FORM = {
    "type": "object",
    "properties": {"who": {"type": "string", "maxLength": 4}, "late": {"type": "boolean"}},
    "required": ["who", "late"],
}


def released_run(model, name, tmp_path, precision="fp32"):
    """Release 0.1.0 wrote these files, with the tiny model on OpenVINO, and was stopped after a batch."""
    source, output = text_file(tmp_path / "in.csv", texts(50)), tmp_path / "out.csv"
    shutil.copy(SAMPLE.with_name(f"interrupted-{name}.sayso-resume"), resume_path(output))
    # The tiny model's weights and config depend on the libraries that make it, so this digest is redone.
    checkpoint = model.jobs.engine.checkpoint
    digest = hashlib.sha256(json.dumps([checkpoint.fingerprint, checkpoint.config]).encode()).hexdigest()[:32]
    with closing(sqlite3.connect(resume_path(output))) as database, database:
        database.executemany(
            "UPDATE run SET value = ? WHERE part = ?", [(digest, "model"), (precision, "precision")]
        )
    return source, output, saved_rows(output)


@pytest.mark.parametrize("precision", ["fp32", "w8a8", "int8"])
@pytest.mark.parametrize(
    ("name", "schema", "keywords"), [("decide", SCHEMA, {}), ("extract", FORM, {"max_tokens": 8})]
)
def test_a_run_that_the_first_release_began_resumes(tiny_folder, tmp_path, name, schema, keywords, precision):
    model = sayso.load(tiny_folder, precision="fp32" if precision == "fp32" else "auto")
    source, output, saved = released_run(model, name, tmp_path, precision)
    summary = model.label(source, schema, output=output, **keywords)
    assert 10 <= summary.resumed == len(saved) == 50 - summary.decided
    newer = "who_probability", "who_start", "who_end", "sayso_incomplete"
    first = [cell for name, cell in read_back(output)[0].items() if name not in newer][2:]
    assert first == list(map(cell_text, json.loads(saved[state_key(texts(1)[0])])))


@pytest.mark.parametrize(
    ("precision", "flags"),
    [
        ("w8a8", ""),
        ("w8a8", "--precision w8a8"),
        ("w8a8", "--runtime openvino"),
        ("int8", "--precision int8"),
    ],
)
def test_it_resumes_by_the_same_command(tiny_model, tiny_folder, tmp_path, run, precision, flags):
    saved = released_run(tiny_model, "decide", tmp_path, precision)[2]
    (tmp_path / "s.yaml").write_text(to_yaml(read_schema(SCHEMA)))
    command = f"label in.csv -s s.yaml -m {tiny_folder} -o out.csv"
    assert f"at the precision {precision}" in run(f"{command} --precision fp32", status=2)[1]
    assert (
        f"{50 - len(saved)} distinct texts decided, and {len(saved)} resumed" in run(f"{command} {flags}")[1]
    )


def test_format_1s_cells_are_checked_against_the_schema(tiny_model, tmp_path):
    source, output, saved = released_run(tiny_model, "decide", tmp_path)
    keys, cells = list(saved), json.loads(next(iter(saved.values())))
    wrong = [["bylling", *cells[1:]], [cells[0], 8.5, *cells[2:]], [*cells[:2], 1, *cells[3:]], cells[1:], 7]
    spoiled = [*(json.dumps(row).encode() for row in wrong), b'["billing"; 0.5', b'["b\xe9lling"]']
    with closing(sqlite3.connect(resume_path(output))) as database, database:
        update = "UPDATE answers SET cells = CAST(? AS TEXT) WHERE state = ?"
        database.executemany(update, zip(spoiled, keys, strict=False))
    assert tiny_model.label(source, SCHEMA, output=output).resumed == len(saved) - len(spoiled)
    assert "bylling" not in output.read_text(encoding="utf-8")


def test_a_list_of_options_is_checked_too():
    tags = {"type": "array", "items": {"enum": ["price", "delivery"]}, "uniqueItems": True}
    plan = LabelPlan({"type": "object", "properties": {"tags": tags}, "required": ["tags"]})
    assert upgrade_row(plan, ['["price"]', '{"price": 0.9, "delivery": 0.1}', None])
    assert not upgrade_row(plan, ['["pryce"]', '{"price": 0.9, "delivery": 0.1}', None])
    assert not upgrade_row(plan, ['["price"]', '{"price": 0.9; "delivery": 0.1}', None])
