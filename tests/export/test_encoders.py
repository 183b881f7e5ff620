"""Bundles of encoders, against their sources."""

import csv
import json
import shutil

import pytest

from sayso import ContextError, SaysoError, YesNo
from sayso.export import export
from tests.export.cases import ROWS, SCHEMA, TEXTS, assert_same, follow, load, manifest
from tests.server.serving import QUESTIONS, serving
from tests.tiny_encoders import tiny_encoder


@pytest.mark.parametrize(
    ("source", "bundle"),
    [("modernbert", "marker_bundle"), ("trained", "trained_bundle"), ("sentence", "sentence_bundle")],
)
def test_a_bundle_answers_as_its_source_does(sources, source, bundle, request):
    source, bundle = load(sources / source, precision="fp32"), load(request.getfixturevalue(bundle))
    for settings in ({}, {"isolate": True, "temperature": 2}, {"calibrated": False}):
        for text, found in zip(TEXTS, bundle.decide_many(TEXTS, SCHEMA, **settings), strict=True):
            assert_same(found, source.decide(text, SCHEMA, **settings))
    with pytest.raises(SaysoError, match="decide but not generate"):
        bundle.generate("Hello")


@pytest.mark.parametrize("family", ["xlm-roberta", "mpnet"])
@pytest.mark.parametrize(("form", "device"), [("onnx", None), ("coreml", "replay")])
def test_a_fit_on_another_family_exports(tmp_path, family, form, device):
    fitted = load(tiny_encoder(tmp_path / "base", family), precision="fp32").fit(ROWS, SCHEMA)
    fitted.save(tmp_path / "fit")
    settings = {"buckets": [32], "precision": "fp32", "states": TEXTS[:1], "threads": 1}
    folder = export(tmp_path / "fit", tmp_path / "bundle", form, **settings).folder
    assert manifest(folder)["inputs"] == ["input_ids", "attention_mask"]
    assert_same(load(folder, device=device).decide(TEXTS[2]), fitted.decide(TEXTS[2]))


def test_a_new_question_needs_no_new_export(sources, trained_bundle):
    schema = {"renamed": SCHEMA["team"], "late": YesNo("Is the parcel late?")}
    found = load(trained_bundle).decide(TEXTS[1], schema)
    assert_same(found, load(sources / "trained", precision="fp32").decide(TEXTS[1], schema))
    assert [answer.calibrated for answer in found.answers.values()] == [True, False]


def test_the_smallest_bucket_that_covers_the_input_is_used(sources, marker_bundle):
    source, bundle = load(sources / "modernbert", precision="fp32"), load(marker_bundle)
    empty = source.decide("", SCHEMA).usage.tokens_run
    for length, bucket in ((127, 128), (128, 128), (129, 256), (256, 256)):
        bundle.runtime.calls.clear()
        found = bundle.decide(text := "~" * (length - empty), SCHEMA)
        assert (found.usage.tokens_run, bundle.runtime.calls) == (length, {bucket: 1})
        assert_same(found, source.decide(text, SCHEMA))


def test_too_long_an_input_gives_a_command_that_makes_room(marker_bundle, tmp_path, run):
    folder = shutil.copytree(marker_bundle, tmp_path / "my bundle")
    with pytest.raises(ContextError, match=r"take 3\d\d tokens.* is 256\..*--buckets 128,256,512") as error:
        load(folder).decide("~" * 300, SCHEMA)
    follow(error.value, run)
    assert load(folder).decide("~" * 300, SCHEMA).usage.tokens_run > 300


def test_default_buckets_stop_at_the_context(sources, tmp_path):
    assert export(sources / "modernbert", tmp_path / "a", threads=1).buckets == (256, 512, 1024)
    found = export(sources / "trained", tmp_path / "b", threads=1)
    assert found.buckets == (256, 512)
    assert "no bucket of 1,024" in found.notes[0]


