"""The plan of looks, against exact binomial chances, and the record that keeps it."""

import json
from itertools import islice

import numpy as np
import pytest
from scipy.stats import binom

from sayso.errors import SaysoError
from sayso.learn.promise import RISK, Promise
from sayso.teach.record import History, read_record
from sayso.teach.trial import Standing, Trial

FORMAT_1 = """{"teach_format": 1, "seed": 7, "columns": ["message"], "max_error": 0.05, "min_recall": {"fraud": 0.9},
"given": "0123456789ab", "inputs": [["ab", "cd"]],
"confirmed": ["aa fraud no"], "fits": ["f"], "outputs": {"labelled.csv": [1, 2]},
"questions": {"fraud": {"current": "d1", "trials": {"d1": {"risk": 0.07, "seen": ["aa"], "sizes": [2],
"counted": {"bb": 1, "cc": null}, "standing": {"taught": {"aa": [0, true]}, "size": 2, "risk": 0.03}}}}}}"""


@pytest.mark.parametrize("max_error", [0.02, 0.05, 0.3])
def test_a_model_that_is_just_too_wrong_seldom_passes_any_look(max_error):
    chances, rows, passed = np.ones(1), 0, 0.0  # by the number of errors, among runs that have not stopped
    for size, risk in islice(Trial().plan(Promise(max_error)), 6):
        chances = np.convolve(chances, binom.pmf(np.arange(size - rows + 1), size - rows, max_error))
        passing = binom.cdf(np.arange(size + 1), size, max_error) <= risk
        assert passing[1]  # one slip never fails a look
        passed, chances, rows = passed + chances[passing].sum(), np.where(passing, 0, chances), size
    assert RISK / 3 < passed <= RISK


def test_no_run_of_looks_and_new_wordings_spends_more_than_the_risk():
    history, spent, rng = History(), 0.0, np.random.default_rng(0)
    for _ in range(40):
        history = history.begin(f"wording {rng.integers(3)}", frozenset(), afresh=rng.random() < 0.3)
        trial = history.trial
        look = (
            next(trial.plan(Promise(0.05))) if rng.random() < 0.8 else trial.last_looks(10**15, Promise())[0]
        )
        history, spent = history.with_trial(trial.after(1, look[1])), spent + look[1]
        history = history.relabelled() if rng.random() < 0.2 else history
    assert 0.99 * RISK < spent <= RISK


def test_rows_count_in_batches_and_keep_their_first_label():
    rows = {f"r{n}": None if n == 1 else 0 for n in range(26)}
    trial = Trial(seen=frozenset({"r0"})).count(rows)
    assert list(trial.counted) == [f"r{n}" for n in range(1, 21)]
    later = trial.count(dict.fromkeys(rows, 1), exhausted=True)
    assert list(later.counted.values()) == [1] + [0] * 19 + [1] * 5


def test_a_look_waits_for_its_size_and_its_cases_unless_the_file_ends():
    def due(labels, promise, exhausted=False):
        return Trial(counted=dict(enumerate(labels))).due(promise, exhausted)

    error, both = Promise(0.05), Promise(0.05, {1: 0.9})
    assert [due([0] * 110, error), due([0] * 200, error)] == [None, (120, 0.02)]
    assert [due([0] * 50, error, True), due([0] * 51, error, True)] == [None, (51, 0.075)]
    assert [due([0, 0, 0, 1] * 37, both), due([0, 0, 0, 1] * 50, both)] == [None, (160, 0.02)]


def test_format_1_opens_whole_and_a_later_one_is_refused(tmp_path):
    (path := tmp_path / "record.json").write_text(FORMAT_1)
    record = read_record(path)
    assert record.questions["fraud"].trial.standing == Standing({"aa": (0, True)}, 2, 0.03)
    assert json.loads(record.to_json()) == json.loads(FORMAT_1)
    path.write_text('{"teach_format": 2}')
    with pytest.raises(SaysoError, match="Upgrade sayso"):
        read_record(path)
