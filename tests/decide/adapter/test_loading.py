"""Choosing an adapter, and what fits and labelling runs remember of it."""

import json
import pickle
import shutil

import numpy as np
import pytest

import sayso
from sayso import SaysoError, YesNo
from sayso.checkpoint.adapter import read_adapter
from sayso.checkpoint.source import find_checkpoint
from sayso.decide.decider import DecideSettings
from sayso.label.labeller import ship as ship_model
from sayso.learn.training.distillation import choose_teacher
from sayso.schema import read_schema
from sayso.tables import TableError
from tests.adapters import PROMPT, write_decision_adapter
from tests.label.labels import StopError, read_back, stop_after, text_file, texts
from tests.label.test_journal import released_run
from tests.learn.tickets import SCHEMA, tickets
from tests.scripted import Scripted

STATE = "PARCEL LOST!!!!!!"
NEW = {"new": YesNo("Is it new?")}


def test_auto_takes_the_shipped_adapter_only_where_it_applies(tiny_folder, load, adapter_files, ship):
    assert load(adapter="auto").adapter is None  # it is for other weights
    ship(adapter_files[0])
    model = load(adapter="auto")
    assert model.adapter == read_adapter(adapter_files[0]).name and "adapter" in repr(model)
    assert model.decide(STATE, SCHEMA).answers == load().decide(STATE, SCHEMA).answers
    assert load(adapter=None).adapter is None

    own = Scripted(lambda _: {}, model.runtime.info.vocabulary)
    assert sayso.load(tiny_folder, runtime=own).adapter is None
    with pytest.raises(SaysoError, match="'scripted' cannot apply an adapter"):
        sayso.load(tiny_folder, runtime=own, adapter=adapter_files[0])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"header": {"fingerprint": "other"}}, "has other weights"),
        ({"header": {"prompt": None}}, "no prompt"),
        ({"header": {"prompt": PROMPT | {"example": 1}}}, "prompt is not text"),
        ({"header": {"yes_no_depth": 3}}, "from 1 to 2"),
        ({"tensors": {"readout.yes": np.zeros(3, np.float32)}}, r"no readout.yes of the shape \(64,\)"),
    ],
)
def test_a_file_that_does_not_suit_is_refused_at_once(tiny_folder, load, tmp_path, changes, message):
    write_decision_adapter(tmp_path / "a", find_checkpoint(tiny_folder), **changes)
    with pytest.raises(SaysoError, match=message):
        load(adapter=tmp_path / "a")


@pytest.mark.parametrize("choice", ["off", True, "."])
def test_what_is_no_adapter_is_refused_before_the_model_is_looked_for(choice):
    with pytest.raises(SaysoError, match=r"There is no adapter.*'auto', None"):
        sayso.load("no/such/folder/here", adapter=choice)


def test_the_flag(run, tiny_folder, load, adapter_files, ship):
    ship(adapter_files[1])
    for flags, model, isolate in [
        ("", load(adapter="auto"), True),
        ("--adapter none", load(adapter=None), True),
        (f"--adapter {adapter_files[0]} --no-isolate", load(), False),
    ]:
        out, _ = run(f"decide Late -s support-triage -m {tiny_folder} --json {flags}")
        expected = model.decide("Late", "support-triage", isolate=isolate).to_dict()
        assert json.loads(out)["answers"] == expected["answers"]


def test_the_choice_travels_with_a_model(tiny_folder, load, adapter_files, ship, tmp_path):
    ship(adapter_files[1])
    own = shutil.copy(adapter_files[0], tmp_path)
    choices = ("auto", None, own)
    models = [load(adapter=choice) for choice in choices]
    shipments = [pickle.dumps(ship_model(tiny_folder, adapter=choice)) for choice in choices]
    (tmp_path / "adapter.safetensors").unlink()
    for model, shipment in zip(models, shipments, strict=True):
        assert pickle.loads(pickle.dumps(model)).adapter == model.adapter
        assert pickle.loads(shipment).open("auto", "auto", None, 1).identity == model.jobs.decider.identity
    assert len({model.jobs.decider.identity for model in models}) == 3


@pytest.mark.parametrize("isolate", [None, False])
def test_a_fit_outlives_a_change_of_adapter(load, adapter_files, ship, tmp_path, isolate):
    ship(adapter_files[0])
    fitted = load(adapter="auto").fit(tickets(40), SCHEMA, isolate=isolate)
    fitted.save(tmp_path / "fit")
    expected = fitted.decide(STATE).answers
    assert fitted.jobs.fit.isolate == (isolate is None) and expected["team"].value == "shipping"

    ship(adapter_files[1])
    for choice in ("auto", None):
        found = sayso.load(tmp_path / "fit", adapter=choice, threads=1).decide(STATE, SCHEMA | NEW).answers
        assert found == expected | load(adapter=choice).decide(STATE, NEW).answers

    shipment = ship_model(tmp_path / "fit")
    shutil.rmtree(tmp_path / "fit")
    assert shipment.open("auto", "auto", None, 1).fit.adapter.name == fitted.adapter


