import json
import shutil
import warnings
from dataclasses import replace
from pathlib import Path

import pytest

import sayso
from sayso import SaysoError
from sayso.decide.decider import Decider
from sayso.decide.fit import Base
from sayso.decide.fit_folder import fit_digest, read_fit, save_fit
from sayso.jobs import Jobs
from tests.learn.tickets import SCHEMA, tickets
from tests.tiny import tiny_checkpoint

SAMPLES = Path(__file__).parent / "samples"
STATE = "x1 PARCEL LOST PARCEL LOST"


@pytest.fixture(scope="module")
def fitted(tiny_model):
    return tiny_model.fit(tickets(30), SCHEMA)


@pytest.fixture
def saved(fitted, tmp_path):
    fitted.save(tmp_path / "deep" / "triage")
    return tmp_path / "deep" / "triage"


def edit(folder, change):
    manifest = json.loads((folder / "fit.json").read_text())
    change(manifest)
    (folder / "fit.json").write_text(json.dumps(manifest))


def test_a_saved_fit_gives_the_same_answers(fitted, saved):
    loaded = sayso.load(saved)
    assert loaded.runtime.info.precision == "fp32"
    assert loaded.fit_summary == fitted.fit_summary
    for name, answer in loaded.decide(STATE).answers.items():
        assert answer.probabilities == pytest.approx(fitted.decide(STATE)[name].probabilities, abs=1e-5)
        assert answer.calibrated
    assert sorted(path.suffix for path in saved.iterdir()) == [".json", ".safetensors"]


def test_it_loads_at_another_precision(fitted, saved):
    with pytest.warns(UserWarning, match="fitted at fp32 and runs at int8"):
        answer = sayso.load(saved, precision="int8").decide(STATE)["team"]
    assert answer.probabilities == pytest.approx(fitted.decide(STATE)["team"].probabilities, abs=0.05)


def test_format_1_still_gives_the_answers_that_it_gave(smol):
    fitted = sayso.Model(Jobs(smol.jobs.engine, read_fit(SAMPLES / "fit-1")))
    for case in json.loads((SAMPLES / "fit-1-answers.json").read_text()):
        for name, answer in fitted.decide(case["state"]).answers.items():
            expected = case["answers"][name]
            assert answer.to_dict()["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-3)
            assert (answer.calibrated, answer.abstained) == (expected["calibrated"], expected["abstained"])
    assert fitted.fit_summary.fields["team"].method == "head"


def test_a_form_in_format_1_still_gives_the_answers_that_it_gave(smol):
    fitted = sayso.Model(Jobs(smol.jobs.engine, read_fit(SAMPLES / "fit-1-form")))
    stored = json.loads((SAMPLES / "fit-1-form-answers.json").read_text())
    for state, expected in stored["states"].items():
        found = fitted.extract(state, stored["schema"])
        assert found.values == expected["values"]
        assert found["order.team"].probabilities == pytest.approx(expected["team"], abs=1e-3)
        assert found["tags"].probabilities == pytest.approx(expected["tags"], abs=1e-3)
        assert found["code"].presence == pytest.approx(expected["code"], abs=1e-3)


def test_format_1_keeps_its_digest_even_when_saved_again(tmp_path):
    stored = json.loads((SAMPLES / "fit-1" / "fit.json").read_text("utf-8"))
    fit = read_fit(SAMPLES / "fit-1")
    assert (fit.base.runtime, fit.adapter, fit_digest(fit)) == (None, None, stored["checksum"])
    save_fit(fit, tmp_path)
    assert json.loads((tmp_path / "fit.json").read_text("utf-8")) == stored


def test_format_2_still_gives_the_answers_that_it_gave():
    fit = read_fit(SAMPLES / "fit-2")
    assert (fit.base.runtime, fit.base.precision, fit.adapter) == ("openvino", "fp32", None)
    assert fit_digest(fit) == json.loads((SAMPLES / "fit-2" / "fit.json").read_text("utf-8"))["checksum"]
    base = sayso.load(SAMPLES.parents[1] / "learn" / "samples" / "marker-1", precision="fp32")
    fitted = sayso.Model(Jobs(base.jobs.engine, fit))
    for state, expected in json.loads((SAMPLES / "fit-2-answers.json").read_text()).items():
        assert fitted.decide(state)["team"].probabilities == pytest.approx(expected, abs=1e-4)


def test_format_2_keeps_its_guards_and_what_it_knew_of_its_texts():
    fit = read_fit(SAMPLES / "fit-2-guarded")
    assert (
        fit_digest(fit) == json.loads((SAMPLES / "fit-2-guarded" / "fit.json").read_text("utf-8"))["checksum"]
    )
    assert fit.columns == ("message",) and fit.fields["team"].promised and fit.fields["urgent"].guard.rare
    base = sayso.load(SAMPLES.parents[1] / "learn" / "samples" / "marker-1", precision="fp32")
    fitted = sayso.Model(Jobs(base.jobs.engine, fit))
    for state, expected in json.loads((SAMPLES / "fit-2-guarded-answers.json").read_text()).items():
        decision = fitted.decide(state)
        answers = {name: [answer.value, answer.abstained] for name, answer in decision.answers.items()}
        assert {
            "seen": fit.has_seen(state),
            "unfamiliar": decision.unfamiliar,
            "answers": answers,
        } == expected


def test_a_fit_records_what_ran_it(saved):
    manifest = json.loads((saved / "fit.json").read_text())
    assert manifest["fit_format"] == 2
    assert [manifest["base"][key] for key in ("runtime", "precision", "adapter")] == [
        "openvino",
        "fp32",
        None,
    ]


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({}, None),
        ({"runtime": None}, None),
        ({"runtime": None, "precision": "w8a8"}, "at w8a8 and runs at fp32"),
        ({"runtime": "torch"}, "at fp32 on torch and runs at fp32 on openvino"),
    ],
)
def test_another_precision_or_runtime_is_reported(fitted, change, difference):
    warning = replace(fitted.jobs.fit.base, **change).drift_warning("triage", fitted.jobs.engine)
    assert warning == (difference and f"triage was fitted {difference}, so its probabilities may drift.")


