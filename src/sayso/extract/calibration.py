"""Which of a form's fields a fit knows. For an open one, it maps the probability, and abstains below a threshold."""

import hashlib
import json
from dataclasses import replace

from sayso.decide.fit import Fit, FittedField, OpenFit, question_key
from sayso.extract.fields import Open, Variable
from sayso.extract.form import Form
from sayso.extract.results import Extracted
from sayso.schema import Question
from sayso.schema.errors import FieldError

UNSURE = "it is too unsure for the fit's promise."


def find_fitted(fit: Fit, form: Form) -> dict[Variable, tuple[Question, FittedField]]:
    """The questions that have a head. A fit may have one without the names of the objects around it."""
    found = {}
    for variable, field in form.asked.items():
        name, question = variable.name, variable.in_context(field)
        known = fit.schema.questions.get(name)
        if known is None or question_key(name, known) != question_key(name, question):
            question = variable.question
        if (match := fit.match(name, question) or "") in fit.fields:
            found[variable] = question, fit.fields[match]
    return found


def fitted_names(fit: Fit, form: Form) -> set[str]:
    closed = {form.asked[variable].name for variable in find_fitted(fit, form)}
    return closed | {field.name for field in find_open_fits(fit, form)}


def field_digest(field: Open, form: Form) -> str:
    """Of all that the model reads about a field, and all that limits its value."""
    methods = [slot.method for slot in field.slot.walk()]
    asked = [form.task, field.instructions, field.schema, methods, field.presence is not None]
    return hashlib.sha256(json.dumps(asked, sort_keys=True).encode()).hexdigest()[:32]


def find_open_fits(fit: Fit, form: Form) -> dict[Open, OpenFit]:
    found = {field: fit.open[field.key] for field in form.open if field.key in fit.open}
    for field, own in found.items():
        if own.digest != field_digest(field, form):
            raise FieldError(
                field.name,
                "its schema or its description is not the one that was fitted.",
                "Ask it as it was fitted (leave out the schema), fit again, or rename the field.",
            )
    return found


def calibrated(answer: Extracted, fit: OpenFit, *, cut: bool, unfamiliar: bool) -> Extracted:
    """The fit saw only whole states, and only ones like its examples."""
    if answer.probability is None:
        return answer
    unsure = fit.threshold is not None and (cut or unfamiliar or answer.probability < fit.threshold)
    return replace(
        answer,
        probability=fit.calibrate(answer.probability),
        calibrated=not cut,
        abstained=unsure or answer.abstained,
        reason=UNSURE if unsure else answer.reason,
    )
