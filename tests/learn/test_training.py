import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sayso
from sayso import Choice, ContextError, SaysoError, YesNo
from sayso.decide.marker_layout import Marked
from sayso.jobs import Jobs
from sayso.learn import train_encoder
from sayso.learn.example_reader import read_examples
from sayso.learn.training import loop
from sayso.learn.training.batches import EncodedRow, Target, epoch
from sayso.learn.training.split import split_rows
from sayso.learn.training.validation import Validation, validate_scores
from sayso.schema import read_schema
from sayso.server.models import gather_models
from tests.learn.tickets import SCHEMA, TEAMS, tickets
from tests.tiny_encoders import tiny_encoder

SAMPLES = Path(__file__).parent / "samples"
SHORT = {"team": Choice("Team?", list(TEAMS)), "urgent": YesNo("Now?")}
SMALL = {"threads": 1, "batch_tokens": 400, "learning_rate": 0.01}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tiny_encoder(tmp_path_factory.mktemp("base"), "modernbert", num_hidden_layers=2)


@pytest.fixture(scope="module")
def trained(base, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "triage"
    return folder, train_encoder(tickets(300), folder, SHORT, model=base, epochs=4, max_error=0.1, **SMALL)


class Killed(BaseException):
    pass


def kill_at(stage, share):
    def watch(update):
        if update.stage == stage and update.share >= share:
            raise Killed

    return watch


def test_an_encoder_keeps_its_tags(base, tmp_path):
    schema = {"teams": sayso.Tags("Teams?", list(TEAMS))}
    rows = [{"state": row["state"], "gold": {"teams": [row["gold"]["team"]]}} for row in tickets(30)]
    train_encoder(rows, tmp_path / "tags", schema, model=base, epochs=1, **SMALL)
    answer = sayso.load(tmp_path / "tags").decide("late")["teams"]
    assert answer.calibrated and list(answer.probabilities) == list(TEAMS)


def test_it_learns_and_keeps_its_promise(trained):
    folder, done = trained
    found = sayso.load(folder).evaluate(tickets(100, seed=1))
    for name in SHORT:
        assert found[name].accuracy > 0.9
        assert found[name].calibrated
        assert found[name].answered > 0.5
        assert found[name].answered_error <= 0.1
    assert (done.rows, done.held_out) == (170, 130)
    assert done.fit.fields["team"].after.rows == 100
    assert [path.name for path in folder.parent.iterdir()] == ["triage"]


def test_a_moved_folder_runs_without_torch(trained, tmp_path):
    moved = shutil.copytree(trained[0], tmp_path / "moved")
    code = (
        "import sys; sys.modules['torch'] = sys.modules['transformers'] = None; import sayso; "
        "model = sayso.load(sys.argv[1]); print(model.name, model.decide('1-1 PARCEL LOST PARCEL LOST').values)"
    )
    out = subprocess.run(
        [sys.executable, "-c", code, moved], capture_output=True, text=True, check=True
    ).stdout
    assert out == f"{moved} {{'team': 'shipping', 'urgent': False}}\n"


def test_it_is_served_under_its_own_name_alone(trained):
    models = gather_models(sayso.load(trained[0]), "triage")
    assert {served.name for served in models.by_name.values()} == {"triage"}
    assert models.default.jobs.fit is not None


def test_labels_that_it_trained_on_cannot_calibrate_it(trained):
    model, rows = sayso.load(trained[0]), tickets(300)
    summary = model.fit(rows + tickets(20, seed=5)).fit_summary
    assert summary.fields["team"].labels == 130 + 20
    assert "Labels left out because the encoder was trained on them: 340." in summary.notes
    split = split_rows(read_examples(rows, read_schema(SHORT)).rows, 0.1)
    with pytest.raises(SaysoError, match="trained on all of these labels"):
        model.fit([rows[index] for index in split.train])


@pytest.mark.parametrize("family", ["bert", "modernbert", "xlm-roberta", "mpnet"])
def test_the_saved_model_is_the_one_that_was_trained(family, tmp_path):
    """Training runs in PyTorch with its markers apart. The folder runs on OpenVINO."""
    rows, start = tickets(50), tiny_encoder(tmp_path / "base", family, prefix="bert." * (family == "bert"))
    done = train_encoder(rows, tmp_path / "out", SCHEMA, model=start, epochs=1, **SMALL)
    model = sayso.load(tmp_path / "out", precision="fp32")
    split = split_rows(read_examples(rows, model.schema).rows, None)
    found = sayso.Model(Jobs(model.jobs.engine)).evaluate([rows[index] for index in split.validation], SCHEMA)
    assert np.mean([found[name].log_loss for name in SCHEMA]) == pytest.approx(done.log_loss, abs=1e-4)


def test_a_killed_run_resumes_to_the_same_weights(base, tmp_path, monkeypatch):
    def run(name, **more):
        train_encoder(tickets(40), tmp_path / name, SHORT, model=base, **{"epochs": 2} | SMALL | more)
        return (tmp_path / name / "model.safetensors").read_bytes()

    whole, updates = run("whole"), []
    monkeypatch.setattr(loop, "_SAVE_SECONDS", 0)
    with pytest.raises(Killed):
        run("parts", watch=kill_at("Training", 0.6))
    assert not (tmp_path / "parts").exists()
    with pytest.raises(SaysoError, match=r"other settings.*restart=True"):
        run("parts", epochs=3)
    assert run("parts", watch=updates.append) == whole
    assert updates[0].note.startswith("Resuming at step")
    assert min(update.share for update in updates if update.stage == "Training") >= 0.6
    assert run("other", seed=1) != whole


def test_it_stops_early_and_keeps_the_best_weights(base, tmp_path, monkeypatch):
    losses, real, weights = iter([0.9, 0.5, 0.6, 0.7, 0.8, 0.9, 0.5]), loop.TrainingLoop._validate, []

    def check(self, held_out):
        weights.append(self._network.weights()["marks"])
        return Validation(0, next(losses), real(self, held_out).temperatures)

    monkeypatch.setattr(loop.TrainingLoop, "_validate", check)
    monkeypatch.setattr(loop, "_MIN_STEPS", 0)
    done = train_encoder(tickets(20), tmp_path / "out", SHORT, model=base, epochs=100, **SMALL)
    assert done.stopped_early
    assert done.best_step < done.steps / 2
    assert [np.array_equal(each, weights[-1]) for each in weights[:-1]] == [False, True] + [False] * 4


def test_a_teacher_labels_the_rows(trained, base, tmp_path):
    rows, updates = [{"state": row["state"]} for row in tickets(150, seed=2)], []

    def run(watch):
        train_encoder(rows, tmp_path / "out", model=base, teacher=trained[0], epochs=5, watch=watch, **SMALL)

    with pytest.raises(Killed):
        run(kill_at("Asking the teacher", 1))
    run(updates.append)
    assert "Asking the teacher" not in {update.stage for update in updates}
    found = sayso.load(tmp_path / "out").evaluate(tickets(60, seed=1))
    assert found["team"].accuracy > 0.85
    assert not found["team"].calibrated  # it met no true label
    with pytest.raises(SaysoError, match="true labels, not on a teacher's"):
        train_encoder(rows, tmp_path / "other", model=base, teacher=trained[0], max_error=0.1)


def test_rows_may_carry_their_own_questions(trained, tmp_path):
    """It also starts from a trained encoder."""
    rows = [
        {"state": row["state"], "questions": {name: SHORT[name]}, "gold": {name: row["gold"][name]}}
        for row, name in zip(tickets(60, seed=3), list(SHORT) * 30, strict=True)
    ]
    assert train_encoder(rows, tmp_path / "out", model=trained[0], epochs=3, **SMALL).fit is None
    model = sayso.load(tmp_path / "out")
    assert model.schema is None
    assert model.evaluate(tickets(40, seed=1), SHORT, isolate=True)["team"].accuracy > 0.85


def test_shuffling_moves_probabilities_with_their_options_and_spares_a_scale():
    def target(mark, count, ordered):
        options = tuple((n,) for n in range(count))
        return Target(Marked((mark,), options), np.eye(count)[1], ordered, "choice")

    rows = [
        EncodedRow([n], [target(0, 3, False), target(1, 3, True), target(2, 77, False)]) for n in range(600)
    ]
    drawn = [row for group in epoch(rows, 200, 0, 0) for row in group]
    assert sorted(row.state[0] for row in drawn) == list(range(600))
    slots = {0: [], 1: [], 2: []}
    for each in (each for row in drawn for each in row.targets):
        assert each.marked.options[each.probabilities.argmax()] == (1,)
        slots[each.marked.question[0]].append(each.probabilities.argmax())
    assert np.bincount(slots[0]) / len(slots[0]) == pytest.approx([1 / 3] * 3, abs=0.07)
    assert (set(slots[1]), set(slots[2])) == ({1}, set(range(24)))
    first = [row.targets[0].marked.question[0] for row in drawn]
    assert np.bincount(first) / 600 == pytest.approx([1 / 3] * 3, abs=0.07)


def test_each_type_gets_the_temperature_that_made_its_labels():
    rng, targets, scores = np.random.default_rng(0), [], []
    for kind, temperature in (("choice", 3.0), ("score", 0.5)):
        for logits in 2 * rng.standard_normal((2000, 4)):
            label = (logits + rng.gumbel(size=4)).argmax()
            targets.append(Target(None, np.eye(4)[label], False, kind))
            scores.append(logits * temperature)
    assert validate_scores(targets, scores).temperatures == pytest.approx(
        {"choice": 3.0, "score": 0.5}, rel=0.1
    )


def test_copies_of_a_state_are_never_parted():
    rows = tickets(200) + [row | {"state": row["state"].upper()} for row in tickets(200)]
    split = split_rows(read_examples(rows, read_schema(SHORT)).rows, 0.2)
    for part in (split.train, split.validation, split.test):
        assert part
        assert len(part) == 2 * len({index % 200 for index in part})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"examples": tickets(5)}, "5 distinct states.*at least 10"),
        ({"epochs": 0}, "epochs must be"),
        ({"minutes": float("nan")}, "minutes must be"),
        ({"max_error": 2}, "max_error"),
        ({"epoch": 2}, "no setting 'epoch'"),
        ({"schema": None}, "no schema"),
        ({"examples": [*tickets(20), {"state": "a", "gold": {"team": "x"}}]}, "Unknown labels.*row 21"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(base, tmp_path, change, message):
    given = {"examples": tickets(20), "output": tmp_path / "out", "schema": SHORT, "model": base}
    with pytest.raises(SaysoError, match=message):
        train_encoder(**given | change)
    assert not list(tmp_path.iterdir())


def test_a_long_state_is_cut_only_on_request(base, tmp_path):
    rows = [*tickets(20), {"state": "a " * 1500, "gold": {"urgent": True}}]
    with pytest.raises(ContextError, match=r"Row 21.*context of 1,024"):
        train_encoder(rows, tmp_path / "out", SHORT, model=base)
    done = train_encoder(rows, tmp_path / "out", SHORT, model=base, truncate=True, epochs=1, **SMALL)
    assert "States that were cut to fit the context: 1." in done.notes


def test_it_trains_only_encoders_and_overwrites_only_its_own(base, tiny_folder, trained, tmp_path):
    def run(output, model=base, **more):
        train_encoder(tickets(20), output, SHORT, model=model, epochs=1, **SMALL | more)

    with pytest.raises(SaysoError, match=r"not an encoder.*sayso fit"):
        run(tmp_path / "out", tiny_folder)
    with pytest.raises(SaysoError, match="not a trained encoder's folder"):
        run(base, overwrite=True)
    old = shutil.copytree(trained[0], tmp_path / "old")
    (old / "notes.txt").write_text("mine")
    with pytest.raises(SaysoError, match="overwrite=True"):
        run(old)
    run(old, overwrite=True)
    assert sayso.load(old).fit_summary.max_error is None
    assert (old / "notes.txt").read_text() == "mine"


def test_its_folders_are_as_private_as_the_labels(base, tmp_path):
    def run(**more):
        train_encoder(labels, tmp_path / "out", SHORT, model=base, epochs=2, **SMALL | more)

    def modes(folder):
        return {path.stat().st_mode & 0o077 for path in (folder, *folder.glob("*.*"))}

    (labels := tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in tickets(20)))
    labels.chmod(0o600)
    with pytest.raises(Killed):
        run(watch=kill_at("Training", 1))
    assert modes(tmp_path / ".out.sayso-training") == {0}
    run()
    assert modes(tmp_path / "out") == {0}


def test_marker_format_1_still_gives_the_answers_that_it_gave():
    model = sayso.load(SAMPLES / "marker-1", precision="fp32")
    for case in json.loads((SAMPLES / "marker-1-answers.json").read_text()):
        for name, answer in model.decide(case["state"], case["schema"]).answers.items():
            expected = case["answers"][name]
            assert answer.to_dict()["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-4)
            assert answer.calibrated == expected["calibrated"]
    assert model.fit(tickets(30)).fit_summary.fields["team"].labels == 6


def test_training_format_1_still_resumes(tmp_path):
    def run():
        start = SAMPLES / "marker-1"
        train_encoder(tickets(30), tmp_path / "out", model=start, epochs=2, watch=updates.append, **SMALL)

    updates, kept = [], tmp_path / ".out.sayso-training"
    shutil.copytree(SAMPLES / "training-1", kept)
    (kept / "descent.safetensors").write_bytes(b"cut short")
    with pytest.raises(SaysoError, match=r"damaged.*restart=True"):
        run()
    shutil.copytree(SAMPLES / "training-1", kept, dirs_exist_ok=True)
    run()
    assert updates[0].note.startswith("Resuming at step")
    assert not kept.exists()
