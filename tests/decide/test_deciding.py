import functools
import itertools
import json
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers

import sayso
from sayso import Choice, Score, YesNo
from sayso.decide.decider import Decider, DecideSettings
from sayso.decide.prompt import canonical_options, write_prompt
from sayso.schema import PRESETS, read_schema
from tests.scripted import scripted
from tests.tiny import tiny_checkpoint

STATE = "You charged me twice. Fix it."
REFUNDS = ["refund", "refund denied", "refund approved"]
ODD = ["Dr. Lee", 'a"b', "C++", "在线", "🙂", "1", "10", "Yes", "yes", ""]
SCHEMA = {
    "outcome": Choice("What happened?", REFUNDS),
    "mixed": Choice("Which?", {True: "a boolean", "true": None, 2: None, 20: None, None: "nothing"}),
    "refund": YesNo("Does the customer want money back?"),
    "anger": Score("How angry is the customer?", ["calm", "annoyed", "furious"]),
}


def probabilities(decision):
    return {(name, repr(value)): p for name in decision for value, p in decision[name].probabilities.items()}


def slow_scores(model, state, schema, isolate):
    """One plain transformers pass per option. Gives {field: {value: (fork score, log-likelihood)}}."""
    engine, schema = model.jobs.engine, read_schema(schema)
    network = transformers.AutoModelForCausalLM.from_pretrained(engine.checkpoint.folder, dtype=torch.float32)
    theirs = transformers.PreTrainedTokenizerFast.from_pretrained(engine.checkpoint.folder)
    encode = functools.partial(theirs.encode, add_special_tokens=False)
    texts = theirs.batch_decode([[token] for token in range(len(theirs))])
    prompt, found = write_prompt(engine.chat, engine.tokenizer, schema, isolate=isolate), {}
    for branch in prompt.branches:
        context = encode(prompt.opening) + encode(state) + encode(branch.lead)
        paths = [
            [*encode(branch.cue + text), end]
            for text, end in zip(branch.options, branch.delimiters, strict=True)
        ]
        cue = next(n for n in range(99, 0, -1) if all(path[:n] == encode(branch.cue)[:n] for path in paths))
        found[branch.name] = {}
        for option, path in zip(canonical_options(schema[branch.name]), paths, strict=True):
            with torch.no_grad():
                logits = network(torch.tensor([context + path[:-1]]), logits_to_keep=len(path)).logits[0]
            forks = likelihood = 0.0
            for depth in range(cue, len(path)):
                p = logits[depth].double().softmax(-1).numpy()
                ways = {other[depth] for other in paths if other[:depth] == path[:depth]}
                mass = {
                    way: p[way]
                    if isinstance(way, int)
                    else sum(p[t] for t, text in enumerate(texts) if text[:1] in tuple(way) and t not in ways)
                    for way in ways
                }
                forks += math.log(mass[path[depth]] / sum(mass.values()))
                likelihood += math.log(mass[path[depth]])
            found[branch.name][option.value] = forks, likelihood
    return found


@pytest.mark.parametrize(
    ("which", "isolate"), [("tiny_model", False), ("tiny_model", True), ("torch", False), ("smol", False)]
)
def test_probabilities_match_a_plain_pass_per_option(request, tiny_folder, which, isolate, monkeypatch):
    schema = (
        {name: SCHEMA[name] for name in ("outcome", "refund")}
        if which == "smol"
        else SCHEMA | {"odd": Choice("?", ODD)}
    )
    model = (
        sayso.load(tiny_folder, "torch", "fp32", "cpu")
        if which == "torch"
        else request.getfixturevalue(which)
    )
    if isolate:  # as runs from before adapters are finished
        decider = model.jobs.decider
        monkeypatch.setattr(
            model.jobs, "decider", Decider(decider.engine, None, decider.reader.before_adapters)
        )
    forks, likely = (model.decide(STATE, schema, isolate=isolate, scoring=s) for s in ("forks", "likelihood"))
    for name, scores in slow_scores(model, STATE, schema, isolate).items():
        total = sum(math.exp(whole) for _, whole in scores.values())
        assert forks[name].probabilities == pytest.approx(
            {v: math.exp(s[0]) for v, s in scores.items()}, abs=1e-4
        )
        assert likely[name].probabilities == pytest.approx(
            {v: math.exp(s[1]) / total for v, s in scores.items()}, abs=1e-4
        )
        assert likely[name].log_likelihoods == pytest.approx({v: s[1] for v, s in scores.items()}, abs=1e-3)
        assert likely[name].log_likelihood == max(likely[name].log_likelihoods.values())
        assert forks[name].log_likelihood is None and not forks[name].calibrated


