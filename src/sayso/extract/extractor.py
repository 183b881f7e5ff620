"""From a state and a form to an extraction."""

import functools
import json
import time
from dataclasses import replace
from numbers import Integral
from typing import Any

from sayso.decide.answers import Timing
from sayso.decide.decider import Decider, DecideSettings
from sayso.decide.states import state_text
from sayso.errors import SaysoError, SchemaError
from sayso.extract import MAX_TOKENS
from sayso.extract.calibration import calibrated
from sayso.extract.examples import read_worked
from sayso.extract.fields import Open
from sayso.extract.form import Form
from sayso.extract.plan import plan_form
from sayso.extract.results import Extracted, Extraction
from sayso.extract.run import ExtractionRun
from sayso.messages import show
from sayso.runtime.driver import Job
from sayso.runtime.meter import Meter
from sayso.schema.jsonschema.validation import faults


class Extractor:
    """Extracts with a decider's model and fit."""

    def __init__(self, decider: Decider) -> None:
        self.decider = decider
        self.plan = functools.lru_cache(maxsize=32)(functools.partial(plan_form, decider))

    def prompt_tokens(self, form: Form, settings: DecideSettings) -> list[Any]:
        """All that the model reads beside a state, as plain data. Resume files hold a digest of it."""
        plan = self.plan(form, bool(settings.calibrated), ())
        schema, prompt = plan.schema(0, {}), plan.prompt
        decided = self.decider.prompt_tokens(schema, settings) if schema else []
        return [decided, plan.opening, (), prompt and [prompt.cue(field) for field in form.open]]

    def warm(self, form: Form, settings: DecideSettings) -> Job[object]:
        """Cache the form's prompts, and find nothing."""
        plan = self.plan(form, bool(settings.calibrated), ())
        return ExtractionRun(self.decider, plan, "a", settings, 1).read()

    def job(
        self,
        state: Any,
        form: Form,
        settings: DecideSettings,
        max_tokens: int = MAX_TOKENS,
        examples: Any = (),
    ) -> Job[Extraction]:
        """Reads the state whole. `windows.extract` takes one of any length."""
        began = time.perf_counter()
        check_settings(settings, max_tokens)
        plan = self.plan(form, bool(settings.calibrated), read_worked(examples, form))
        run = ExtractionRun(self.decider, plan, state_text(state), settings, int(max_tokens))
        meter, prepared = Meter(), time.perf_counter()
        yield from meter.run(run.fill())
        values, answers = run.filling.value(form.root), _answers(run)
        instance = (
            None if any(answer.failed for answer in answers.values()) else checked_instance(form, values)
        )
        forward = meter.seconds - run.prefix_seconds
        seconds = prepared - began, run.prefix_seconds, forward, time.perf_counter() - began
        timing, usage = Timing(*(1000 * s for s in seconds)), replace(meter.usage, tokens_cached=run.cached)
        notes = list(form.notes)
        return Extraction(
            values, answers, timing, usage, instance, form.fallback, notes, run.cut, run.unfamiliar
        )


def _answers(run: ExtractionRun) -> dict[str, Extracted]:
    answers: dict[str, Extracted] = {}
    for field, answer in run.filling.extracted(run.plan.promised).items():
        if isinstance(field, Open) and (fit := run.plan.open_fits.get(field)):
            answer = calibrated(answer, fit, cut=run.cut > 0, unfamiliar=run.unfamiliar)
        if union := answers.get(field.name):  # this is its variant, which is no object
            answer = replace(
                answer,
                kind=union.kind,
                variant=union.variant,
                probability=answer.probability and answer.probability * (union.probability or 0.0),
                probabilities=union.probabilities,
                presence=union.presence,
                abstained=answer.abstained or union.abstained,
                reason=answer.reason or union.reason,
                overruled=answer.overruled or union.overruled,
            )
        answers[field.name] = answer
    return answers


def check_settings(settings: DecideSettings, max_tokens: int) -> None:
    if isinstance(max_tokens, bool) or not isinstance(max_tokens, Integral) or max_tokens < 1:
        raise SaysoError(f"max_tokens must be a whole number, 1 or more, not {max_tokens!r}.")
    for name in ("scoring", "temperature"):
        if getattr(settings, name) != getattr(DecideSettings, name):
            raise SchemaError(
                f"{name} is only for a flat schema of closed fields, with no rules.", "Leave it out."
            )


def checked_instance(form: Form, values: Any) -> Any:
    """Raises unless the values of a complete result validate. It is None if the schema was no class."""
    if fault := next(faults(values, form.schema), None):
        name = ".".join(map(str, fault.absolute_path)) or form.root.name
        raise SaysoError(f"Field {show(name)}: its {fault.validator!r} could not be honoured.", "Loosen it.")
    if form.model is None:
        return None
    import pydantic

    try:
        return form.model.model_validate_json(json.dumps(values))
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        name = ".".join(map(str, fault["loc"])) or form.model.__name__
        raise SaysoError(
            f"Field {show(name)}: {show(fault['input'])} fits the JSON Schema, but the class's own validator refused "
            f"it: {fault['msg']}.",
            "State that rule in the field's type.",
        ) from error
