"""All about a form that does not depend on the state: who asks each question, and in what words."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from sayso.decide.decider import Decider
from sayso.decide.prompt import around_state
from sayso.extract import masks
from sayso.extract.fields import Variable
from sayso.extract.filling import Filling
from sayso.extract.form import Form
from sayso.extract.logic import TRUE
from sayso.extract.prompt import FormPrompt
from sayso.extract.turns import Turn, TurnBuilder
from sayso.generate.generator import TextGenerator
from sayso.runtime.prefix_cache import Tokens
from sayso.schema import Schema
from sayso.schema.errors import FieldError
from sayso.schema.jsonschema.keywords import AFTER


@dataclass(frozen=True, eq=False)
class FormPlan:
    decided: Mapping[str, Variable]  # asked by the decider, in a prompt of its own
    schema: Schema | None  # their questions
    promised: set[Variable]  # those whose fit has an error promise
    turns: TurnBuilder
    preamble: Tokens = ()  # before the state
    lead: Tokens = ()  # from the state to the answer
    first: Turn | None = None  # None if the decider asks everything


def plan_form(decider: Decider, form: Form, calibrated: bool) -> FormPlan:
    engine, fit = decider.engine, decider.fit if calibrated else None
    matches = {v: fit.fields.get(fit.match(v.name, v.question) or "") for v in form.variables} if fit else {}
    fitted = {variable: found for variable, found in matches.items() if found}
    writes = engine.runtime.info.generates and engine.runtime.info.causal
    if not writes and form.open:
        raise FieldError(
            form.open[0].name,
            f"it is open, so it must be written, which {engine.checkpoint.name} cannot do beside deciding.",
            "Load a causal language model, or keep to closed fields.",
        )
    decided = {v.name: v for v in form.variables if v in fitted or form.plain or not writes}
    for variable in decided.values():
        if form.variables[variable].after:
            why = "it is fitted, and runs only in the fit's prompt" if writes else "this model cannot write"
            raise FieldError(variable.name, f"'{AFTER}' cannot be honoured, since {why}.", "Remove it.")
    schema = Schema({name: variable.question for name, variable in decided.items()}) if decided else None
    promised = {variable for variable, found in fitted.items() if found.promised}
    plan = FormPlan(decided, schema, promised, TurnBuilder(engine.tokenizer, FormPrompt(form)))
    if len(decided) == len(form.variables) and not form.open:
        return plan
    for field in form.open:  # compiling refuses what cannot be honoured
        masks.grammar(TextGenerator(engine).vocabulary, field, [field.schema])
    for demand in form.demands:
        masks.grammar(TextGenerator(engine).vocabulary, demand.field, [demand.field.schema, demand.schema])
    preamble, lead = around_state(engine.chat, plan.turns.prompt.messages())
    return replace(
        plan,
        preamble=tuple(engine.tokenizer.encode_prompt(preamble)),
        lead=tuple(engine.tokenizer.encode_rest(lead)),
        first=plan_turn(plan, Filling(form), 0),
    )


def plan_turn(plan: FormPlan, filling: Filling, number: int) -> Turn:
    """An open field begins beside the questions, unless their answers are likely to change its schema."""
    form = filling.form
    asked = {v: f for v, f in form.variables.items() if f.turn == number and v.name not in plan.decided}
    early = [
        f for f in form.open if f.turn == number and f.path and f.reached is TRUE and f not in form.demanded
    ]
    return plan.turns.build(asked, early, filling.known)
