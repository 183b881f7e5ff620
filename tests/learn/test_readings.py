"""The cache of readings."""

import os
import time
from dataclasses import replace

import numpy as np
import pytest

import sayso
from sayso import YesNo
from sayso.decide.fit_folder import fit_digest
from sayso.decide.readers import open_reader
from sayso.learn import reading_cache
from sayso.learn.reading_cache import ReadingCache
from sayso.learn.readings import StateReader
from sayso.schema import read_schema
from tests.learn.tickets import SCHEMA, tickets

TEXTS = [row["state"] for row in tickets(3)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (folder := tmp_path / "readings").mkdir()
    monkeypatch.setattr(reading_cache, "cache_folder", lambda _: folder)
    return folder


@pytest.fixture
def ran(monkeypatch):
    """The texts that the model is run on, but for the one that makes the key."""
    texts, run = [], StateReader._run
    monkeypatch.setattr(
        StateReader,
        "_run",
        lambda self, text, **how: texts.extend([text] * (not how)) or run(self, text, **how),
    )
    return texts


def read(engine, schema=SCHEMA, **settings):
    return list(StateReader(open_reader(engine), read_schema(schema), **settings).read(TEXTS))


def test_a_stopped_fit_resumes_and_reads_only_new_texts(tiny_model, ran):
    def stop(done, _):
        if done == 6:
            raise KeyboardInterrupt

    rows = tickets(11)
    with pytest.raises(KeyboardInterrupt):
        tiny_model.fit(rows, SCHEMA, progress=stop)
    ran.clear()
    tiny_model.fit(rows, SCHEMA)
    assert len(ran) <= 5
    ran.clear()
    tiny_model.fit([*rows, *tickets(1, seed=3)][1:], SCHEMA)
    assert ran == [tickets(1, seed=3)[0]["state"]]


def test_a_cached_reading_gives_the_same_fit_bit_for_bit(tiny_model):
    first, again = (fit_digest(tiny_model.fit(tickets(11), SCHEMA).jobs.fit) for _ in range(2))
    assert first == again


def test_whatever_changes_a_reading_misses_the_cache(tiny_model, tiny_folder, ran, monkeypatch):
    engine = tiny_model.jobs.engine
    read(engine)
    read(engine, dict(reversed(SCHEMA.items())))
    assert ran == TEXTS
    read(engine, SCHEMA | {"urgent": YesNo("Is it pressing?")})
    read(engine, isolate=False)
    read(sayso.load(tiny_folder, precision="w8a8", threads=1).jobs.engine)
    run = engine.runtime.run  # as a new kernel would, under the same name
    monkeypatch.setattr(
        engine.runtime, "run", lambda asked: [replace(r, hidden=r.hidden * 1.001) for r in run(asked)]
    )
    read(engine)
    assert ran == 5 * TEXTS


def test_a_runtime_of_the_users_own_is_never_cached(tiny_model, folder):
    class Own:
        info, run = tiny_model.runtime.info, staticmethod(tiny_model.runtime.run)

    assert len(read(replace(tiny_model.jobs.engine, runtime=Own()))) == 3
    assert not any(folder.iterdir())


def test_entries_are_private_hold_no_text_and_are_read_again_if_damaged(tiny_model, folder, ran):
    expected = read(tiny_model.jobs.engine)
    cut, swapped, whole = folder.iterdir()
    for path in folder.iterdir():
        assert path.stat().st_mode & 0o077 == 0
        assert not any(text.encode() in path.read_bytes() for text in TEXTS)
    cut.write_bytes(cut.read_bytes()[:-1])
    swapped.write_bytes(whole.read_bytes())
    for found, own in zip(read(tiny_model.jobs.engine), expected, strict=True):
        assert found["team"].scores == pytest.approx(own["team"].scores, abs=1e-4)
    assert len(ran) == 5


@pytest.mark.parametrize(("limit", "most"), [("MAX_BYTES", 22_000), ("MAX_ENTRIES", 20)])
def test_the_least_recently_used_and_the_stale_go(folder, monkeypatch, limit, most):
    monkeypatch.setattr(reading_cache, limit, most)
    cache, arrays = ReadingCache(), {"a": np.zeros(1000, np.uint8)}
    (folder / "mine.txt").touch()
    for number in range(40):
        cache.put(str(number), arrays)
        os.utime(folder / f"{number}.reading", (0, time.time() - 1000 + number))
        assert cache.get("0") is not None
    assert 15 < len(list(folder.glob("*.reading"))) <= 20
    assert cache.get("1") is None
    os.utime(folder / "39.reading", (0, time.time() - reading_cache.MAX_SECONDS - 1))
    assert [ReadingCache().get(key) is None for key in ("38", "39")] == [False, True]
    assert (folder / "mine.txt").exists()


@pytest.mark.parametrize("place", [None, "absent"])
def test_a_fit_needs_no_cache(tiny_model, tmp_path, monkeypatch, place):
    monkeypatch.setattr(reading_cache, "cache_folder", lambda _: place and tmp_path / place)
    assert len(read(tiny_model.jobs.engine)) == 3
