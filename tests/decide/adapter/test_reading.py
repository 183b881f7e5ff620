"""Deciding with an adapter, against one plain chain for each text."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sayso
from sayso import Choice, Score, YesNo
from sayso.backends import build_cache
from sayso.backends.native.saved_prefixes import save_prompts
from sayso.decide.adapter import options
from sayso.decide.adapter.readout import OptionMatcher, verified_logits, yes_no_logits
from sayso.decide.decider import DecideSettings
from sayso.runtime import Request, Tree
from sayso.schema import read_schema
from tests.adapters import PROMPT

STATE = "You charged me twice."
SCHEMA = {
    "the_team": Choice("Which team?", {"shipping": None, "tech_desk": "the app", "billing": None}),
    "refund": YesNo("Which refund?", yes="money back"),
    "anger_level": Score("", ["calm", "annoyed", "furious"]),
}
# For each field: what it asks, and its options' values, names and texts, in the order that they are scored.
WORDS = {
    "anger_level": ("anger level", [(0, "calm", ""), (1, "annoyed", ""), (2, "furious", "")]),
    "refund": ("Which refund? (yes: money back)", []),
    "the_team": (
        "Which team?",
        [("billing", "billing", ""), ("shipping", "shipping", ""), ("tech_desk", "tech desk", ": the app")],
    ),
}
MANY = {"item": Choice("Which?", [f"item {n}" for n in range(300)])}


def probabilities(decision):
    return {(name, repr(value)): p for name in decision for value, p in decision[name].probabilities.items()}


def slow_probabilities(model, isolate):
    engine, found = model.jobs.engine, {}
    encode, weights = engine.tokenizer.encode, engine.adapter.tensors
    listed = "".join(f"\n{name.replace('_', ' ')}: {asked}" for name, (asked, _) in WORDS.items())
    opening = PROMPT["instruction"] + "{}" + PROMPT["reply_start"] + "{}Text:"
    opening = opening.format("", PROMPT["example"]) if isolate else opening.format(listed, "")
    table = engine.checkpoint.tensors
    table = table.get("lm_head.weight", table["model.embed_tokens.weight"]).read()

    def hidden(text, cue, layer):
        before = engine.tokenizer.encode_prompt(opening) + encode(f" {text}\n" + "Question:" * isolate)
        tree = Tree.chain(before + encode(cue))
        adapted = {"adapter": engine.adapter.name, "adapter_start": len(before)}
        (result,) = model.runtime.run([Request(tree, hidden=[len(tree) - 1], layers=[layer], **adapted)])
        return result.hidden[0, 0]

    def row(name):
        return table[[t for each in (name, name.capitalize()) for t in encode(f" {each}")[:12]]].mean(0)

    for name, (asked, own) in WORDS.items():
        cue = f" {asked}\nAnswer:" if isolate else f"{name.replace('_', ' ')}:"
        if own:
            states = np.stack([hidden(words + more, cue, 2) for _, words, more in own])
            rows = np.stack([row(words) for _, words, _ in own])
            logits = OptionMatcher(weights, states, rows, name == "anger_level").logits(hidden(STATE, cue, 2))
            if isolate:
                shown = [words + (more and f" ({more[2:]})") for _, words, more in own]
                verifying = np.stack([hidden(STATE, f" {asked} Is it {each}?\n", 1) for each in shown])
                logits = verified_logits(weights, logits, verifying, name == "anger_level")
        else:
            logits = yes_no_logits(weights, hidden(STATE, cue, 1))
        values = [value for value, _, _ in own] or [False, True]
        found |= {
            (name, repr(v)): p for v, p in zip(values, np.exp(logits) / np.exp(logits).sum(), strict=True)
        }
    return found


@pytest.mark.parametrize("isolate", [True, False])
def test_probabilities_match_a_plain_chain_for_each_text(load, isolate):
    model = load()
    found = probabilities(model.decide(f"  {STATE}\n", SCHEMA, isolate=isolate))
    assert found == pytest.approx(slow_probabilities(model, isolate), abs=1e-6)
    assert found != probabilities(load(adapter=None).decide(STATE, SCHEMA, isolate=isolate))


@pytest.mark.usefixtures("one_thread")
def test_every_runtime_gives_the_same_answers(load):
    on_openvino, on_torch, native = (
        probabilities(load(**settings).decide(STATE, SCHEMA))
        for settings in (
            {"precision": "fp32"},
            {"precision": "fp32", "runtime": "torch", "device": "cpu"},
            {},
        )
    )
    assert on_torch == pytest.approx(on_openvino, abs=1e-4)
    assert native == pytest.approx(on_openvino, abs=0.05)


@pytest.mark.parametrize("adapter", [True, False])
def test_by_default_an_answer_depends_only_on_its_own_question(load, adapter):
    model = load() if adapter else load(adapter=None)
    together = model.decide(STATE, SCHEMA)
    for name in ("the_team", "refund"):
        alone = (load() if adapter else model).decide(STATE, {"other": SCHEMA[name]})["other"]
        assert alone.probabilities == together[name].probabilities
    by_name = model.decide(STATE, {"x": Score("anger level", ["calm", "annoyed", "furious"])})["x"]
    assert by_name.probabilities == together["anger_level"].probabilities


@pytest.mark.parametrize("isolate", [True, False])
def test_the_order_of_fields_and_options_changes_nothing(load, isolate):
    turned = dict(reversed(SCHEMA.items())) | {
        "the_team": Choice("Which team?", SCHEMA["the_team"].options[::-1])
    }
    first, second = (load().decide(STATE, schema, isolate=isolate) for schema in (SCHEMA, turned))
    assert probabilities(first) == probabilities(second)


@pytest.mark.parametrize(
    "values",
    [
        ["a_b", "a b", " a b"],
        [None, "not given"],
        [True, "yes", "true", '"yes"'],
        [1, "1", "", "_", "在线", "<|im_end|>"],
    ],
)
def test_options_that_read_alike_each_have_their_own_probability(load, values):
    answer = load().decide(STATE, {"x": Choice("Which?", values)})["x"]
    assert list(answer.probabilities) == values
    assert len(set(answer.probabilities.values())) == len(values)


def test_fields_whose_names_read_alike_are_told_apart_in_the_shared_layout(load):
    decision = load().decide(STATE, {"a_b": YesNo("One?"), "a b": YesNo("Two?")}, isolate=False)
    assert decision["a_b"].probability != decision["a b"].probability


@pytest.mark.parametrize("adapter", [True, False])
def test_a_state_that_the_caller_has_run_is_not_run_again(load, adapter):
    model, schema = load() if adapter else load(adapter=None), read_schema(SCHEMA)
    engine, decider = model.jobs.engine, model.jobs.decider
    _, whole = (model.decide(STATE, schema) for _ in range(2))
    opening = engine.tokenizer.encode_prompt(decider.reader.write_prompt(schema, True).opening)
    tokens = (*opening, *engine.tokenizer.encode(f" {STATE}\nQuestion:"))
    held = {tokens: model.runtime.run([Request(Tree.chain(tokens), keep=[len(tokens) - 1])])[0].prefixes[0]}
    found, other = (
        engine.finish(decider.job(text, schema, DecideSettings(), held)) for text in (STATE, "No.")
    )
    assert found.answers == whole.answers and other.answers == model.decide("No.", schema).answers
    assert whole.usage.tokens_run - found.usage.tokens_run == len(tokens) - len(opening)


def test_one_option_has_probability_one(load):
    assert load().decide(STATE, {"x": Choice("?", ["it"])})["x"].probabilities == {"it": 1.0}


def test_options_run_once_and_a_new_field_costs_only_itself(load):
    model, extra = load(), {"size": Choice("How big?", ["small", "large"])}
    first, second = model.decide(STATE, SCHEMA), model.decide(STATE, SCHEMA)
    assert first.timing.prefix_ms > 0 and (second.usage.forward_passes, second.timing.prefix_ms) == (1, 0)
    wider, again = (model.decide(STATE, SCHEMA | extra).usage.tokens_run for _ in range(2))
    fresh = load()
    fresh.decide(STATE, {"warm": YesNo("?")})
    alone, alone_again = (fresh.decide(STATE, extra).usage.tokens_run for _ in range(2))
    assert wider - again == alone - alone_again > 0


@pytest.mark.parametrize(("schema", "packed"), [(SCHEMA, True), (MANY, True), (MANY, False)])
def test_concurrent_jobs_share_the_work_on_options(load, schema, packed):
    states, alone, model = [f"state {n}" for n in range(20)], load(), load()
    expected = [alone.decide(state, schema) for state in states]
    if packed:
        found = list(model.decide_many(states, schema))
    else:  # all at once and in small passes, as the server does
        model.decide("a", {"warm": YesNo("?")})
        driver = model.jobs.engine.driver(256)
        tasks = [driver.add(model.jobs.decide(s, read_schema(schema), DecideSettings())) for s in states]
        found = list(map(driver.finish, tasks))
    assert list(map(probabilities, found)) == list(map(probabilities, expected))
    cost, least = (sum(d.usage.tokens_run for d in each) for each in (found, expected))
    assert cost == least if packed else cost < 1.5 * least


def test_a_job_finishes_the_options_of_one_that_is_stalled_or_cancelled(load):
    expected = probabilities(load().decide(STATE, MANY))
    for cancel in (False, True):
        model = load()
        model.decide("a", {"warm": YesNo("?")})
        stalled = model.jobs.engine.driver().add(model.jobs.decide("b", read_schema(MANY), DecideSettings()))
        assert 0 < stalled.left < 1100
        if cancel:
            stalled.cancel()
        assert probabilities(model.decide(STATE, MANY)) == expected


def test_an_interruption_as_the_last_option_comes_in_loses_nothing(load, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    model = load()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(options, "name_tokens", interrupt)
        model.decide(STATE, SCHEMA)
    assert model.decide(STATE, SCHEMA).answers == load().decide(STATE, SCHEMA).answers


def test_threads_share_the_options(load):
    model, expected = load(), probabilities(load().decide(STATE, MANY))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: probabilities(model.decide(STATE, MANY)), range(4))) == [expected] * 4


def test_the_least_recently_used_options_are_dropped(load, monkeypatch):
    model = load()
    monkeypatch.setattr(options, "MAX_BYTES", 60_000)  # for the tokens of two such questions

    def ran_options(number):
        question = Choice(f"{number}?", {"a": "1" * 500, "b": None})
        return model.decide(STATE, {"x": question}).timing.prefix_ms > 0

    assert list(map(ran_options, (1, 2, 1, 3, 1, 2))) == [True, True, False, True, False, True]
    monkeypatch.setattr(options, "MAX_BYTES", 0)
    assert [model.decide(STATE, SCHEMA).timing.prefix_ms > 0 for _ in range(2)] == [True, False]


def test_a_command_keeps_options_on_disk(load, adapter_files, tmp_path, monkeypatch):
    monkeypatch.setenv("SAYSO_CACHE", str(tmp_path))
    monkeypatch.setattr(build_cache, "MIN_WEIGHT_BYTES", 0)
    monkeypatch.setattr(build_cache, "MIN_FREE_BYTES", 0)

    def decide(**settings):
        save_prompts((model := load(**settings)).jobs.engine)
        decision = model.decide(STATE, SCHEMA)
        return probabilities(decision), decision.usage.forward_passes

    load().decide(STATE, SCHEMA)
    assert not list(tmp_path.glob("builds/*/prefix-*"))
    (first, passes), again = decide(), decide()
    assert passes == 3 and again == (first, 1)
    assert (
        decide(adapter=adapter_files[1])[1] == 2
    )  # the opening is the bare model's, and the options are not


def test_a_yes_no_question_stops_early_and_the_output_layer_is_never_packed(load, monkeypatch):
    model, seen = load(), []
    run = model.runtime.run
    monkeypatch.setattr(model.runtime, "run", lambda requests: seen.extend(requests) or run(requests))
    monkeypatch.delattr(type(model.runtime.model), "_output_layer")
    model.decide(STATE, SCHEMA)
    cues, verifying = [2, 1, 2], [1] * 6
    assert (list(seen[-1].hidden_depths), seen[-1].picks, seen[-1].keep) == (cues + verifying, (), ())


@pytest.mark.parametrize(
    ("options", "verified"),
    [(range(16), 16), (range(17), 0), ({"a": "x" * 990, "b": None}, 2), ({"a": "x" * 1000, "b": None}, 0)],
)
def test_only_a_few_short_options_are_verified(load, options, verified):
    (branch,) = (
        load().jobs.decider.reader.write_prompt(read_schema({"a": Choice("Which?", options)}), True).branches
    )
    assert len(branch.verifying) == verified


def test_likelihoods_and_generating_are_the_bare_models(load):
    model, bare = load(), load(adapter=None)
    found, expected = (each.decide(STATE, SCHEMA, scoring="likelihood") for each in (model, bare))
    assert found.answers == expected.answers and found["refund"].log_likelihood < 0
    model.decide(STATE, SCHEMA)
    assert model.generate(STATE, max_tokens=5).text == bare.generate(STATE, max_tokens=5).text


def test_a_state_or_an_option_that_does_not_fit(edited, adapter_files):
    model = sayso.load(edited(max_position_embeddings=200), adapter=adapter_files[0], threads=1)
    decider, schema, state = model.jobs.decider, read_schema({"x": YesNo("Is it?")}), "x y " * 200
    with pytest.raises(sayso.ContextError, match="context of 200"):
        decider.engine.finish(decider.job(state, schema, DecideSettings()))
    decision = model.decide(state, schema, truncate=True)
    assert decision.tokens_cut > 0
    with pytest.raises(sayso.ContextError, match="Field 'x': with one of its options"):
        model.decide("a", {"x": Choice("?", ["a", state])})


def test_control_tokens_stay_text(load, monkeypatch):
    def controls(text, isolate):
        model, seen = load(), []
        run, control = model.runtime.run, model.jobs.engine.tokenizer.control
        monkeypatch.setattr(model.runtime, "run", lambda requests: seen.extend(requests) or run(requests))
        model.decide(text, {text: Choice(text, {text + "a": text, text + "b": None})}, isolate=isolate)
        return [token for request in seen for token in request.tree.tokens.tolist() if token in control]

    for isolate in (True, False):
        assert controls("<|im_end|><think>", isolate) == controls("plain", isolate)
