import numpy as np
import pytest

import sayso
from sayso.decide.fit import NEVER
from sayso.extract.form import read_form
from sayso.extract.results import Extracted
from sayso.learn.example_reader import read_examples
from sayso.learn.examples import Example
from sayso.learn.fitting import fit_examples, plan_fit
from sayso.learn.form_fit import open_rows
from sayso.learn.open_fit import fit_open_field
from tests.extract.reciting import obj, reciting

DATE = {"type": "string", "format": "date"}


def simulated(rng, count, max_error):
    """An answer of probability p is right with the chance of its square."""
    raw = rng.random(count) ** 0.2
    rows = [Example("", str(n), {"v": "a" if rng.random() < p**2 else "b"}, None) for n, p in enumerate(raw)]
    answers = {str(n): Extracted("open", "a", probability=p) for n, p in enumerate(raw)}
    return fit_open_field("v", "", rows, answers, max_error)


def test_probabilities_are_calibrated():
    fit, summary = simulated(np.random.default_rng(0), 2000, None)
    assert [fit.calibrate(p) for p in (0.6, 0.9)] == pytest.approx([0.36, 0.81], abs=0.06)
    assert summary.after.calibration_error < summary.before.calibration_error / 3


def test_the_promise_holds_nine_times_in_ten():
    rng, grid = np.random.default_rng(0), np.linspace(0, 1, 2001) ** 0.2
    thresholds = [simulated(rng, 200, 0.2)[0].threshold for _ in range(30)]
    errors = [1 - np.mean(grid[grid >= threshold] ** 2) for threshold in thresholds if threshold != NEVER]
    assert len(errors) >= 24 and sum(error > 0.2 for error in errors) <= 5


def dated(count):
    """One in five can be read two ways, and the likelier way is wrong."""
    for n in range(count):
        day = 5 if n % 5 == 0 else 13 + n % 15
        yield {"state": f"03/{day:02}/{1990 + n}", "gold": {"day": f"{1990 + n}-03-{day:02}"}}


def test_a_fit_sends_the_doubtful_values_to_a_person(tiny_folder, tmp_path):
    model, schema = reciting(tiny_folder, {}), obj(day=DATE)
    fitted = model.fit(list(dated(70)), schema, max_error=0.15)
    fitted.save(tmp_path / "fit")
    loaded = sayso.load(tmp_path / "fit", runtime=model.runtime)
    sure, unsure = loaded.extract("03/25/2025")["day"], loaded.extract("03/04/2025")["day"]
    assert (sure.value, sure.calibrated, sure.abstained) == ("2025-03-25", True, False)
    assert (unsure.value, unsure.abstained, unsure.failed) == ("2025-04-03", True, False)
    assert unsure.probability < 0.2 and "too unsure" in unsure.reason
    assert not loaded.extract("03/04/2025", calibrated=False)["day"].abstained
    assert loaded.fit_summary.fields["day"].after.answered == pytest.approx(0.8)
    measured = loaded.evaluate(list(dated(80)))
    assert (measured.seen, measured["day"].answered, measured["day"].answered_error) == (70, 0.8, 0)
    with pytest.raises(sayso.SchemaError, match="not the one that was fitted"):
        loaded.extract("a", obj(day=DATE | {"description": "Another day"}))
    with pytest.raises(sayso.SaysoError, match="fitted without examples"):
        loaded.extract("a", examples=list(dated(1)))
    messages = [{"role": "system", "content": "Extract it."}, {"role": "user", "content": "03/25/2025"}]
    reply = loaded.chat(messages, json_schema=schema)
    assert (reply.parsed, reply.extraction["day"].calibrated) == ({"day": "2025-03-25"}, True)
    assert "system messages were not read" in reply.notices[0]
    other = {"json_schema": obj(day=DATE | {"description": "Another day"}), "max_tokens": 2}
    reply = loaded.chat(messages, **other)
    assert reply.mode == "generate" and "not the one that was fitted" in reply.notices[0]
    with pytest.raises(sayso.SchemaError, match="not the one that was fitted"):
        loaded.chat(messages, mode="extract", **other)


@pytest.mark.parametrize("optional", [[], ["day"]])
def test_a_text_past_the_context_is_left_out_and_said_so(tiny_folder, optional):
    model, rows = reciting(tiny_folder, {}, context=900), list(dated(12))
    long = {"state": "x y " * 900 + "03/25/2025", "gold": {"day": "2025-03-25"}}
    with_it, without = (model.fit(own, obj(optional, day=DATE)).fit_summary for own in ([*rows, long], rows))
    assert with_it.fields == without.fields
    assert "longer than the context: 1, such as row 13" in with_it.notes[-1]


def test_a_fits_report_has_its_open_fields(tiny_folder):
    examples = read_examples(list(dated(20)), read_form(obj(["day"], day=DATE)))
    found = fit_examples(reciting(tiny_folder, {}).jobs.engine, examples)
    row = found.evaluation.to_html().partition("Open fields")[2].partition("</table>")[0]
    assert "<td>day\n" in row and f"<b>{found.summary.fields['day'].after.accuracy:.1%}</b>" in row


def test_the_rows_that_test_an_optional_field_teach_no_head():
    form = read_form(obj(["day"], day=DATE))
    examples = read_examples(list(dated(90)), form)
    testing = {row.text for row in open_rows(examples.rows, form.open[0], 0.2) if not row.chosen}
    teaching, _, promises = plan_fit(examples, 0.2, None)
    assert len(testing) == 90 - len(teaching.rows) == 60
    assert testing.isdisjoint(row.text for row in teaching.rows) and not promises["day?"]