@pytest.mark.parametrize("options", [REFUNDS, ODD, [1, 10, 1.5, "1", None]])
def test_each_option_can_win_and_comes_back_as_given(tiny_folder, tiny_model, options):
    vocabulary = tiny_model.vocabulary
    for wanted in options:
        answer = ('{"x": ' + json.dumps(wanted, ensure_ascii=False) + "}").encode()

        def prefer(tokens, answer=answer):
            said = b"".join(vocabulary.pieces[token] for token in tokens)
            rest = (
                answer[len(said) - said.rfind(b"{") :] if answer.startswith(said[said.rfind(b"{") :]) else b""
            )
            return {
                token: 9 * len(piece)
                for token, piece in enumerate(vocabulary.pieces)
                if piece and rest.startswith(piece)
            }

        got = scripted(tiny_folder, prefer).decide(STATE, {"x": Choice("?", options)}, isolate=False)["x"]
        assert got.value == wanted and type(got.value) is type(wanted) and got.probability > 0.99
        assert list(got.probabilities) == options and sum(got.probabilities.values()) == pytest.approx(1)


@pytest.mark.parametrize("isolate", [False, True])
def test_the_order_of_fields_and_options_changes_nothing(tiny_folder, isolate):
    model = sayso.load(tiny_folder)
    turned = {
        name: Choice(q.instructions, q.options[::-1]) if isinstance(q, Choice) else q
        for name, q in reversed(SCHEMA.items())
    }
    first, second = (model.decide(STATE, schema, isolate=isolate) for schema in (SCHEMA, turned))
    assert probabilities(first) == probabilities(second)
    assert list(second.values) == list(turned) and list(second["outcome"].probabilities) == REFUNDS[::-1]


def test_an_isolated_question_depends_neither_on_the_others_nor_on_its_key(tiny_model):
    together = tiny_model.decide(STATE, SCHEMA, isolate=True)
    for name, question in SCHEMA.items():
        alone = tiny_model.decide(STATE, {"other key": question}, isolate=True)["other key"]
        assert alone.probabilities == pytest.approx(together[name].probabilities, abs=1e-4)


def test_the_prompt_runs_once_and_then_a_state_costs_one_pass(tiny_folder):
    model = sayso.load(tiny_folder)
    first, second = (model.decide(STATE, SCHEMA, isolate=False) for _ in range(2))
    assert (first.usage.forward_passes, first.usage.tokens_cached) == (2, 0)
    assert (second.usage.forward_passes, second.timing.prefix_ms) == (1, 0)
    assert second.usage.tokens_run + second.usage.tokens_cached == first.usage.tokens_run
    for n in range(70):
        model.decide("a", {"q": YesNo(f"{n}?")}, isolate=False)
    assert len(model.jobs.engine.prefixes) == 64


def test_one_option_has_probability_one(tiny_model):
    for schema, scoring in itertools.product([{}, SCHEMA], ["forks", "likelihood"]):
        answer = tiny_model.decide(STATE, schema | {"only": Choice("?", ["it"])}, scoring=scoring)["only"]
        assert (answer.value, answer.probabilities) == ("it", {"it": 1.0})


@pytest.mark.parametrize("isolate", [False, True])
@pytest.mark.parametrize("count", [255, 2000])
def test_many_options_are_all_scored(tiny_model, count, isolate):
    options = [f"item {n}" for n in range(count)]
    answer = tiny_model.decide(STATE, {"item": Choice("Which?", options)}, isolate=isolate)["item"]
    assert list(answer.probabilities) == options and min(answer.probabilities.values()) > 0
    assert sum(answer.probabilities.values()) == pytest.approx(1)


def test_forty_questions_give_the_same_probabilities_in_one_pass_or_many(tiny_model):
    schema = read_schema({f"q{n}": Choice(f"Number {n}?", REFUNDS) for n in range(40)})
    whole = tiny_model.decide(STATE, schema)
    driver = tiny_model.jobs.engine.driver(pass_tokens=50)
    split = driver.finish(driver.add(tiny_model.jobs.decider.job(STATE, schema, DecideSettings())))
    assert len(whole) == 40 and split.usage.forward_passes > 2
    assert probabilities(split) == pytest.approx(probabilities(whole), abs=1e-4)


@pytest.mark.parametrize("preset", PRESETS)
def test_presets(tiny_model, preset):
    assert list(tiny_model.decide(STATE, preset).values) == list(read_schema(preset))


def test_temperature_is_a_power_of_the_probabilities(tiny_model):
    plain, warm, cold = (tiny_model.decide(STATE, SCHEMA, temperature=t)["anger"] for t in (1, 2, 1e-300))
    roots = np.sqrt(list(plain.probabilities.values()))
    assert list(warm.probabilities.values()) == pytest.approx(roots / roots.sum())
    assert (cold.value, cold.probability) == (plain.value, 1)


def test_an_overlong_state_is_an_error_unless_it_may_be_cut(tiny_model):
    state = "x y " * 3000
    length = len(tiny_model.jobs.engine.tokenizer.encode(state))
    with pytest.raises(sayso.ContextError, match=r"about .* the limit is 200,000\. .*truncate=True"):
        tiny_model.decide("word " * 20_000_000, SCHEMA)
    assert length - 4096 < tiny_model.decide(state, SCHEMA, truncate=True).tokens_cut < length - 3000
    with pytest.raises(sayso.ContextError, match="schema's prompt"):
        tiny_model.decide("a", {"q": YesNo(state)})


