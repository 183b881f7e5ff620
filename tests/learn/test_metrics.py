import math

import pytest
from scipy.stats import binomtest

from sayso.learn.metrics import OptionFigures, Outcome, error_by_coverage, figures, wilson

OUTCOMES = [
    Outcome("a", "a", 0.95, 0.95, 0),
    Outcome("a", "a", 0.95, 0.95, 0),
    Outcome("a", "b", 0.95, 0.05, 1),
    Outcome("b", "b", 0.65, 0.65, 0),
    Outcome("c", "a", 0.45, 0.25, 2, abstained=True),
]


def test_figures_worked_out_by_hand():
    found = figures(OUTCOMES)
    assert (found.rows, found.accuracy, found.commonest_accuracy, found.mean_error) == (5, 0.6, 0.6, 0.6)
    assert found.macro_f1 == pytest.approx((2 / 3 + 2 / 3 + 0) / 3)
    assert found.log_loss == pytest.approx(-math.log(0.95 * 0.95 * 0.05 * 0.65 * 0.25) / 5)
    assert found.calibration_error == pytest.approx((3 * (0.95 - 2 / 3) + 0.35 + 0.45) / 5)
    assert (found.answered, found.answered_error) == (0.8, 0.25)


@pytest.mark.parametrize(("hits", "rows"), [(0, 1), (1, 1), (3, 5), (270, 300)])
def test_the_interval_is_wilsons(hits, rows):
    assert wilson(hits, rows) == pytest.approx(tuple(binomtest(hits, rows).proportion_ci(method="wilson")))


def test_no_threshold_parts_a_tie():
    assert error_by_coverage(OUTCOMES) == [(0.6, 1 / 3), (0.8, 0.25), (1.0, 0.4)]


def test_a_certain_mistake_has_a_finite_loss():
    found = figures([Outcome("a", "b", 1.0, 0.0, abstained=True)])
    assert math.isfinite(found.log_loss)
    assert (found.calibration_error, found.answered_error, found.mean_error) == (1, None, None)


def test_each_options_figures_worked_out_by_hand():
    options = figures(OUTCOMES, ["c", "d", "b", "a"]).options
    assert list(options) == ["c", "b", "a"]
    assert options["b"] == OptionFigures(1, 2, 0.5, wilson(1, 2), 1, wilson(1, 1), 1)
    assert options["c"] == OptionFigures(1, 0, None, None, 0, wilson(0, 1), 1)
    assert (options["a"].precision, options["a"].recall, options["a"].found) == (2 / 3, 2 / 3, 2 / 3)
