"""Bundles of causal models, against their sources."""

import shutil

import pytest

from sayso import Choice, ContextError, SaysoError, Score, YesNo
from sayso.export import export
from tests.export.cases import ROWS, SCHEMA, TEXTS, assert_same, follow, load
from tests.tiny import tiny_checkpoint

AWKWARD = {
    "a": Choice("Which?", ["refund", "refund denied", "refund approved", 'a"b', "在线", 2, 20, True, "true"]),
    "only": Choice("Which?", ["one"]),
    "a name that is too long to go with its options": Score("How?", ["calm", "furious"]),
}


def assert_scores_alike(bundle, source, text, schema, **settings):
    found = bundle.decide(text, schema, **settings)
    expected = source.decide(text, schema, scoring="likelihood", **settings)
    assert_same(found, expected, 2e-4)
    for name in schema:
        assert found[name].log_likelihoods == pytest.approx(expected[name].log_likelihoods, abs=1e-3)
    return found


@pytest.mark.parametrize("isolate", [False, True])
@pytest.mark.parametrize("schema", [SCHEMA, AWKWARD, {"refund": YesNo("Money back?")}])
def test_log_likelihoods_are_those_of_the_source(tiny_model, scorer_bundle, schema, isolate):
    bundle = load(scorer_bundle)
    for text in TEXTS[2:]:
        assert_scores_alike(bundle, tiny_model, text, schema, isolate=isolate)


@pytest.mark.parametrize(
    ("architecture", "config"),
    [
        ("qwen2", {"tie_word_embeddings": False}),
        ("qwen3", {}),
        ("mistral", {"sliding_window": 8, "tokenizer": "sentencepiece"}),
        ("granitemoehybrid", {}),
    ],
)
def test_each_architecture_exports(architecture, config, tmp_path):
    source = tiny_checkpoint(tmp_path / "source", architecture, **config)
    export(source, tmp_path / "bundle", buckets=[320], batch=3, threads=1)
    assert_scores_alike(load(tmp_path / "bundle"), load(source, precision="fp32"), TEXTS[0], SCHEMA)


def test_a_decision_reports_its_branches_and_calls(tiny_model, scorer_bundle):
    bundle = load(scorer_bundle)
    found = assert_scores_alike(bundle, tiny_model, TEXTS[0], {"n": Choice("Which?", list(range(10)))})
    assert (found.usage.branches, found.usage.model_calls) == (10, 3)
    assert bundle.runtime.calls == {256: 3}
    assert found.to_dict()["usage"].items() >= {"branches": 10, "model_calls": 3}.items()


@pytest.mark.parametrize(
    ("text", "schema", "message"),
    [
        ("~" * 300, SCHEMA, r"bucket is 384\..*--buckets 256,384,512 --batch 4"),
        ("", {"a": Choice("Which?", ["~" * 20, "b"])}, r"Field 'a'.* up to 16\..*--option-tokens 32"),
    ],
    ids=["state", "option"],
)
def test_what_does_not_fit_gives_a_command_that_makes_room(
    run, tiny_model, scorer_bundle, tmp_path, text, schema, message
):
    folder = shutil.copytree(scorer_bundle, tmp_path / "bundle")
    with pytest.raises(ContextError, match=message) as error:
        load(folder).decide(text, schema)
    follow(error.value, run)
    assert_scores_alike(load(folder), tiny_model, text, schema)


def test_a_state_is_cut_to_the_largest_bucket_on_request(scorer_bundle):
    bundle = load(scorer_bundle)
    cut = bundle.decide("~" * 5000, SCHEMA, truncate=True)
    assert_same(cut, bundle.decide("~" * (5000 - cut.tokens_cut), SCHEMA))
    with pytest.raises(ContextError, match="take 385 tokens"):
        bundle.decide("~" * (5001 - cut.tokens_cut), SCHEMA)
    assert bundle.decide("~" * 3100, {"late": YesNo("Late?")}).windows > 1


def test_a_scorer_only_decides(scorer_bundle):
    bundle = load(scorer_bundle)
    with pytest.raises(SaysoError, match="decide but not generate"):
        bundle.generate("Hello")
    with pytest.raises(SaysoError, match="cannot be fitted"):
        bundle.fit(ROWS, SCHEMA)
