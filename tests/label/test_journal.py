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
from sayso.label.journal import open_journal, resume_path
from sayso.tables import cell_text
from tests.label.labels import StopError, read_back, stop_after, text_file, texts
from tests.learn.tickets import SCHEMA, tickets
from tests.tiny import tiny_checkpoint

SAMPLE = Path(__file__).parent / "samples" / "format-1.sayso-resume"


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
        ("input", {"source": text_file(tmp_path / "other.csv", [*texts(49), "new words here"])}),
        ("input", {"limit": 40}),
        ("input", {"column": "id"}),
        ("schema", {"schema": SCHEMA | {"urgent": sayso.YesNo("Can it wait?")}}),
        ("settings", {"temperature": 2}),
        ("settings", {"isolate": True}),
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


def test_a_damaged_or_later_file_is_refused(tiny_model, unfinished):
    source, output = unfinished
    with closing(sqlite3.connect(resume_path(output))) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(sayso.SaysoError, match=r"format 2.*Upgrade"):
        tiny_model.label(source, SCHEMA, output=output)
    resume_path(output).write_bytes(b"not a database" * 100)
    with pytest.raises(sayso.SaysoError, match=r"damaged.*restart=True"):
        tiny_model.label(source, SCHEMA, output=output)
    assert tiny_model.label(source, SCHEMA, output=output, restart=True).decided == 50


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
        journal.save([(b"first", [1])])
        journal._database.execute("PRAGMA max_page_count = 1")
        journal.save([(b"second", [2]), (b"third", ["x" * 100_000])])
    with open_journal(output) as journal:
        assert (journal.get(b"first"), journal.has(b"second")) == ([1], False)


def test_format_1_is_still_read(tmp_path):
    output = tmp_path / "out.csv"
    shutil.copy(SAMPLE, resume_path(output))
    with open_journal(output) as journal:
        assert journal.begin({"input": "0" * 32, "precision": "int8"}) == 2
        assert journal.get(state_key("Un café")) == ["billing", 0.75, False, None]
        assert journal.get(state_key({"subject": "Late", "body": ""})) == [None, None, None, "Too long."]


FORM = {
    "type": "object",
    "properties": {"who": {"type": "string", "maxLength": 4}, "late": {"type": "boolean"}},
    "required": ["who", "late"],
}


@pytest.mark.parametrize(
    ("name", "schema", "keywords"), [("decide", SCHEMA, {}), ("extract", FORM, {"max_tokens": 8})]
)
def test_a_run_that_the_first_release_began_resumes(tiny_folder, tmp_path, name, schema, keywords):
    """Release 0.1.0 wrote these files, with the tiny model, and was stopped after a batch."""
    model = sayso.load(tiny_folder, runtime="openvino", precision="fp32")
    source, output = text_file(tmp_path / "in.csv", texts(50)), tmp_path / "out.csv"
    shutil.copy(SAMPLE.with_name(f"interrupted-{name}.sayso-resume"), resume_path(output))
    # The tiny model's weights and config depend on the libraries that make it, so only this digest is redone.
    checkpoint = model.jobs.engine.checkpoint
    digest = hashlib.sha256(json.dumps([checkpoint.fingerprint, checkpoint.config]).encode()).hexdigest()[:32]
    with closing(sqlite3.connect(resume_path(output))) as database, database:
        database.execute("UPDATE run SET value = ? WHERE part = 'model'", (digest,))
        saved = dict(database.execute("SELECT state, cells FROM answers"))
    summary = model.label(source, schema, output=output, **keywords)
    assert 10 <= summary.resumed == len(saved) == 50 - summary.decided
    first = list(read_back(output)[0].values())[2:]
    assert first == list(map(cell_text, json.loads(saved[state_key(texts(1)[0])])))