def test_a_later_prompt_does_not_reach_a_stored_fit(fitted, tiny_model, saved, monkeypatch):
    expected = fitted.decide(STATE).values
    monkeypatch.delattr("sayso.decide.readers.reader.write_prompt")
    assert sayso.Model(Jobs(tiny_model.jobs.engine, read_fit(saved))).decide(STATE).values == expected


def test_identity_follows_the_weights_and_the_fit(tiny_model, fitted, saved):
    other = tiny_model.fit(tickets(10), SCHEMA)
    assert len({model.jobs.decider.identity for model in (tiny_model, fitted, other)}) == 3
    edit(saved, lambda manifest: manifest["base"].update(name="/moved"))
    assert Decider(tiny_model.jobs.engine, read_fit(saved)).identity == fitted.jobs.decider.identity


def test_a_moved_base_is_found_beside_the_folder_or_asked_for(tiny_folder, saved):
    edit(saved, lambda manifest: manifest["base"].update(name="/not/here/base"))
    with pytest.raises(SaysoError, match=r"needs that very model.*Set base\.name"):
        sayso.load(saved)
    shutil.copytree(tiny_folder, saved.parent / "base")
    assert sayso.load(saved).decide(STATE)["team"].value == "shipping"


def test_other_weights_are_refused(saved, tmp_path):
    other = tiny_checkpoint(tmp_path / "other", "qwen2")
    edit(saved, lambda manifest: manifest["base"].update(name=str(other)))
    with pytest.raises(SaysoError, match="has other weights"):
        sayso.load(saved)
    with pytest.raises(SaysoError, match="has other weights"):
        Decider(sayso.load(other).jobs.engine, read_fit(saved))


