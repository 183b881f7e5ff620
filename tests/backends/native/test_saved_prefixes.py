"""A schema's prompt on disk: the same answers, bounded, private, and only when asked."""

import pytest

import sayso
from sayso.backends import build_cache
from sayso.backends.native import saved_prefixes
from sayso.backends.native.saved_prefixes import save_prompts


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.setenv("SAYSO_CACHE", str(tmp_path))
    monkeypatch.setattr(build_cache, "MIN_WEIGHT_BYTES", 0)
    monkeypatch.setattr(build_cache, "MIN_FREE_BYTES", 0)
    return lambda: set(tmp_path.glob("builds/*/prefix-*"))


def decide(folder, question="Which team?", state="Charged twice."):
    model = sayso.load(folder, threads=1)
    save_prompts(model.jobs.engine)
    decision = model.decide(state, {"team": sayso.Choice(question, ["billing", "shipping"])}, isolate=False)
    return decision["team"].probabilities, decision.usage.tokens_cached


def test_the_next_load_reads_the_prompt_and_answers_the_same(tiny_folder, saved):
    (first, cached), (second, read) = decide(tiny_folder), decide(tiny_folder)
    assert first == second and cached == 0 < read
    (file,) = saved()
    assert file.parent.stat().st_mode & 0o077 == 0
    assert decide(tiny_folder, state="Another text")[1] == read and saved() == {file}

    file.write_bytes(bytes(file.stat().st_size))
    assert decide(tiny_folder) == (first, 0)
    assert decide(tiny_folder) == (first, read)


def test_nothing_is_saved_unless_asked_and_never_a_conversation(tiny_folder, saved):
    model = sayso.load(tiny_folder, threads=1)
    model.decide("Charged twice.", "support-triage")
    save_prompts(model.jobs.engine)
    model.generate("My card number is 4111.", max_tokens=3)
    assert not saved()


def test_the_least_recently_used_go_first(tiny_folder, saved, monkeypatch):
    decide(tiny_folder, "Question 1?")
    monkeypatch.setattr(saved_prefixes, "MAX_BYTES", 2.5 * saved().pop().stat().st_size)
    for number in (2, 1, 3):
        decide(tiny_folder, f"Question {number}?")
    assert len(saved()) == 2
    assert [decide(tiny_folder, f"Question {number}?")[1] > 0 for number in (1, 3, 2)] == [True, True, False]
