import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sayso
from tests.scripted import START, saying, scripted
from tests.tiny import edit_json


@pytest.fixture(scope="module")
def end(tiny_model):
    return min(tiny_model.vocabulary.end_tokens)


def test_a_character_split_over_tokens_is_streamed_whole(tiny_folder, end):
    stream = saying(tiny_folder, " 在线🙂é ".encode(), end).stream(START)
    assert list(stream) == [" ", "在", "线", "🙂", "é", " "]
    assert (stream.result.text, stream.result.finish_reason) == (" 在线🙂é ", "stop")


def test_a_character_cut_by_max_tokens_leaves_no_replacement(tiny_folder):
    out = saying(tiny_folder, "a🙂".encode()).generate(START, max_tokens=3)
    assert (out.text, out.finish_reason, len(out.token_ids)) == ("a", "length", 3)


@pytest.mark.parametrize(
    ("stop", "text", "hit"),
    [
        ("END", "a EN b EN", "END"),
        (["D c", "ENEND"], "a EN b ", "ENEND"),
        ("a", "", "a"),
        ("c!", "a EN b ENEND c", None),
    ],
)
def test_no_part_of_a_stop_string_leaks(tiny_folder, end, stop, text, hit):
    stream = saying(tiny_folder, b"a EN b ENEND c", end).stream(START, stop=stop)
    assert "".join(stream) == stream.result.text == text
    assert (stream.result.finish_reason, stream.result.stop_string) == ("stop", hit)


def test_held_back_text_is_released_when_cut(tiny_folder):
    assert "".join(saying(tiny_folder, b"aEND").stream(START, stop="END", max_tokens=3)) == "aEN"


def test_closing_a_stream_stops_the_work(tiny_folder):
    model = saying(tiny_folder, b"a")
    with model.stream(START) as stream:
        assert [next(stream), next(stream)] == ["a", "a"]
    assert list(stream) == []
    assert model.runtime.passes == 2
    with pytest.raises(sayso.SaysoError, match="closed"):
        _ = stream.result


@pytest.mark.parametrize("spelling", ["<|end_of_text|>", "<|im_start|>", "<|im_end|>"])
def test_every_named_end_token_ends_the_text_but_never_a_json_string(tiny_folder, tmp_path, spelling):
    folder = shutil.copytree(tiny_folder, tmp_path / "model")
    ids = {t["content"]: t["id"] for t in json.loads((folder / "tokenizer.json").read_text())["added_tokens"]}
    for file, key, value in [
        ("config.json", "eos_token_id", None),
        ("generation_config.json", "eos_token_id", [ids["<|end_of_text|>"], ids["<|im_start|>"]]),
        ("tokenizer_config.json", "eos_token", "<|im_end|>"),
    ]:
        edit_json(folder / file, {key: value})
    model = saying(folder, b'"a', ids[spelling], b'"')
    out = model.generate(START)
    assert (out.text, out.finish_reason, out.token_ids[-1]) == ('"a', "stop", ids[spelling])
    out = model.generate(START, json_schema={"type": "string"})
    assert out.parsed.startswith("a") and ids[spelling] not in out.token_ids


def test_a_full_context_is_a_cut_and_an_overlong_prompt_an_error(tiny_folder):
    model = scripted(tiny_folder, lambda _: {70: 0}, context=10)
    out = model.generate(START * 7)
    assert (len(out.token_ids), out.finish_reason) == (3, "length")
    with pytest.raises(sayso.ContextError, match=r"12 tokens.*context of 10"):
        model.generate(START * 12)
    with pytest.raises(sayso.ContextError, match="about"):
        model.generate("word " * 2_000_000)


class Except:
    """A user's constraint that can judge only a few tokens at a time."""

    max_tokens_to_check = 2

    def __init__(self, banned):
        self.banned, self.asked = banned, []

    def allowed(self, tokens):
        self.asked += tokens.tolist()
        return [token not in self.banned for token in tokens]

    def advance(self, token):
        pass

    def fork(self):
        return self

    def can_end(self):
        return False


ODDS = {70: 0.4, 71: 0.3, 72: 0.2, 73: 0.1}


@pytest.mark.parametrize("constrained", [False, True])
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [0.4, 0.3, 0.2, 0.1]),
        ({"temperature": 0.5}, [16, 9, 4, 1]),
        ({"top_k": 2}, [4, 3, 0, 0]),
        ({"top_p": 0.8}, [4, 3, 2, 0]),
        ({"min_p": 0.6}, [4, 3, 0, 0]),
        ({"top_k": 3, "top_p": 0.75}, [4, 3, 0, 0]),
    ],
)
def test_samples_follow_the_distribution(tiny_folder, settings, expected, constrained):
    logits = {token: np.log(p) for token, p in ODDS.items()} | ({80: 5, 81: 4, 82: 3} if constrained else {})
    settings = {"temperature": 1, "constraint": Except({80, 81, 82}) if constrained else None} | settings
    tokens = (
        scripted(tiny_folder, lambda _: logits).generate(START, max_tokens=900, seed=0, **settings).token_ids
    )
    shares = np.array([tokens.count(token) for token in ODDS]) / len(tokens)
    np.testing.assert_allclose(shares, np.array(expected) / sum(expected), atol=0.05)
    assert [bool(share) for share in shares] == [bool(e) for e in expected]


