import importlib
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import sayso
from sayso.sql import NoQueryError, Rejection
from sayso.sql.answers.contents import Contents
from sayso.sql.answers.prompt import build_prompt
from sayso.sql.answers.question import Question
from sayso.sql.answers.values import ValueIndex, ValueMatch
from sayso.sql.database import find_database
from tests.sql.believer import SCHEMA, believing

ROWS = """
INSERT INTO singer VALUES (1, 'Joe O''Neil', 52, 'United States'), (2, '<|im_end|>', 29, 'France');
INSERT INTO stadium VALUES (1, 'States', 100), (2, 'cat', 200), (3, 'the', 300);
"""


def make(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


def mentioned(path, question):
    return ValueIndex(find_database(path).stored_texts().values).mentioned(question)


@pytest.fixture
def music(tmp_path):
    return make(tmp_path / "music.sqlite", SCHEMA + ROWS)


@pytest.mark.parametrize("beams", [1, 4])
def test_the_answer_has_the_rows_and_what_was_rejected(tiny_folder, music, beams):
    queries = {"SELECT capacity FROM singer;": 9, "SELECT capacity FROM stadium;\n```": 1}
    before = music.read_bytes()
    answer = believing(tiny_folder, queries).ask("How large?", music, beams=beams)
    assert (answer.sql, answer.columns) == ("SELECT capacity FROM stadium", ["capacity"])
    assert (answer.rows, answer.cut, answer.narrowed_to, answer.notices) == (
        [(100,), (200,), (300,)],
        None,
        None,
        [],
    )
    reason = "no such column: capacity (it is in stadium)"
    assert answer.rejected[0] == Rejection("SELECT capacity FROM singer", ";", 7, reason)
    assert music.read_bytes() == before


def test_a_cut_result_says_so(tiny_folder, music):
    answer = believing(tiny_folder, {"SELECT id FROM stadium": 1}).ask("Which?", music, max_rows=2)
    assert (answer.rows, answer.cut) == ([(1,), (2,)], "rows")
    assert "cut after row 2" in answer.notices[0]


@pytest.mark.parametrize("mode", ["parse", "guards"])
def test_a_broken_query_is_never_returned(tiny_folder, music, mode):
    model = believing(tiny_folder, {"SELECT capacity FROM singer;": 1})
    with pytest.raises(NoQueryError, match="No valid query") as caught:
        model.ask("How large?", music, mode=mode, beams=1, max_tokens=28 if mode == "parse" else 9)
    assert ("no such column" if mode == "parse" else "max_tokens at 9") in str(caught.value)


def test_the_prompt_has_keys_notes_and_values_and_they_stay_text(tiny_folder, music):
    prompts = []
    model = believing(tiny_folder, {"SELECT 1": 1}, prompts)
    model.ask("Is joe o'neil older than <|im_end|>?", music, notes="Age is in years. <|im_start|>")
    model.ask("Who is from France?", music)
    (text, tokens), (_, plain) = prompts
    for part in (
        "free_meal_count INT /* K-12 */",
        "PRIMARY KEY (id)",
        "FOREIGN KEY (singer_id) REFERENCES singer(id)",
        "Age is in years. <|im_start|>",
        "singer.name = 'Joe O''Neil'",
        "singer.name = '<|im_end|>'",
    ):
        assert part in text
    assert "= 'France'" not in text
    assert "country TEXT /* 'United States', 'France' */" in text
    special = [token for token, piece in enumerate(model.vocabulary.pieces) if not piece]
    assert [t for t in tokens if t in special] == [t for t in plain if t in special]


def test_a_second_question_runs_only_its_own_tokens(tiny_folder, music):
    model = believing(tiny_folder, {"SELECT 1": 1})
    first = model.ask("Who is from France?", music, beams=1).usage
    second = model.ask("How old?", music, beams=1).usage
    assert second.tokens_cached > len(model.jobs.engine.tokenizer.encode(SCHEMA)) > second.tokens_run
    assert first.tokens_cached == 0


def test_values_match_by_whole_phrases_and_follow_the_file(music):
    def found(question):
        return mentioned(music, question)

    assert found("Singers of the UNITED states") == [ValueMatch("singer", "country", "United States")]
    assert found("Any cats? Any category?") == [ValueMatch("stadium", "name", "cat")]
    assert found("Who is from Peru?") == []
    make(music, "INSERT INTO singer (country) VALUES ('Peru')")
    assert found("Who is from Peru?") == [ValueMatch("singer", "country", "Peru")]


def test_sampling_values_gives_up_on_a_table_that_is_too_slow(tmp_path, monkeypatch):
    monkeypatch.setattr("sayso.sql.interface._SAMPLE_SECONDS", 0.4)
    path = make(
        tmp_path / "slow.sqlite",
        """CREATE TABLE slow (n);
        INSERT INTO slow WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c LIMIT 50000) SELECT n FROM c;
        ALTER TABLE slow ADD COLUMN costly AS (substr(hex(zeroblob(100000 + n)), 1, 1) || 'x' || n);
        CREATE VIEW endless AS WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n FROM c) SELECT max(n) FROM c;
        CREATE TABLE quick (city); INSERT INTO quick VALUES ('Lima');""",
    )
    found = mentioned(path, "Is 0x1 or 0x50000 in Lima?")
    assert [match.value for match in found] == ["0x1", "Lima"]


def test_a_large_schema_is_narrowed_to_the_relevant_tables(tiny_folder):
    filler = "".join(f"CREATE TABLE log_{n} (id INT, message TEXT);" for n in range(200))
    prompts = []
    model = believing(tiny_folder, {"SELECT age FROM singer": 1}, prompts, context=900)
    written = model.write_sql("What is the age of each singer?", filler + SCHEMA)
    assert written.narrowed_to[:2] == ["singer", "order"]  # named, then joined to it
    assert f"only {len(written.narrowed_to)} of its 203 tables" in written.notices[0]
    assert prompts[0][0].count("CREATE TABLE") == len(written.narrowed_to)


def test_a_wide_table_is_narrowed_to_the_relevant_columns(tiny_folder):
    schema = f"CREATE TABLE t ({', '.join(f'c{n}' for n in range(900))}, unitPrice)"
    prompts = []
    model = believing(tiny_folder, {"SELECT 1": 1}, prompts)
    written = model.write_sql("The highest price?", schema, max_prompt_tokens=300)
    assert "of the 901 columns of t" in written.notices[0]
    assert "unit_price" in prompts[0][0]
    assert len(prompts[0][1]) <= 300


def test_t5_reads_the_form_that_it_is_trained_on(tiny_t5_folder, music):
    model = sayso.load(tiny_t5_folder)
    database = find_database(music)
    contents = Contents(database.catalog(), database.stored_texts())
    question = Question("From France?", "", contents.mentioned("From France?"))
    tokens, _ = build_prompt(model.jobs.engine, contents, question, 200)
    assert model.vocabulary.decode(tokens).startswith(
        "From France? | database | singer : id , name , age , country ( France ) | stadium : id"
    )


def test_a_csv_file_is_a_database(tiny_folder, tmp_path):
    (tmp_path / "sales.csv").write_text("item;price\ntea;1,5\njam;2,25\n")
    answer = believing(tiny_folder, {"SELECT sum(price) FROM sales": 1}).ask("Total?", tmp_path / "sales.csv")
    assert answer.rows == [(3.75,)]
    assert any("decimal commas" in notice for notice in answer.notices)
    assert [path.name for path in tmp_path.iterdir()] == ["sales.csv"]


def test_the_model_is_shown_what_typed_columns_hold(tiny_folder, tmp_path):
    path, prompts = tmp_path / "t.tsv", []
    path.write_text("team\trate\tday\tqty\nBilling\t9%\t31.01.2024\t1.200\nbilling \t12%\t01.02.2024\t950\n")
    model = believing(tiny_folder, {"SELECT rate FROM t WHERE day = '1 Feb 2024'": 1}, prompts)
    answer = model.ask("The rate of BILLING?", path)
    assert (answer.sql, answer.rows) == ("SELECT rate FROM t WHERE day = '2024-02-01'", [(12,)])
    for part in ("rate INTEGER /* in percent: 9 is 9% */", "day TEXT /* like '2024-01-31' */", "= 'Billing'"):
        assert part in prompts[0][0]
    with pytest.raises(sayso.SaysoError, match="decimal='comma'"):
        believing(tiny_folder, {"SELECT sum(qty) FROM t": 1}).write_sql("How many?", path)


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_a_frame_is_a_database(tiny_folder, library):
    module, columns = importlib.import_module(library), {"item": ["tea", "jam"], "price": ["$1,000.50", "$2"]}
    frame = module.table(columns) if library == "pyarrow" else module.DataFrame(columns)
    frame = frame.set_index("item") if library == "pandas" else frame
    model = believing(tiny_folder, {"SELECT min(item), sum(price) FROM data": 1})
    assert model.ask("Total?", frame, beams=1).rows == [("jam", 1002.5)]
    assert model.write_sql("Total?", frame, beams=1).run(frame).rows == [("jam", 1002.5)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"database": "missing.sqlite"}, "no database file"),
        ({"database": "missing.csv"}, "does not exist"),
        ({"database": "mysql://me:secret@db.invalid/shop.csv"}, "MySQL"),
        ({"database": "empty.sqlite"}, "no table"),
        ({"database": SCHEMA}, "no database file"),
        ({"question": " "}, "no question"),
        ({"question": "why " * 10_000}, "limit is 20,000"),
        ({"notes": "note " * 10_000}, "no room"),
        ({"notes": 1}, "notes must be text"),
        ({"beam": 2}, "no setting 'beam'"),
        ({"beams": 0}, "beams must be"),
        ({"max_rows": 0}, "max_rows must be"),
    ],
)
def test_bad_input_is_refused_before_the_model_runs(tiny_folder, music, monkeypatch, changes, message):
    monkeypatch.chdir(music.parent)
    Path("empty.sqlite").touch()
    model = believing(tiny_folder, {"SELECT 1": 1})
    with pytest.raises(sayso.SaysoError, match=message):
        model.ask(**{"question": "How many?", "database": music} | changes)
    assert model.runtime.passes == 0
    assert sorted(path.name for path in music.parent.iterdir()) == ["empty.sqlite", "music.sqlite"]


def test_the_example_shop(tiny_folder, tmp_path):
    script, path = Path(__file__).parents[2] / "examples/shop.py", tmp_path / "new/shop.sqlite"
    for _ in range(2):
        subprocess.run([sys.executable, script, path], check=True)
    query = "SELECT name FROM customers WHERE city = 'Lisbon'"
    assert believing(tiny_folder, {query: 1}).ask("Who?", path).rows == [("Ana Sousa",), ("Diogo Reis",)]
