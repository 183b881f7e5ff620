"""One turn's questions and open fields as a token tree, and the odds that are read from it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sayso.decide.answers import Answer
from sayso.decide.head import softmax
from sayso.decide.plan import Plan, make_plan
from sayso.decide.prompt import Prompt, canonical_options, json_branch, option_literal
from sayso.errors import SaysoError, SchemaError
from sayso.extract.fields import Closed, Field, Labels, Open, Path, Record, Variable
from sayso.extract.merging import types
from sayso.extract.prompt import cue
from sayso.generate.vocabulary import Vocabulary
from sayso.runtime.protocol import Pick, Prefix, Request, Result
from sayso.runtime.tokenizer import Tokenizer
from sayso.runtime.tree import Floats, Ints, Tree, TreeBuilder, ints

Known = Callable[[Field], Iterable[tuple[Path, Any]]]
"""The values that a field sees."""

_OPENERS = {"string": b'"', "integer": b"-0123456789", "boolean": b"tf", "array": b"[", "object": b"{"}


@dataclass(frozen=True, eq=False)
class Start:
    """Where an open field's branch begins."""

    nodes: list[int]  # the end of its cue, then each token of `guess`
    guess: list[int]


@dataclass(frozen=True, eq=False)
class Turn:
    """It hangs from the end of the lead, which is the same for every field."""

    tree: Tree
    plan: Plan | None
    choices: Sequence[Variable]  # those of the plan
    presences: Sequence[Variable]
    picks: Sequence[Pick]  # the plan's, then for each presence: null's token, and those that begin a value
    starts: Mapping[Open, Start]

    def request(self, prefix: Prefix | None, trunk: Sequence[int]) -> Request:
        """With `trunk` between the prefix and the tree. Its end is kept last, for later turns."""
        shift = len(trunk)
        return Request(
            self.tree.after(trunk),
            prefix,
            picks=[Pick(pick.node + shift, pick.tokens) for pick in self.picks],
            logits=[node + shift for start in self.starts.values() for node in start.nodes],
            keep=[*(start.nodes[-1] + shift for start in self.starts.values()), *[shift - 1] * bool(trunk)],
        )

    def answers(self, result: Result | None) -> dict[Variable, Answer]:
        picked = [] if result is None else list(result.picks)
        if not all(np.isfinite(logits).all() for logits in picked):
            raise SaysoError("The model's output is not finite. Check its weights, or try precision='fp32'.")
        own = len(picked) - len(self.presences)
        scores = self.plan.scores(picked[:own]) if self.plan else []
        scores += [np.array([row[0], np.logaddexp.reduce(row[1:])], np.float64) for row in picked[own:]]
        answers = {}
        for variable, logits in zip((*self.choices, *self.presences), scores, strict=True):
            values = [option.value for option in canonical_options(variable.question)]
            odds = dict(zip(values, softmax(logits).tolist(), strict=True))
            in_order = {option.value: odds[option.value] for option in variable.question.options}
            answers[variable] = Answer(values[int(logits.argmax())], in_order)
        return answers

    def begun(self, result: Result) -> dict[Open, tuple[Floats, list[int], Prefix]]:
        """What `Branch.accept` takes, for each open field."""
        ends = np.cumsum([len(start.nodes) for start in self.starts.values()])
        return {
            field: (result.logits[end - len(start.nodes) : end], start.guess, prefix)
            for (field, start), end, prefix in zip(self.starts.items(), ends, result.prefixes, strict=False)
        }


@dataclass(frozen=True)
class Asker:
    tokenizer: Tokenizer
    vocabulary: Vocabulary

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode_rest(self.tokenizer.escape(text))

    def turn(self, variables: Mapping[Variable, Field], fields: Sequence[Open], known: Known) -> Turn:
        def cue_of(field: Field, path: Path) -> str:
            return cue(path, [*field.tags, *known(field)])

        ordered = sorted(variables, key=lambda variable: variable.name)
        choices = [variable for variable in ordered if variable.kind != "presence"]
        presences = [variable for variable in ordered if variable.kind == "presence"]
        branches = tuple(
            json_branch(self.tokenizer, v.name, "", cue_of(variables[v], v.path), _literals(v)) for v in choices
        )
        plan = make_plan(self.tokenizer, Prompt("", branches)) if branches else None
        builder, picks = TreeBuilder(), []
        if plan is not None:
            for token, parent in zip(plan.tree.tokens.tolist(), plan.tree.parents.tolist(), strict=True):
                builder.add([token], parent)
            picks += plan.picks
        for variable in presences:
            field = variables[variable]
            tokens = self.encode(cue_of(field, field.path) + " null")
            fork = max(i for i, token in enumerate(tokens) if b"n" in self.vocabulary.pieces[token])
            picks.append(Pick(builder.add(tokens[:fork]), self._null_or_value(field, tokens[fork])))
        starts = {}
        for field in sorted(fields, key=lambda field: field.key):
            text = cue_of(field, field.path)
            bare, kinds = self.encode(text), types(field.schema)
            opened = self.encode(text + (' "' if "string" in kinds else " " if "integer" in kinds else ""))
            guess = opened[len(bare) :] if opened[: len(bare)] == bare else []
            starts[field] = Start([builder.add(bare + guess[:n]) for n in range(len(guess) + 1)], guess)
        return Turn(builder.build(), plan, choices, presences, picks, starts)

    def _null_or_value(self, field: Field, null: int) -> Ints:
        """`null`, then each token that could begin the field's value in its place."""
        kinds = {"object"} if isinstance(field, Record) else {"array"} if isinstance(field, Labels) else None
        if isinstance(field, Closed) or kinds is None:
            kinds = {"integer" if kind == "number" else kind for kind in types(field.schema)}
        space = b" " * self.vocabulary.pieces[null].startswith(b" ")
        starts = [space + bytes([byte]) for kind in sorted(kinds) for byte in _OPENERS.get(kind, b"")]
        tokens = [token for start in starts for token in self._by_start.get(start, ())]
        if "integer" in kinds or not tokens:  # most vocabularies write the space before a number apart
            tokens += self._by_start.get(space, [])
        if not tokens:
            raise SchemaError(f"This model has no token to begin the field {field.name!r} with. Use another.")
        return ints([null, *tokens])

    @cached_property
    def _by_start(self) -> dict[bytes, list[int]]:
        """Tokens by their first byte, with any one space before it."""
        found: dict[bytes, list[int]] = {}
        for token in np.flatnonzero(self.vocabulary._ordinary).tolist():
            piece = self.vocabulary.pieces[token]
            found.setdefault(piece[: 1 + piece.startswith(b" ")], []).append(token)
        return found


def _literals(variable: Variable) -> list[str]:
    return list(map(option_literal, canonical_options(variable.question)))
