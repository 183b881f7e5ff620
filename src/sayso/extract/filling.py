"""One state's answers as they come in: which of them obey the rules, and the value that they make."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from sayso.decide.answers import Answer
from sayso.errors import SaysoError
from sayso.extract.fields import MISSING, Closed, Field, Labels, Open, Path, Record, Union, Variable
from sayso.extract.form import Form
from sayso.extract.logic import all_of, cheapest, demands, holds, negate
from sayso.extract.results import Extracted
from sayso.extract.verbatim import find_spans
from sayso.messages import show
from sayso.schema.jsonschema.keywords import Node

# Among equally likely answers, the likeliest on its own stands, and null goes before leaving a key out.
_TIE = 1e-5
_LEAST_PROBABILITY = 1e-300


@dataclass
class Filling:
    form: Form
    answers: dict[Variable, Answer] = field(default_factory=dict)  # as the model gave them
    chosen: dict[Variable, int] = field(default_factory=dict)  # each variable's state, under the rules
    fixed: set[Variable] = field(default_factory=set)  # another field has seen these, so they stand
    impossible: list[Field] = field(default_factory=list)  # verbatim, and no span fits
    written: dict[Open, tuple[list[Node], Any]] = field(default_factory=dict)  # what it had to fit; its value

    def choose(self) -> None:
        """Find the likeliest combination that obeys the rules. What has not been asked yet is left free."""
        costs = {variable: self._costs(variable) for variable in self.form.variables}
        absent = [negate(all_of(each.reached, each.given)) for each in self.impossible]
        chosen = cheapest(all_of(self.form.rule, *absent), costs)
        if chosen is None:
            unmet = next(
                each
                for count, each in enumerate(self.impossible, 1)
                if cheapest(all_of(self.form.rule, *absent[:count]), costs) is None
            )
            fix = "a rule calls for it, but no span of the text fits its schema."
            if not unmet.presence:
                fix = "no span of the text fits its schema. Make it optional."
            raise SaysoError(f"Field {show(unmet.name)}: {fix}")
        self.chosen = chosen

    def _costs(self, variable: Variable) -> list[float]:
        answer, costs = self.answers.get(variable), []
        for index, state in enumerate(variable.states):
            value, cost = variable.answer(index), _TIE * (state is MISSING)
            if answer is not None:
                # A fit may put a rare option before the likeliest, and only a rule undoes that.
                own = answer.probabilities
                probability = max(own.values()) if value == answer.value else own[value]
                cost += 2 * _TIE * (value != answer.value) - math.log(max(probability, _LEAST_PROBABILITY))
            closed = variable in self.fixed and index != self.chosen[variable]
            costs.append(math.inf if closed else cost)
        return costs

    def is_given(self, field: Field) -> bool:
        return holds(field.reached, self.chosen) and holds(field.given, self.chosen)

    def unwritten(self, turn: int) -> dict[Open, list[Node]]:
        """The open fields that are due, each with the further schemas that the rules now set it."""
        further: dict[Open, list[Node]] = {
            f: [] for f in self.form.open if f.turn <= turn and self.is_given(f)
        }
        for demand in (demands(self.form.rule, self.chosen) or ()) if self.form.demanded else ():
            further.get(demand.field, []).append(demand.schema)
        return {f: own for f, own in further.items() if f not in self.written or self.written[f][0] != own}

    def fix(self, turn: int) -> None:
        """Settle all that the fields of `turn` will see."""
        seen = {
            part for f in self.form.fields if f.turn == turn for other in f.after for part in other.walk()
        }
        holders = {f for f in self.form.fields if not seen.isdisjoint(f.walk())}
        everything = not seen.isdisjoint(self.form.demanded)  # any answer may be what shaped such a text
        self.fixed |= {v for v in self.answers if everything or self.form.variables[v] in holders}

    def known(self, field: Field) -> list[tuple[Path, Any]]:
        values = [
            (other.path, self.value(other)) for other in field.after if holds(other.reached, self.chosen)
        ]
        return [(path, None if value is MISSING else value) for path, value in values]

    def value(self, field: Field) -> Any:
        if field.presence and (state := field.presence.states[self.chosen[field.presence]]) is not True:
            return state
        if isinstance(field, Closed):
            return field.variable.states[self.chosen[field.variable]]
        if isinstance(field, Labels):
            return [
                o.value for o, has in zip(field.options, field.chosen, strict=True) if holds(has, self.chosen)
            ]
        if isinstance(field, Union):
            return self.value(field.variants[self.chosen[field.variable]])
        if isinstance(field, Record):
            values = {name: self.value(part) for name, part in field.fields.items()}
            return {name: value for name, value in values.items() if value is not MISSING}
        assert isinstance(field, Open)
        return self.written[field][1]

    def extracted(self, text: str, promised: set[Variable]) -> dict[str, Extracted]:
        """Each field's answer. The fit's error promise, for those `promised`, is only about its own answers."""
        found: dict[str, Extracted] = {}
        for name, fields in self.form.named.items():
            for each in (each for each in fields if holds(each.reached, self.chosen)):
                own = self._extracted(each, text, promised)
                if name in found:  # a union, and its variant that is no object
                    own = replace(
                        found[name], spans=own.spans, overruled=found[name].overruled or own.overruled
                    )
                found[name] = own
        return found

    def _extracted(self, field: Field, text: str, promised: set[Variable]) -> Extracted:
        def changed(variable: Variable) -> bool:
            return variable.answer(self.chosen[variable]) != self.answers[variable].value

        given, value = self.is_given(field), self.value(field)
        value = None if value is MISSING else value
        used = field.variables if given else [*filter(None, [field.presence])]
        own = [self.answers[variable] for variable in field.questions]
        extracted = Extracted(
            "open" if isinstance(field, Open) else "object",
            value,
            presence=self.answers[field.presence].probabilities[True] if field.presence else None,
            spans=find_spans(value, field.verbatim, text) if isinstance(field, Open) else (),
            calibrated=bool(own) and all(answer.calibrated for answer in own),
            abstained=any(self.answers[v].abstained or (v in promised and changed(v)) for v in used),
            overruled=any(map(changed, used)),
        )
        if isinstance(field, Labels):
            probabilities = {
                o.value: answer.probabilities[True] for o, answer in zip(field.options, own, strict=True)
            }
            return replace(extracted, kind="labels", probabilities=probabilities)
        if isinstance(field, Closed | Union):
            option, probabilities = field.variable.answer(self.chosen[field.variable]), own[0].probabilities
            return replace(
                extracted,
                kind="closed" if isinstance(field, Closed) else "variant",
                variant=option if given and isinstance(field, Union) else None,
                probability=probabilities[option] if given else None,
                probabilities=probabilities,
            )
        return extracted
