"""Interruptions, dropped objects and outsized settings."""

import gc
import weakref

import numpy as np
import pytest

import sayso
from tests.scripted import START, saying, scripted


def test_a_numpy_integer_is_a_seed(tiny_folder):
    model = scripted(tiny_folder, lambda tokens: {})
    first, second = (model.generate(START, temperature=1, seed=s, max_tokens=6) for s in (3, np.int64(3)))
    assert first.token_ids == second.token_ids


def test_a_stream_that_was_interrupted_says_so(tiny_folder):
    def interrupt(tokens):
        raise KeyboardInterrupt

    stream = scripted(tiny_folder, interrupt).stream(START)
    with pytest.raises(KeyboardInterrupt):
        next(stream)
    assert not stream._driver.busy  # or the next line would never return
    with pytest.raises(sayso.SaysoError, match="interrupted"):
        next(stream)


def test_dropping_a_stream_takes_no_lock(tiny_folder, monkeypatch):
    """The collector can drop one at any moment, even in a thread that holds the cache's lock."""
    model = saying(tiny_folder, b"a")
    stream = model.stream(START)
    assert next(stream) == "a"
    stored = []
    monkeypatch.setattr(model.jobs.engine.prefixes, "put", lambda *args, **_: stored.append(args))
    del stream
    gc.collect()
    assert not stored


def test_a_dropped_model_frees_its_compiled_constraints(tiny_folder):
    model = saying(tiny_folder, b"a")
    assert model.generate(START, regex="a").text == "a"
    vocabulary = weakref.ref(model.vocabulary)
    del model
    gc.collect()
    gc.collect()
    assert vocabulary() is None


def test_thousands_of_long_stop_strings(tiny_folder):
    stops = [f"{number}x" * 200 for number in range(2000)]
    stream = saying(tiny_folder, b"a" * 100 + b"7x7xb").stream(START, stop=stops, max_tokens=105)
    assert list(stream) == [*"a" * 100, "7x7xb"]


def test_a_thousand_optional_properties(tiny_folder):
    schema = {"type": "object", "properties": {f"k{i}": {"type": "boolean"} for i in range(1000)}}
    model = saying(tiny_folder, b'{"k999": true}')
    assert model.generate(START, json_schema=schema).parsed.keys() <= schema["properties"].keys()


def test_an_absurd_number_of_threads_is_refused(tiny_folder):
    with pytest.raises(sayso.SaysoError, match="at most"):
        sayso.load(tiny_folder, threads=10**10)


def test_an_exclusive_bound_is_kept_to(tiny_model):
    schema = {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}
    constraint = tiny_model.vocabulary.grammars.member(schema)
    allowed = [
        text
        for text in ("0", "0.0", "0.001", "0.50", "1", "1.0")
        if constraint.would_take(f"{text}}}".encode())
    ]
    assert allowed == ["0.001", "0.50"]
