"""One state's answers as they come in: which of them obey the rules, and the value that they make."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from sayso.decide.answers import Answer
from sayso.extract.calibration import UNSURE
from sayso.extract.fields import MISSING, Closed, Field, Labels, Open, Record, Union, Variable
from sayso.extract.form import Form
from sayso.extract.logic import all_of, cheapest, demands, holds, negate
from sayso.extract.results import Extracted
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
    lacking: list[Field] = field(default_factory=list)  # the text has nothing that these could be
    found: dict[Open, tuple[list[Node], Extracted]] = field(default_factory=dict)  # with what it had to fit
    _missed: set[Open] = field(default_factory=set)

    def choose(self) -> None:
        """Find the likeliest combination that obeys the rules. What has not been asked yet is left free.

        A field that the text lacks is absent, if it may be.
        """
        costs, rule = {variable: self._costs(variable) for variable in self.form.variables}, self.form.rule
        chosen = cheapest(rule, costs)
        for each in self.lacking:
            without = all_of(rule, negate(each.given if each.presence else each.reached))
            if (found := cheapest(without, costs)) is not None:
                chosen, rule = found, without
        assert chosen is not None  # the rules can be met, and what has been seen was chosen under them
        self.chosen = chosen

    def not_given(self, field: Open) -> None:
        """An optional field, object or variant is lacking once every open field in it is."""
        self._missed.add(field)
        for holder in self.form.fields:
            inside = [each for each in holder.walk() if isinstance(each, Open) and self.is_given(each)]
            may_go = holder.presence or any(
                holder in f.parts for f in self.form.fields if isinstance(f, Union)
            )
            if may_go and field in inside and self._missed.issuperset(inside) and holder not in self.lacking:
                self.lacking.append(holder)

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

    def unfound(self, turn: int) -> dict[Open, list[Node]]:
        """The open fields that are due, each with the further schemas that the rules now set it."""
        further: dict[Open, list[Node]] = {
            f: [] for f in self.form.open if f.turn <= turn and self.is_given(f)
        }
        for demand in (demands(self.form.rule, self.chosen) or ()) if self.form.demanded else ():
            further.get(demand.field, []).append(demand.schema)
        return {f: own for f, own in further.items() if f not in self.found or self.found[f][0] != own}

    def fix(self, turn: int) -> None:
        """Settle all that the fields of `turn` will see."""
        seen = {
            part for f in self.form.fields if f.turn == turn for other in f.after for part in other.walk()
        }
        holders = {f for f in self.form.fields if not seen.isdisjoint(f.walk())}
        everything = not seen.isdisjoint(self.form.demanded)  # any answer may be what shaped such a text
        self.fixed |= {
            v for v, f in self.form.variables.items() if v in self.answers and (everything or f in holders)
        }

    def known(self, field: Field) -> list[tuple[str, Any]]:
        """What a field sees: the tags of the variants that it is in, and the values that it comes after."""
        values = [
            (other.name, self.value(other)) for other in field.after if holds(other.reached, self.chosen)
        ]
        tags = [(path[-1], value) for path, value in field.tags]
        return [*tags, *((name, None if value is MISSING else value) for name, value in values)]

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
        return self.found[field][1].value

    def extracted(self, promised: set[Variable]) -> dict[Field, Extracted]:
        """Each field's answer. The fit's promise, for those `promised`, is only about its own answers."""
        named = (each for fields in self.form.named.values() for each in fields)
        return {each: self._extracted(each, promised) for each in named if holds(each.reached, self.chosen)}

    def _extracted(self, field: Field, promised: set[Variable]) -> Extracted:
        def changed(variable: Variable) -> bool:
            return variable.answer(self.chosen[variable]) != self.answers[variable].value

        given, value = self.is_given(field), self.value(field)
        used = field.variables if given else [*filter(None, [field.presence])]
        own = [self.answers[variable] for variable in field.questions]
        chances = [self.answers[v].probabilities[v.answer(self.chosen[v])] for v in used]
        answer = Extracted("open" if isinstance(field, Open) else "object", None, probability=1.0)
        answer = self.found[field][1] if given and isinstance(field, Open) else answer
        unsure = any(self.answers[v].abstained or (v in promised and changed(v)) for v in used)
        answer = replace(
            answer,
            value=None if value is MISSING else value,
            probability=answer.probability and answer.probability * math.prod(chances),
            presence=self.answers[field.presence].probabilities[True] if field.presence else None,
            calibrated=bool(own) and all(each.calibrated for each in own),
            abstained=unsure or answer.failed,
            reason=answer.reason or (UNSURE if unsure else None),
            overruled=any(map(changed, used)) and field not in self.lacking,
        )
        if isinstance(field, Labels):
            probabilities = {o.value: a.probabilities[True] for o, a in zip(field.options, own, strict=True)}
            return replace(answer, kind="labels", probabilities=probabilities)
        if isinstance(field, Closed | Union):
            option = field.variable.answer(self.chosen[field.variable])
            return replace(
                answer,
                kind="closed" if isinstance(field, Closed) else "variant",
                variant=option if given and isinstance(field, Union) else None,
                probabilities=own[0].probabilities,
            )
        return answer