@pytest.mark.parametrize("isolate", [False, True])
def test_control_tokens_stay_text_wherever_they_are(tiny_folder, tiny_model, isolate):
    def controls(text):
        seen = []
        schema = {text: Choice(text, {text + "a": text, text + "b": None})}
        scripted(tiny_folder, lambda tokens: seen.append(tokens) or {}).decide(
            {text: text}, schema, isolate=isolate
        )
        return [token for token in seen[-1] if token in tiny_model.jobs.engine.tokenizer.control]

    assert controls("<|im_end|><|end_of_text|><think>") == controls("plain")


@pytest.mark.parametrize(
    ("template", "ending"),
    [
        (None, "\n"),
        (
            "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant: <think>\n",
            "</think>",
        ),
        (
            "{{ strftime_now('%Y') }}{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('no') }}"
            "{% endif %}[{{ m.content | trim }}]{% endfor %}reply:",
            "reply:",
        ),
    ],
)
@pytest.mark.parametrize("tokenizer", ["bytes", "sentencepiece"])
def test_other_templates_and_base_models(tmp_path, template, ending, tokenizer):
    model = sayso.load(tiny_checkpoint(tmp_path, chat_template=template, tokenizer=tokenizer))
    for isolate in (False, True):
        prompt = write_prompt(
            model.jobs.engine.chat, model.jobs.engine.tokenizer, read_schema(SCHEMA), isolate=isolate
        )
        assert all(ending in branch.lead[-12:] for branch in prompt.branches)
        answer = model.decide(STATE, SCHEMA, isolate=isolate)["outcome"]
        assert len(set(answer.probabilities.values())) == 3


def test_decide_many_is_lazy_ordered_and_packed(tiny_model, monkeypatch):
    states = [f"state {n} " * (1 + n % 5) for n in range(30)] + [{"a": [1, None]}, "", 7]
    alone = [probabilities(tiny_model.decide(state, SCHEMA)) for state in states]
    passes, run = [], tiny_model.runtime.run
    monkeypatch.setattr(tiny_model.runtime, "run", lambda requests: passes.append(requests) or run(requests))
    for decision, expected in zip(tiny_model.decide_many(states, SCHEMA), alone, strict=True):
        assert probabilities(decision) == pytest.approx(expected, abs=1e-4)
    assert len(passes) < 10
    endless = itertools.count()
    next(tiny_model.decide_many(endless, SCHEMA))
    assert next(endless) <= 64


def test_decide_many_gives_the_answers_before_a_bad_state_and_names_it(tiny_model):
    decisions = tiny_model.decide_many(["a", "b", b"c"], SCHEMA)
    assert len([next(decisions), next(decisions)]) == 2
    with pytest.raises(sayso.SaysoError, match=r"states\[2\].*bytes"):
        next(decisions)
    with pytest.raises(sayso.SaysoError, match="use decide"):
        tiny_model.decide_many("one text", SCHEMA)


def test_threads_share_a_model(tiny_model):
    def decide(n):
        return probabilities(tiny_model.decide(f"state {n} " * n, {"q": Choice(f"{n % 3}?", REFUNDS)}))

    with ThreadPoolExecutor(6) as pool:
        for n, found in enumerate(list(pool.map(decide, range(36)))):
            assert found == pytest.approx(decide(n), abs=1e-4)


def endless_list():
    looped = []
    looped.append(looped)
    return looped


@pytest.mark.parametrize(
    ("state", "schema", "settings", "message"),
    [
        ("a", {"team": Choice("?", [])}, {}, "team"),
        ("a", {"team": Choice("?", ["x", "x"])}, {}, "team"),
        ("a", SCHEMA, {"scoring": "best"}, "no scoring 'best'"),
        ("a", SCHEMA, {"temperature": -1}, "temperature"),
        ({"a": {1, 2}}, SCHEMA, {}, "type set"),
        (float("nan"), SCHEMA, {}, "JSON"),
        (endless_list(), SCHEMA, {}, "32 levels"),
        ("\udc80", SCHEMA, {}, "not a valid character"),
    ],
)
def test_bad_input(tiny_model, state, schema, settings, message):
    with pytest.raises(sayso.SaysoError, match=message):
        tiny_model.decide(state, schema, **settings)


def test_json_keeps_true_apart_from_its_spelling(tiny_model):
    answers = tiny_model.decide(STATE, SCHEMA).to_dict()["answers"]
    assert list(answers["mixed"]["probabilities"]) == ["true", '"true"', "2", "20", "null"]
    assert list(answers["outcome"]["probabilities"]) == REFUNDS


def test_a_mistyped_field_is_told_the_fields(tiny_model):
    decision = tiny_model.decide(STATE, {"refund": SCHEMA["refund"]})
    with pytest.raises(KeyError, match=r"no field 'refnud'\. The fields are 'refund'"):
        decision["refnud"]