def heads(folder):
    return next(folder.glob("*.safetensors"))


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: heads(folder).unlink(),
        lambda folder: heads(folder).write_bytes(heads(folder).read_bytes()[:-1] + b"\x01"),
        lambda folder: (folder / "fit.json").write_text('{"fit_format": 1, "ba'),
        lambda folder: (folder / "fit.json").write_text("[]"),
        lambda folder: edit(folder, lambda m: m.pop("base")),
        lambda folder: edit(folder, lambda m: m.update(heads="../other")),
        lambda folder: edit(folder, lambda m: m["base"].update(name=None)),
        lambda folder: edit(folder, lambda m: m["schema"]["questions"]["team"].update(instructions="Who?")),
    ],
)
def test_damage_is_refused(saved, damage):
    damage(saved)
    with pytest.raises(SaysoError, match=r"is damaged .*fit again"):
        sayso.load(saved)


def test_a_newer_format_is_refused(saved):
    edit(saved, lambda manifest: manifest.update(fit_format=3))
    with pytest.raises(SaysoError, match=r"format 3.*Upgrade"):
        sayso.load(saved)


def test_saving_replaces_only_a_fit(tiny_model, fitted, saved, tmp_path):
    (saved / "notes.txt").write_text("mine")
    tiny_model.fit(tickets(10), SCHEMA).save(saved)
    assert read_fit(saved).summary["fields"]["team"]["labels"] == 10
    assert sorted(path.suffix for path in saved.iterdir()) == [".json", ".safetensors", ".txt"]
    (tmp_path / "fit.json").write_text('{"shoe": 42}')
    for place in (saved / "notes.txt", saved / "notes.txt" / "below", saved.parent, tmp_path, "", None):
        with pytest.raises(SaysoError):
            fitted.save(place)
    assert (saved / "notes.txt").read_text() == "mine"
    with pytest.raises(SaysoError, match="has not been fitted"):
        tiny_model.save(tmp_path / "new")


def test_a_failed_save_leaves_what_was_there(tiny_model, saved, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    before, other = sorted(saved.parent.rglob("*")), tiny_model.fit(tickets(10), SCHEMA)
    monkeypatch.setattr("os.fsync", full)
    for place in (saved, saved.parent / "new"):
        with pytest.raises(SaysoError, match="the disk is full"):
            other.save(place)
    assert sorted(saved.parent.rglob("*")) == before
    assert read_fit(saved).summary["fields"]["team"]["labels"] == 30


@pytest.mark.parametrize(("device", "expected"), [(None, ["w8a8", "int8"]), ("cuda", ["auto", "auto"])])
def test_a_fit_keeps_its_precision_where_that_runs(device, expected):
    assert [Base("m", None, "", fit).usual_precision("auto", device) for fit in ("w8a8", "int8")] == expected


@pytest.mark.parametrize("runtime", ["auto", "native"])
@pytest.mark.parametrize("precision", ["w8a8", "w4a8"])
def test_a_fit_keeps_its_native_precision_whatever_the_file_would_get(runtime, precision):
    assert Base("m", None, "", precision).usual_precision(runtime, None) == precision


def test_a_first_release_fit_at_w8a8_runs_natively_with_no_warning(fitted, tmp_path):
    fit = fitted.jobs.fit
    save_fit(replace(fit, base=replace(fit.base, precision="w8a8", runtime=None, digest=None)), tmp_path)
    assert json.loads((tmp_path / "fit.json").read_text())["fit_format"] == 1
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        loaded = sayso.load(tmp_path)
    assert (loaded.runtime.info.name, loaded.runtime.info.precision) == ("native", "w8a8")
    assert loaded.decide(STATE)["team"].value == "shipping"


def test_weights_that_differ_only_outside_the_fingerprint_are_refused(fitted, tmp_path):
    fit = fitted.jobs.fit
    save_fit(replace(fit, base=replace(fit.base, digest="0" * 64)), tmp_path)
    with pytest.raises(SaysoError, match="other weights"):
        sayso.load(tmp_path)


def test_the_next_save_clears_what_a_killed_one_left(fitted, tmp_path):
    (tmp_path / ".out.0123456789ab.sayso-partial" / "draft").mkdir(parents=True)
    (tmp_path / f"heads-{'0' * 16}.safetensors").touch()
    fitted.save(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {
        "fit.json",
        json.loads((tmp_path / "fit.json").read_text())["heads"],
    }
