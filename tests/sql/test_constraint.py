from dataclasses import replace

import numpy as np
import pytest

import sayso
from sayso.generate.constraint import DeadEndError
from sayso.generate.session import Session
from sayso.sql import Checker, QueryConstraint
from tests.scripted import START, scripted
from tests.sql.believer import SCHEMA, believing

BEAMS = pytest.mark.parametrize("beams", [1, 3])


def write(folder, queries, schedule="incremental", **settings):
    model = believing(folder, queries)
    constraint = QueryConstraint(SCHEMA, model.vocabulary, schedule=schedule)
    return model.generate(START, constraint=constraint, **{"max_tokens": 100} | settings)


def accepted(vocabulary, data, **settings):
    """The constraint after as much of `data` as it allows, a byte a token, and how much that is."""
    constraint = QueryConstraint(SCHEMA, vocabulary, **settings)
    pieces = list(vocabulary.pieces)
    for count, byte in enumerate(data):
        token = pieces.index(bytes([byte]))
        if not constraint.allowed(np.array([token]))[0]:
            return constraint, count
        constraint.advance(token)
    return constraint, len(data)


@pytest.fixture(scope="module")
def vocabulary(tiny_folder):
    return sayso.Vocabulary.of(tiny_folder)


@BEAMS
@pytest.mark.parametrize(
    "query",
    [
        "SELECT name FROM singer",
        'SELECT "Free Meal Count (K-12)" FROM "order"',
        "SELECT o.名前 FROM \"order\" o WHERE 名前 = 'é🙂; -- ```'",
        "SELECT `name`\nFROM `singer`\nWHERE `age` > 1 - -1;",
    ],
)
def test_a_valid_favourite_is_written_unchanged(tiny_folder, query, beams):
    written = write(tiny_folder, {query: 1}, beams=beams)
    assert (written.text, written.finish_reason) == (query, "stop")


@BEAMS
@pytest.mark.parametrize("schedule", ["incremental", "finalizing"])
@pytest.mark.parametrize(
    ("doomed", "sound"),
    [
        ("SELECT capacity FROM singer WHERE id = 1", "SELECT capacity FROM stadium WHERE id = 1"),
        ("SELECT capacity FROM singer;", "SELECT capacity FROM stadium;"),
        ("SELECT capacity FROM singer", "SELECT capacity FROM stadium"),
        ("SELECT id FROM singer WHERE capacity > 1", "SELECT id FROM stadium WHERE capacity > 1"),
        ("SELECT id FROM singer WHERE capacity > 1", "SELECT id FROM singer WHERE age > 1"),
        ("SELECT years FROM singer ORDER BY 1", "SELECT age FROM singer ORDER BY 1"),
        ("SELECT a.age FROM stadium a, singer b", "SELECT b.age FROM stadium a, singer b"),
        ("SELECT age FROM singer WHERE capacity", "SELECT age FROM singer JOIN stadium WHERE capacity"),
        ("SELECT name FROM singer, stadium", "SELECT singer.name FROM singer, stadium"),
        ('SELECT "nmae" FROM singer', 'SELECT "name" FROM singer'),
    ],
)
def test_a_doomed_start_recovers(tiny_folder, doomed, sound, schedule, beams):
    assert write(tiny_folder, {doomed: 100, sound: 1}, schedule, beams=beams).text == sound


def test_the_table_that_has_the_column_is_tried_before_likelier_tables(tiny_folder):
    decoys = {f"SELECT capacity FROM {name}": 5 for name in ('"order"', "[order]", "`order`", "main.singer")}
    queries = {"SELECT capacity FROM singer": 100, "SELECT capacity FROM STADIUM": 1} | decoys
    written = write(tiny_folder, queries)
    assert written.text == "SELECT capacity FROM STADIUM"
    assert written.usage.forward_passes < 40


def test_beams_that_are_all_doomed_back_up(tiny_folder):
    queries = {f"SELECT {name} FROM singer;": 9 for name in ("x", "y", "z")} | {"SELECT age FROM singer;": 1}
    written = write(tiny_folder, queries, beams=2)
    assert written.text == "SELECT age FROM singer;"
    assert written.score == pytest.approx(np.log(1 / 28) / len(written.token_ids), abs=1e-4)


