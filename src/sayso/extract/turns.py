"""One turn's questions and open fields as a token tree, and the probabilities that are read from it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sayso.arrays import Floats
from sayso.checkpoint.tokenizer import Tokenizer
from sayso.decide.answers import Answer
from sayso.decide.head import softmax
from sayso.decide.plan import Plan, make_plan
from sayso.decide.prompt import Prompt, canonical_options, json_branch
from sayso.extract.fields import Field, Open, Path, Variable
from sayso.extract.presence import SPELLINGS, Absence
from sayso.extract.prompt import FormPrompt, literals
from sayso.runtime.logits import check_finite
from sayso.runtime.protocol import Pick, Prefix, Request, Result
from sayso.runtime.tree import Tree, TreeBuilder
from sayso.schema.jsonschema.merging import types

Known = Callable[[Field], Iterable[tuple[Path, Any]]]
"""The values that a field sees."""


@dataclass(frozen=True, eq=False)
class Start:
    """Where an open field's branch begins."""

    nodes: list[int]  # the end of its cue, then each token of `draft`
    draft: list[int]


@dataclass(frozen=True, eq=False)
class Turn:
    """It hangs from the end of the lead, which is the same for every field."""

    tree: Tree
    plan: Plan | None
    choices: Sequence[Variable]  # those of the plan
    presences: Mapping[Variable, Absence]
    starts: Mapping[Open, Start]

    @cached_property
    def read(self) -> list[int]:
        """The nodes whose full logits are needed."""
        nodes = {node for absence in self.presences.values() for node in absence.nodes.values()}
        return sorted(nodes.union(*(start.nodes for start in self.starts.values())))

    def request(self, prefix: Prefix | None, trunk: Sequence[int]) -> Request:
        """With `trunk` between the prefix and the tree. Its end is kept last, for later turns."""
        shift = len(trunk)
        return Request(
            self.tree.after(trunk),
            prefix,
            picks=[Pick(pick.node + shift, pick.tokens) for pick in (self.plan.picks if self.plan else ())],
            logits=[node + shift for node in self.read],
            keep=[
                *(start.nodes[-1] + shift for start in self.starts.values()),
                *([shift - 1] if trunk else []),
            ],
        )

    def answers(self, result: Result | None) -> dict[Variable, Answer]:
        rows = {} if result is None else dict(zip(self.read, result.logits, strict=True))
        scores = self.plan.scores([] if result is None else result.picks) if self.plan else []
        scores += [absence.scores(rows) for absence in self.presences.values()]
        check_finite(np.concatenate([[], *scores]))
        answers = {}
        for variable, logits in zip((*self.choices, *self.presences), scores, strict=True):
            values = [option.value for option in canonical_options(variable.question)]
            probabilities = dict(zip(values, softmax(logits).tolist(), strict=True))
            in_order = {option.value: probabilities[option.value] for option in variable.question.options}
            answers[variable] = Answer(values[int(logits.argmax())], in_order)
        return answers

    def begun(self, result: Result) -> dict[Open, tuple[Floats, list[int], Prefix]]:
        """What `OpenBranch.accept` takes, for each open field."""
        return {
            field: (result.logits[np.searchsorted(self.read, start.nodes)], start.draft, prefix)
            for (field, start), prefix in zip(self.starts.items(), result.prefixes, strict=False)
        }


@dataclass(frozen=True)
class TurnBuilder:
    tokenizer: Tokenizer
    prompt: FormPrompt

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode_rest(self.tokenizer.escape(text))

    def build(self, variables: Mapping[Variable, Field], fields: Sequence[Open], known: Known) -> Turn:
        def cue_of(variable: Variable) -> str:
            return self.prompt.cue(variables[variable], variable, known(variables[variable]))

        ordered = sorted(variables, key=lambda variable: variable.name)
        choices = [variable for variable in ordered if variable.kind != "presence"]
        branches = tuple(json_branch(self.tokenizer, v.name, "", cue_of(v), literals(v)) for v in choices)
        plan = make_plan(self.tokenizer, Prompt("", branches)) if branches else None
        builder = TreeBuilder()
        if plan is not None:
            for token, parent in zip(plan.tree.tokens.tolist(), plan.tree.parents.tolist(), strict=True):
                builder.add([token], parent)
        presences = {
            v: Absence.add(builder, [self.encode(cue_of(v) + spelling) for spelling in SPELLINGS])
            for v in ordered
            if v.kind == "presence"
        }
        starts = {}
        for field in sorted(fields, key=lambda field: field.key):
            text = self.prompt.cue(field, known=known(field))
            bare, kinds = self.encode(text), types(field.schema)
            opened = self.encode(text + (' "' if "string" in kinds else " " if "integer" in kinds else ""))
            draft = opened[len(bare) :] if opened[: len(bare)] == bare else []
            starts[field] = Start([builder.add(bare + draft[:n]) for n in range(len(draft) + 1)], draft)
        return Turn(builder.build(), plan, choices, presences, starts)