def test_the_largest_bucket_is_a_bundles_context(marker_bundle):
    decide = load(marker_bundle).decide
    many = decide(TEXTS[0], {f"q{n}": YesNo(f"Is it order {n}?") for n in range(40)})
    assert len(many) == 40
    assert many.usage.tokens_run > 2 * 256
    cut = decide("~" * 2000, SCHEMA, truncate=True)
    assert 2000 - 256 < cut.tokens_cut < 2000 - 128
    assert_same(cut, decide("~" * (2000 - cut.tokens_cut), SCHEMA))
    with pytest.raises(ContextError, match="--buckets 128,256,512 "):
        decide("~" * 300, SCHEMA)
    assert decide("~" * 1100, SCHEMA).windows > 1  # its source cannot read that whole either


def test_a_bundle_needs_neither_its_source_nor_its_place(sources, tmp_path):
    source = shutil.copytree(sources / "trained", tmp_path / "source")
    export(source, tmp_path / "made", buckets=[64], threads=1)
    shutil.rmtree(source)
    moved = (tmp_path / "made").rename(tmp_path / "moved")
    assert_same(load(moved).decide(TEXTS[0]), load(sources / "trained", precision="fp32").decide(TEXTS[0]))


def test_half_precision_halves_the_weights(sources, trained_bundle, tmp_path):
    found = export(sources / "trained", tmp_path / "half", buckets=[64], precision="fp16", threads=1)
    assert 1e-6 < found.agreement.largest_difference < 0.01
    half, whole = (manifest(folder)["files"]["weights.bin"] for folder in (found.folder, trained_bundle))
    assert half < 0.9 * whole  # tiny tensors are mostly padding


def test_a_fit_of_hidden_states_on_a_marker_encoder_is_kept(sources, tmp_path):
    fitted = load(sources / "modernbert", precision="fp32").fit(ROWS, SCHEMA)
    fitted.save(tmp_path / "fit")
    folder = export(tmp_path / "fit", tmp_path / "bundle", buckets=[128], threads=1).folder
    assert len(manifest(folder)["hidden_layers"]) > 1
    assert manifest(folder)["fields"] == []
    assert_same(load(folder).decide(TEXTS[0]), fitted.decide(TEXTS[0]))


def test_a_fit_is_not_saved_over_a_bundle(sources, sentence_bundle):
    with pytest.raises(SaysoError, match="is an exported bundle"):
        load(sources / "sentence").save(sentence_bundle)


def test_fitting_a_bundle_points_to_its_source(marker_bundle):
    with pytest.raises(SaysoError, match=r"Fit .*modernbert instead"):
        load(marker_bundle).fit(ROWS, SCHEMA)


@pytest.mark.parametrize("bundle", ["sentence_bundle", "marker_bundle", "scorer_bundle"])
def test_eval_label_and_serve_take_a_bundle(bundle, request, tmp_path, run):
    folder = request.getfixturevalue(bundle)
    model = load(folder)
    questions = QUESTIONS if model.schema is None else None
    rows = [{"state": row["state"] + " too", "gold": {"refund": row["gold"]["refund"]}} for row in ROWS[:3]]
    expected = [model.decide(row["state"], questions).values for row in rows]
    (tmp_path / "s.json").write_text(json.dumps(QUESTIONS))
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (tmp_path / "rows.csv").write_text("text\n" + "".join(row["state"] + "\n" for row in rows))
    flags = f"--model {folder} --threads 1" + (" --schema s.json" if questions else "")

    printed, _ = run(f"eval rows.jsonl {flags} --json")
    right = sum(found["refund"] == row["gold"]["refund"] for found, row in zip(expected, rows, strict=True))
    assert json.loads(printed)["fields"]["refund"]["accuracy"] == pytest.approx(right / 3)

    run(f"label rows.csv {flags} --column text -o out.csv")
    labelled = csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    assert [row["team"] for row in labelled] == [found["team"] for found in expected]

    with serving(model) as client:
        body = {"state": rows[0]["state"]} | ({"schema": questions} if questions else {})
        assert client.post("/decide", json=body).json()["values"] == expected[0]
        refused = client.post("/decide", json=body | {"state": "~ " * 200})
        assert refused.status_code in range(400, 500)
        assert "sayso export" in refused.text
        assert str(folder.parents[1]) not in refused.text
