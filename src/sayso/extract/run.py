"""Extracts from one state: a turn decides its closed fields, and then writes its open ones."""

import functools
from collections.abc import Mapping
from typing import Any

from sayso.arrays import Floats
from sayso.checkpoint.tokenizer import CHARACTERS_PER_TOKEN
from sayso.decide.decider import Decider, DecideSettings
from sayso.decide.states import state_tokens
from sayso.errors import ContextError, SaysoError
from sayso.extract import masks
from sayso.extract.branches import OpenBranch, write_together
from sayso.extract.fields import Open
from sayso.extract.filling import Filling
from sayso.extract.jobs import together
from sayso.extract.plan import FormPlan, plan_turn
from sayso.extract.presence import ABSENT
from sayso.extract.turns import Turn
from sayso.extract.verbatim import EscapedText, Spans, VerbatimConstraint
from sayso.generate.generator import TextGenerator
from sayso.generate.guide import Guide
from sayso.generate.hypothesis import Hypothesis
from sayso.generate.speculation import Verifier
from sayso.messages import show
from sayso.runtime.driver import Job
from sayso.runtime.protocol import Prefix, Request
from sayso.runtime.tree import Tree
from sayso.schema.jsonschema.keywords import Node
from sayso.schema.jsonschema.merging import types
from sayso.schema.jsonschema.repairs import repaired


class ExtractionRun:
    def __init__(
        self,
        decider: Decider,
        plan: FormPlan,
        filling: Filling,
        text: str,
        settings: DecideSettings,
        max_tokens: int,
    ) -> None:
        self.decider, self.plan, self.filling = decider, plan, filling
        self.text, self.settings, self.max_tokens = text, settings, max_tokens
        self.engine, self.context = decider.engine, decider.engine.runtime.info.context
        self.cached, self.cut, self.prefix_seconds, self.unfamiliar = 0, 0, 0.0, False
        self.state: Prefix | None = None  # up to where the answer begins
        self.begun: dict[Open, tuple[Floats, list[int], Prefix]] = {}
        self.spans: dict[Open, Any] = {}

    def read(self) -> Job[object]:
        """The first pass."""
        return together(self._decide(), self._read_state())

    def fill(self) -> Job[None]:
        yield from self.read()
        for turn in range(self.filling.form.turns):
            if turn:
                self.filling.fix(turn)
                yield from self._ask(plan_turn(self.plan, self.filling, turn), self.state, [])
            self.filling.choose()
            due = self.filling.unwritten(turn)
            branches = {field: self._branch(field, further) for field, further in due.items()}
            self.begun.clear()
            yield from write_together(list(branches.values()), self.text, self.engine.tokenizer)
            for field, branch in branches.items():
                value = repaired(branch.values[0], {"allOf": [field.schema, *due[field]]})
                self.filling.written[field] = due[field], value

    def _decide(self) -> Job[None]:
        if self.plan.schema is not None:
            decision = yield from self.decider.job(self.text, self.plan.schema, self.settings)
            self.filling.answers |= {v: decision[name] for name, v in self.plan.decided.items()}
            self.cached += decision.usage.tokens_cached
            self.cut, self.unfamiliar = max(self.cut, decision.tokens_cut), decision.unfamiliar
            self.prefix_seconds = max(self.prefix_seconds, decision.timing.prefix_ms / 1000)

    def _read_state(self) -> Job[None]:
        plan, engine = self.plan, self.engine
        if plan.first is None:
            return
        around = len(plan.preamble) + len(plan.lead) + int(plan.first.tree.depths.max(initial=0)) + 1
        answer = min(self.max_tokens, self.context // 8) if self.settings.truncate else 1
        state, cut = state_tokens(
            engine.tokenizer, self.text, self.context, around + answer, self.settings.truncate
        )
        self.cut = max(self.cut, cut)
        self._find_spans()
        if (prefix := engine.prefixes.get(plan.preamble)) is not None:
            self.cached += len(prefix)
        elif plan.preamble:
            reply = yield [Request(Tree.chain(plan.preamble), keep=[len(plan.preamble) - 1])]
            prefix = reply.results[0].prefixes[0]
            engine.prefixes.put(plan.preamble, prefix)
            self.prefix_seconds = max(self.prefix_seconds, reply.seconds)
        yield from self._ask(plan.first, prefix, [*state, *plan.lead])

    def _find_spans(self) -> None:
        for field in self.filling.form.open:
            self.spans[field] = self._spans(field, [])
            if _lacks_span(field, self.spans[field]):
                self.filling.impossible.append(field)

    def _spans(self, field: Open, further: list[Node]) -> dict[Any, Spans]:
        if not field.verbatim:
            return {}
        return masks.text_spans(TextGenerator(self.engine).vocabulary, field, further, self._source)

    @functools.cached_property
    def _source(self) -> EscapedText:
        return EscapedText(self.text[: self.context * CHARACTERS_PER_TOKEN] if self.cut else self.text)

    def _ask(self, turn: Turn, prefix: Prefix | None, trunk: list[int]) -> Job[None]:
        result = None
        if trunk or len(turn.tree):
            request = turn.request(prefix, trunk)
            self._room(request.start + int(request.tree.depths.max()))
            (result,) = (yield [request]).results
            self.state = result.prefixes[-1] if trunk else self.state
            self.begun = turn.begun(result)
        self.filling.answers |= turn.answers(result)

    def _branch(self, field: Open, further: list[Node]) -> OpenBranch:
        turns, vocabulary, state = self.plan.turns, TextGenerator(self.engine).vocabulary, self.state
        assert state is not None
        spans = self._spans(field, further) if further else self.spans[field]
        if _lacks_span(field, spans):
            raise SaysoError(
                f"Field {show(field.name)}: no span of the text fits what a rule asks of it.",
                "Loosen the rule.",
            )
        inner = masks.grammar(vocabulary, field, [field.schema, *further])
        guide = Guide(VerbatimConstraint(inner, vocabulary.pieces, spans) if spans else inner, vocabulary)
        tokens = turns.encode(turns.prompt.cue(field, known=self.filling.known(field)))
        budget = min(self.max_tokens, self._room(len(state) + len(tokens)))
        # The prompt teaches a word for what is absent, and this field is not.
        word = [] if ABSENT in self.text.lower() else turns.encode(ABSENT)
        branch = OpenBranch(
            field.name, Hypothesis(guide, (), budget), self.max_tokens, word if len(word) == 1 else ()
        )
        if field in self.begun:
            branch.accept(*self.begun[field])
        elif tokens:
            branch.verifier, branch.waiting = Verifier(state), tokens
        else:  # the whole answer is written, so the lead's last token runs again, for its logits
            branch.verifier, branch.waiting = Verifier(state.head(len(state) - 1)), [self.plan.lead[-1]]
        return branch

    def _room(self, used: int) -> int:
        if used >= self.context:
            raise ContextError(
                f"The state and the values that a field comes after take {used:,} tokens, and the model's context "
                f"is {self.context:,}.",
                "Shorten the state.",
            )
        return self.context - used


def _lacks_span(field: Open, spans: Mapping[Any, Any]) -> bool:
    return () in spans and types(field.schema) == {"string"} and not spans[()].begins(b"")