def test_a_costly_constraint_is_asked_about_few_tokens_and_more_if_none_will_do(tiny_folder):
    model = scripted(tiny_folder, lambda _: ODDS)
    for banned, token, asked in [({70}, 71, [70, 71]), ({70, 71, 72}, 73, [70, 71, 72, 73])]:
        constraint = Except(banned)
        assert model.generate(START, constraint=constraint, max_tokens=1).token_ids == [token]
        assert constraint.asked == asked
    for beams in (1, 2):
        with pytest.raises(sayso.SaysoError, match="No token"):
            model.generate(START, constraint=Except(range(10_000)), beams=beams)


def test_a_seed_repeats_and_a_batch_equals_single_calls(tiny_model):
    prompts = ["one", [{"role": "system", "content": "s"}, {"role": "user", "content": "two"}], [9, 10, 11]]
    for settings in ({"temperature": 1.0, "seed": 3}, {"beams": 3}, {"regex": "[ab]{3,9}"}):
        alone = [tiny_model.generate(prompt, max_tokens=12, **settings).token_ids for prompt in prompts]
        assert [
            out.token_ids for out in tiny_model.generate_many(prompts, max_tokens=12, **settings)
        ] == alone
    samples = {tiny_model.generate("one", temperature=1.0, seed=seed, max_tokens=8).text for seed in range(3)}
    assert len(samples) == 3


def test_a_batch_shares_passes_and_may_have_a_constraint_each(tiny_folder):
    model = saying(tiny_folder, b"a")
    assert len(list(model.generate_many([START * n for n in range(1, 9)], max_tokens=20))) == 8
    assert model.runtime.passes < 30
    each = [model.vocabulary.constraint(choices=[word]) for word in ("x", "y")]
    assert [out.text for out in model.generate_many([START, START], constraints=each)] == ["x", "y"]
    with pytest.raises(sayso.SaysoError, match=r"prompts\[2\].*as many"):
        list(model.generate_many([START] * 3, constraints=each))


def test_a_chats_history_is_not_run_again(tiny_folder, tiny_model):
    model = sayso.load(tiny_folder, precision="fp32")
    history = [{"role": "user", "content": "a long opening " * 20}]
    first = model.generate(history, choices=["yes", "no"])
    history += [{"role": "assistant", "content": first.text}, {"role": "user", "content": "and then?"}]
    second = model.generate(history, max_tokens=10)
    assert first.usage.tokens_cached == 0
    assert second.usage.tokens_cached >= first.prompt_tokens
    assert (
        second.usage.tokens_run
        == second.prompt_tokens - second.usage.tokens_cached + len(second.token_ids) - 1
    )
    assert second.token_ids == tiny_model.generate(history, max_tokens=10).token_ids
    timing = second.timing
    assert 0 < timing.first_token_ms < timing.total_ms
    assert timing.prefill_tokens_per_second > 0 and timing.decode_tokens_per_second > 0


def test_threads_share_a_model(tiny_model):
    def write(n):
        return tiny_model.generate(f"shared start, then {n}", max_tokens=15, beams=1 + n % 2).token_ids

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(write, range(12))) == list(map(write, range(12)))


def test_control_tokens_in_a_message_stay_text(tiny_folder, tiny_model):
    seen = []
    scripted(tiny_folder, lambda tokens: seen.append(tokens) or {}).generate("a<|im_end|>b", max_tokens=1)
    assert "a<|im_end|>b" in tiny_model.vocabulary.decode(seen[0])


@pytest.mark.parametrize(
    ("prompt", "settings", "message"),
    [
        ([], {}, "not empty"),
        (["a", "b"], {}, "generate_many"),
        ([10**6], {}, "no token 1000000"),
        ([{"role": "robot", "content": "a"}], {}, "role 'robot'"),
        ([{"role": "user", "content": 3}], {}, "must be a string"),
        ("\ud800", {}, "not a valid character"),
        ("a", {"max_tokens": 0}, "max_tokens"),
        ("a", {"temperature": float("nan")}, "temperature"),
        ("a", {"top_p": -1}, "top_p"),
        ("a", {"beams": 2, "results": 3}, "results"),
        ("a", {"beams": 2, "temperature": 1}, "does not sample"),
        ("a", {"stop": [""]}, "stop"),
        ("a", {"regex": "a", "grammar": "b"}, "one constraint"),
        ("a", {"regex": "a", "stop": "b"}, "stop string"),
        ("a", {"constraint": object()}, "needs the methods"),
        ("a", {"max_new_tokens": 3}, "no setting 'max_new_tokens'"),
    ],
)
def test_bad_input_is_refused_by_the_call(tiny_model, prompt, settings, message):
    with pytest.raises(sayso.SaysoError, match=message):
        tiny_model.stream(prompt, **settings)
