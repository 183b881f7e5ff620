"""All about a form that does not depend on the state: its questions, and the words that it points in."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from sayso.decide.adapter.prompt import prompt_format
from sayso.decide.decider import Decider
from sayso.decide.fit import OpenFit
from sayso.errors import SaysoError
from sayso.extract import masks
from sayso.extract.calibration import find_fitted, find_open_fits
from sayso.extract.examples import Worked, with_examples
from sayso.extract.fields import Field, Open, Variable, reworded
from sayso.extract.form import Form
from sayso.extract.prompt import FormPrompt
from sayso.generate.generator import TextGenerator
from sayso.messages import show, with_setting
from sayso.runtime.prefix_cache import Tokens
from sayso.schema import Question, Schema
from sayso.schema.errors import FieldError
from sayso.schema.jsonschema.keywords import AFTER


@dataclass(frozen=True, eq=False)
class FormPlan:
    form: Form
    fitted: Mapping[Variable, Question]  # each in the words that its fit knows
    promised: set[Variable]  # those whose fit has a promise
    open_fits: Mapping[Open, OpenFit]
    prompt: FormPrompt | None = None  # if it has open fields
    opening: Tokens = ()

    def variables(self, turn: int) -> dict[Variable, Field]:
        return {variable: field for variable, field in self.form.asked.items() if field.turn == turn}

    def schema(self, turn: int, known: Mapping[Field, list[tuple[str, Any]]]) -> Schema | None:
        """A turn's questions. Each stands alone, so it says where its field is, and what that has seen."""
        questions = {}
        for variable, field in self.variables(turn).items():
            question = self.fitted.get(variable) or variable.in_context(field)
            seen = "".join(f"{name} is {show(value)}. " for name, value in known.get(field, ()))
            questions[variable.name] = question if variable in self.fitted else reworded(question, seen)
        return Schema(questions) if questions else None


def plan_form(decider: Decider, form: Form, calibrated: bool, worked: Worked = ()) -> FormPlan:
    engine, fit = decider.engine, decider.fit if calibrated else None
    if form.open and not (engine.runtime.info.generates and engine.runtime.info.causal):
        raise FieldError(
            form.open[0].name,
            f"it is open, so it must be pointed at or written, which {engine.checkpoint.name} cannot do.",
            "Load a causal language model, or keep to closed fields.",
        )
    fitted = find_fitted(fit, form) if fit else {}
    open_fits = find_open_fits(fit, form) if fit else {}
    for field in (*map(form.asked.__getitem__, fitted), *open_fits):
        if field.after:
            fault = f"'{AFTER}' cannot be honoured, since it is fitted, and runs only in the fit's prompt."
            raise FieldError(field.name, fault, "Remove it.")
    if worked and open_fits:
        raise SaysoError(
            f"Field {show(next(iter(open_fits)).name)} was fitted without examples, and runs only as it was fitted.",
            with_setting("Leave them out, or pass {}.", "calibrated=False", "--raw", "Leave them out."),
        )
    promised = {variable for variable, (_, found) in fitted.items() if found.promised}
    plan = FormPlan(form, {v: question for v, (question, _) in fitted.items()}, promised, open_fits)
    if not form.open:
        return plan
    vocabulary, tokenizer = TextGenerator(engine).vocabulary, engine.tokenizer
    for field in form.open:  # compiling refuses what cannot be honoured
        masks.grammar(vocabulary, field.name, [field.schema])
    for demand in form.demands:
        masks.grammar(vocabulary, demand.field.name, [demand.field.schema, demand.schema])
    prompt = FormPrompt(
        prompt_format(engine, fit.adapter if fit and open_fits else engine.adapter), form.task
    )
    prompt = with_examples(prompt, worked, form, tokenizer, vocabulary)
    return replace(
        plan, prompt=prompt, opening=tuple(tokenizer.encode_prompt(prompt.format.opening(tokenizer)))
    )