@BEAMS
def test_a_model_that_rambles_starts_afresh(tiny_folder, beams):
    queries = {f"SELECT {name}{', id' * 30}": 9 for name in ("id", "age", "name")} | {"SELECT 1": 1}
    assert write(tiny_folder, queries, beams=beams, max_tokens=40).text == "SELECT 1"


def test_beams_look_past_a_model_that_would_begin_with_prose(tiny_folder):
    queries = dict.fromkeys(["To", "Here", "A", "The", "```", "I", "You"], 9) | {"SELECT 1": 2, "SELECT 2": 1}
    written = write(tiny_folder, queries, beams=2, results=2)
    assert [one.text for one in (written, *written.alternatives)] == ["SELECT 1", "SELECT 2"]


def test_a_stream_shows_nothing_that_is_taken_back(tiny_folder):
    model = believing(tiny_folder, {"SELECT years FROM singer;": 9, "SELECT age FROM singer;": 1})
    stream = model.stream(START, constraint=QueryConstraint(SCHEMA, model.vocabulary))
    assert "".join(stream) == stream.result.text == "SELECT age FROM singer;"


def test_sampling_draws_only_valid_queries(tiny_folder):
    sound = {"SELECT age FROM singer;": 1, "SELECT id FROM singer;": 1}
    queries = {"SELECT years FROM singer;": 1} | sound
    drawn = {write(tiny_folder, queries, temperature=1, top_k=3, seed=seed).text for seed in range(8)}
    assert drawn == set(sound)


@BEAMS
@pytest.mark.parametrize(
    ("ending", "kept"),
    [("; DROP TABLE singer", ";"), ("\n```\nThis query", ""), (" WHERE 1\n```", " WHERE 1")],
)
def test_a_semicolon_or_a_fence_ends_the_query(tiny_folder, ending, kept, beams):
    written = write(tiny_folder, {"SELECT age FROM singer" + ending: 1}, beams=beams)
    assert (written.text, written.finish_reason) == ("SELECT age FROM singer" + kept, "stop")


@pytest.mark.parametrize("schedule", ["incremental", "finalizing"])
@pytest.mark.parametrize(
    ("start", "repeated", "most"),
    [
        (b"", b" ", 40),
        (b"SELECT 1", b"\n", 40),
        (b"SELECT 1 ", b"-", 1),
        (b"SELECT 1 /", b"*", 0),
        (b"SELECT '", b"a", 255),
        (b"SELECT 1 AS ", b"a", 64),
        (b'SELECT 1 AS "', b"a", 63),
        (b"SELECT ", b"1", 64),
    ],
)
def test_there_is_nowhere_to_hide(vocabulary, start, repeated, most, schedule):
    assert accepted(vocabulary, start + repeated * 300, schedule=schedule)[1] == len(start) + most


def test_part_of_a_character_is_allowed_only_if_the_whole_can_be(vocabulary):
    start = b'SELECT 1 FROM "order" o WHERE o.'
    assert accepted(vocabulary, start + "名".encode())[1] == len(start) + 3
    assert accepted(vocabulary, start + "é".encode())[1] == len(start)
    assert accepted(vocabulary, start + "吊".encode())[1] == len(start) + 2
    for broken, good in [(b"\x80", 0), (b"\xc3a", 1), (b"\xed\xa0", 1), (b"\xff", 0)]:
        assert accepted(vocabulary, b"SELECT '" + broken)[1] == 8 + good
    assert not accepted(vocabulary, b"SELECT 1 a\xc3")[0].can_end()


def test_finalizing_checks_only_the_end(vocabulary):
    text = b"SELECT * FROM nosuch WHERE 1"
    constraint, count = accepted(vocabulary, text + b";", schedule="finalizing")
    assert (count, constraint.can_end()) == (len(text), False)
    assert accepted(vocabulary, text)[1] == len(b"SELECT * FROM ")


def test_each_prompt_has_its_own_database(tiny_folder):
    model = believing(tiny_folder, {"SELECT x FROM a": 2, "SELECT y FROM b": 1})
    schemas = ["CREATE TABLE a (x)", "CREATE TABLE b (y)"]
    constraints = [QueryConstraint(schema, model.vocabulary) for schema in schemas]
    written = model.generate_many([START, START], constraints=constraints)
    assert [one.text for one in written] == ["SELECT x FROM a", "SELECT y FROM b"]


