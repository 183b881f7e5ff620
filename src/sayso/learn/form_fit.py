"""Fits a schema that is extracted: first its questions, and then the open fields, as that fit extracts them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sayso.decide.decider import Decider, DecideSettings
from sayso.decide.digests import folded, text_digest
from sayso.decide.fit import Fit, OpenFit
from sayso.errors import ContextError
from sayso.extract.calibration import field_digest
from sayso.extract.extractor import Extractor
from sayso.extract.fields import Open
from sayso.extract.form import Form, stored
from sayso.extract.results import Extracted
from sayso.learn import abstaining
from sayso.learn.examples import Example, Examples, Progress, run_examples
from sayso.learn.open_fit import fit_open_field
from sayso.learn.summary import FitSummary
from sayso.runtime.driver import Job
from sayso.runtime.engine import Engine


def open_rows(examples: Sequence[Example], field: Open, max_error: float | None) -> list[Example]:
    """One for each distinct text, shuffled. Those that a head for its presence may learn from count as chosen."""
    rows: dict[str, Example] = {}
    for row in sorted(examples, key=lambda row: (text_digest(row.text), row.chosen, row.text)):
        if field.name in row.gold:
            rows.setdefault(folded(row.text), row)
    if field.presence is None or max_error is None:
        return list(rows.values())
    drawn = [key for key, row in rows.items() if not row.chosen]
    held = set(drawn[: abstaining.held_out_count(len(rows), max_error)])
    return [replace(row, chosen=key not in held) for key, row in rows.items()]


def fit_open_fields(
    engine: Engine,
    fit: Fit,
    examples: Examples,
    fields: Sequence[Open],
    max_error: float | None,
    progress: Progress | None,
) -> tuple[Fit, FitSummary]:
    """`fit` has the form's questions."""
    form = examples.rows[0].questions
    assert isinstance(form, Form)
    rows = {field: open_rows(examples.rows, field, max_error) for field in fields}
    distinct = list({row.text: row for own in rows.values() for row in own}.values())
    # These change no probability, but make the fields run as they will once they are fitted.
    plain = {field.key: OpenFit(field_digest(field, form), None, 0.0, None) for field in fields}
    extractor = Extractor(Decider(engine, replace(fit, open=plain)))

    def read(row: Example) -> Job[Mapping[str, Extracted]]:
        """A text may leave room for the questions, but none to point. No threshold answers it."""
        try:
            return (yield from extractor.job(row.text, form, DecideSettings())).answers
        except ContextError:
            return {}

    found = run_examples(engine, distinct, read, progress, most=16)
    results = {row.text: answers for row, answers in zip(distinct, found, strict=True)}
    summary, fits, summaries = FitSummary.from_dict(fit.summary), {}, {}
    for field in fields:
        answers = {text: own.get(field.name) for text, own in results.items()}
        fits[field.key], summaries[field.name] = fit_open_field(
            field.name, plain[field.key].digest, rows[field], answers, max_error
        )
    # The field's own figures cover its presence.
    covered = {field.presence.name for field in fields if field.presence}
    kept = {name: own for name, own in summary.fields.items() if name not in covered or own.recalls}
    summary = replace(summary, fields=kept | summaries, max_error=max_error)
    seen = frozenset(text_digest(row.text) for row in examples.rows)
    return replace(fit, open=fits, form=stored(form), summary=summary.to_dict(), seen=seen), summary