def test_a_fitted_fields_likelihoods_are_the_bare_models(load):
    fitted = load().fit(tickets(20), SCHEMA)
    found, bare = (m.decide(STATE, SCHEMA, scoring="likelihood") for m in (fitted, load(adapter=None)))
    for name, answer in fitted.decide(STATE).answers.items():
        assert found[name].probabilities == answer.probabilities
        assert found[name].log_likelihoods == bare[name].log_likelihoods


def test_a_fit_of_the_bare_model_stays_on_it(load, adapter_files, tmp_path):
    fitted = load(adapter=None).fit(tickets(20), SCHEMA, isolate=False)
    fitted.save(tmp_path)
    found = sayso.load(tmp_path, adapter=adapter_files[0], threads=1).decide(STATE, SCHEMA | NEW).answers
    assert found == fitted.decide(STATE).answers | load().decide(STATE, NEW).answers


def test_a_fits_copy_is_checked_and_replaced_with_it(load, adapter_files, tmp_path):
    load().fit(tickets(20), SCHEMA).save(tmp_path)
    (copy,) = tmp_path.glob("adapter-*")
    assert copy.read_bytes() == adapter_files[0].read_bytes()
    for spoil in (lambda: shutil.copy(adapter_files[1], copy), copy.unlink):
        spoil()
        with pytest.raises(SaysoError, match=rf"damaged \({copy.name} is missing or was changed"):
            sayso.load(tmp_path)
    shutil.copy(adapter_files[0], copy)
    load(adapter=None).fit(tickets(20), SCHEMA).save(tmp_path)
    assert not copy.exists()


def test_a_run_resumes_only_with_its_own_adapter_and_layout(load, adapter_files, tmp_path):
    source, output = text_file(tmp_path / "in.csv", texts(50)), tmp_path / "out.csv"
    with pytest.raises(StopError):
        load().label(source, SCHEMA, output=output, progress=stop_after(20))
    for other in (None, adapter_files[1]):
        with pytest.raises(TableError, match="The adapter changed"):
            load(adapter=other).label(source, SCHEMA, output=output)
    with pytest.raises(TableError, match="The settings changed"):
        load().label(source, SCHEMA, output=output, isolate=False)
    assert load().label(source, SCHEMA, output=output, isolate=True).resumed >= 20


def test_a_teacher_goes_on_as_its_run_began(load, adapter_files, ship):
    ship(adapter_files[0])
    decider, bare = (load(adapter=choice).jobs.decider for choice in ("auto", None))
    new, released = choose_teacher(decider, None), choose_teacher(decider, bare.engine.checkpoint.fingerprint)
    assert (new.decider, new.isolate) == (decider, None) and choose_teacher(decider, new.identity) == new
    assert new.identity != choose_teacher(bare, None).identity != released.identity == bare.identity
    schema, settings = read_schema(SCHEMA), DecideSettings(released.isolate)
    assert released.decider.prompt_tokens(schema, settings) == bare.prompt_tokens(
        schema, DecideSettings(False)
    )


def test_a_released_run_finishes_on_the_bare_model_in_the_shared_layout(load, adapter_files, ship, tmp_path):
    ship(adapter_files[0])
    model = load(adapter="auto")
    source, output, saved = released_run(model, "decide", tmp_path, "w8a8")
    with pytest.raises(TableError, match="adapter changed"):
        load(adapter=adapter_files[1]).label(source, SCHEMA, output=output)
    with pytest.raises(StopError):
        model.label(source, SCHEMA, output=output, progress=stop_after(len(saved) + 1))
    assert model.label(source, SCHEMA, output=output).resumed > len(saved)
    load(adapter=None).label(source, SCHEMA, output=tmp_path / "bare.csv", isolate=False)
    assert read_back(output)[len(saved) :] == read_back(tmp_path / "bare.csv")[len(saved) :]


def test_a_released_run_refuses_a_fit_that_was_made_since(load, tmp_path):
    model, schema = load(adapter=None), {"x": sayso.Choice("Which?", ["refund", "refund denied"])}
    source, output, _ = released_run(model, "decide", tmp_path, "w8a8")
    rows = [{"state": f"text {n}", "gold": {"x": "refund" + " denied" * (n % 2)}} for n in range(12)]
    with pytest.raises(TableError, match=r"The model and .* changed"):
        model.fit(rows, schema).label(source, output=output)