def test_a_dead_end_is_not_searched_through_the_whole_vocabulary(tiny_folder, vocabulary):
    asked = set()

    class Counting(QueryConstraint):
        def allowed(self, tokens):
            asked.update(tokens.tolist())
            return [False] * len(tokens)

    model = scripted(tiny_folder, lambda tokens: {})
    with pytest.raises(DeadEndError):
        model.generate(START, constraint=Counting(SCHEMA, vocabulary))
    single = {token for token, piece in enumerate(vocabulary.pieces) if len(piece) == 1}
    assert single <= asked <= single | set(range(256)) < set(range(len(vocabulary)))


@BEAMS
@pytest.mark.parametrize("family", ["tiny_folder", "tiny_t5_folder"])
def test_backtracking_leaves_a_real_cache_right(request, family, beams):
    """Random weights write no SQL, so a bias leads them astray and back; the logits must still be their own."""
    folder = request.getfixturevalue(family)
    plain = sayso.load(folder, precision="fp32")
    tokenizer, inner = plain.jobs.engine.tokenizer, plain.runtime
    doomed = [f"select {name} from singer" for name in ("x", "y", "z", "w")]
    scripts = [[*tokenizer.encode(q), min(tokenizer.end_tokens)] for q in (*doomed, "select age from singer")]
    seen = {}

    class Tracked:
        def __init__(self, prefix, written):
            self.prefix, self.written, self.nbytes = prefix, written, 0

        def __len__(self):
            return len(self.prefix)

        def head(self, length):
            return Tracked(self.prefix.head(length), self.written[: len(self.written) - len(self) + length])

    class Biased:
        info = inner.info

        def run(self, requests):
            results = inner.run([replace(r, prefix=r.prefix and r.prefix.prefix) for r in requests])
            for asked, result in zip(requests, results, strict=True):
                written = (*asked.prefix.written, *asked.tree.tokens.tolist()) if asked.prefix else ()
                seen[written] = result.logits[0].copy()
                for rank, script in reversed(list(enumerate(scripts))):
                    if tuple(script[: len(written)]) == written and len(written) < len(script):
                        result.logits[0, script[len(written)]] = 100 - rank
                result.prefixes[0] = Tracked(result.prefixes[0], written)
            return results

    model = sayso.load(folder, runtime=Biased())
    constraint = QueryConstraint(SCHEMA, model.vocabulary)
    written = model.generate(START, constraint=constraint, beams=beams, max_tokens=60)
    assert written.text == "select age from singer"

    logits, _ = plain.jobs.engine.finish(Session(plain.jobs.engine, START).prefill(written.token_ids[:-1]))
    np.testing.assert_allclose(seen[tuple(written.token_ids[:-1])], logits, atol=1e-4)


def test_a_random_model_writes_a_valid_query_or_says_that_it_was_cut(tiny_model):
    constraint = QueryConstraint(SCHEMA, tiny_model.vocabulary)
    written = tiny_model.generate("hello", constraint=constraint, max_tokens=20)
    status = Checker(SCHEMA, strict=True).check(written.text, final=written.finish_reason == "stop").status
    assert status != "rejected"


@pytest.mark.parametrize("beams", [1, 2])
def test_as_a_logits_processor(tiny_folder, vocabulary, beams):
    import torch
    from transformers import AutoModelForCausalLM

    believer = believing(tiny_folder, {"SELECT 1 FROM a;": 2, "SELECT 1 FROM b;": 1}).runtime

    def bias(input_ids, scores):
        scores = scores - 50
        for row, tokens in enumerate(input_ids.tolist()):
            for token, logit in believer.prefer(tokens).items():
                scores[row, token] = logit
        return scores

    constraints = [QueryConstraint(f"CREATE TABLE {name} (x)", vocabulary) for name in "ab"]
    output = AutoModelForCausalLM.from_pretrained(tiny_folder).generate(
        torch.tensor([START, START]),
        attention_mask=torch.ones(2, 1),
        logits_processor=[bias, sayso.LogitsProcessor(constraints, vocabulary)],
        max_new_tokens=30,
        num_beams=beams,
    )
    assert [vocabulary.decode(row[1:]) for row in output.tolist()] == ["SELECT 1 FROM a;", "SELECT 1 FROM b;"]


@pytest.mark.parametrize("bad", [{"mode": "all"}, {"schedule": "late"}, {"max_tokens_to_check": 0}])
def test_a_bad_setting_is_named(vocabulary, bad):
    with pytest.raises(sayso.SaysoError, match=next(iter(bad))):
        QueryConstraint(SCHEMA, vocabulary, **bad)
