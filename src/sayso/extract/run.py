"""One state's way through its turns."""

import functools
from collections.abc import Mapping
from typing import Any

from sayso.checkpoint.tokenizer import CHARACTERS_PER_TOKEN
from sayso.decide.decider import Decider, DecideSettings
from sayso.decide.states import state_tokens
from sayso.errors import ContextError, SaysoError
from sayso.extract import masks
from sayso.extract.asking import Turn
from sayso.extract.branches import Branch, write_together
from sayso.extract.fields import Open
from sayso.extract.filling import Filling
from sayso.extract.inlining import Node
from sayso.extract.jobs import together
from sayso.extract.merging import types
from sayso.extract.presence import ABSENT
from sayso.extract.script import Script, plan_turn
from sayso.extract.verbatim import Source, Spans
from sayso.generate.constraint import Guide, Stopwatch
from sayso.generate.generator import TextGenerator
from sayso.generate.text import Draft
from sayso.messages import show
from sayso.runtime.driver import Job
from sayso.runtime.protocol import Prefix, Request
from sayso.runtime.tree import Tree


class Run:
    def __init__(
        self,
        decider: Decider,
        script: Script,
        filling: Filling,
        text: str,
        settings: DecideSettings,
        max_tokens: int,
    ) -> None:
        self.decider, self.script, self.filling = decider, script, filling
        self.text, self.settings, self.max_tokens = text, settings, max_tokens
        self.engine, self.context = decider.engine, decider.engine.runtime.info.context
        self.cached, self.cut, self.prefix_seconds = 0, 0, 0.0
        self.state: Prefix | None = None  # up to where the answer begins
        self.begun: dict[Open, Any] = {}
        self.spans: dict[Open, Any] = {}

    def read(self) -> Job[object]:
        """The first pass."""
        return together(self._decide(), self._read_state())

    def fill(self) -> Job[None]:
        yield from self.read()
        for turn in range(self.filling.form.turns):
            if turn:
                self.filling.fix(turn)
                yield from self._ask(plan_turn(self.script, self.filling, turn), self.state, [])
            self.filling.choose()
            due = self.filling.unwritten(turn)
            branches = {field: self._branch(field, further) for field, further in due.items()}
            self.begun.clear()
            yield from write_together(list(branches.values()), self.text, self.engine.tokenizer)
            for field, branch in branches.items():
                if isinstance(value := branch.values[0], list | dict):
                    masks.drop_repeats(value, [field.schema, *due[field]])
                self.filling.written[field] = due[field], value

    def _decide(self) -> Job[None]:
        if self.script.schema is not None:
            decision = yield from self.decider.job(self.text, self.script.schema, self.settings)
            self.filling.answers |= {v: decision[name] for name, v in self.script.decided.items()}
            self.cached += decision.usage.tokens_cached
            self.cut = max(self.cut, decision.tokens_cut)
            self.prefix_seconds = max(self.prefix_seconds, decision.timing.prefix_ms / 1000)

    def _read_state(self) -> Job[None]:
        script, engine = self.script, self.engine
        if script.first is None:
            return
        around = len(script.opening) + len(script.lead) + int(script.first.tree.depths.max(initial=0)) + 1
        answer = min(self.max_tokens, self.context // 8) if self.settings.truncate else 1
        state, cut = state_tokens(
            engine.tokenizer, self.text, self.context, around + answer, self.settings.truncate
        )
        self.cut = max(self.cut, cut)
        self._find_spans()
        if (prefix := engine.prefixes.get(script.opening)) is not None:
            self.cached += len(prefix)
        elif script.opening:
            reply = yield [Request(Tree.chain(script.opening), keep=[len(script.opening) - 1])]
            prefix = reply.results[0].prefixes[0]
            engine.prefixes.put(script.opening, prefix)
            self.prefix_seconds = max(self.prefix_seconds, reply.seconds)
        yield from self._ask(script.first, prefix, [*state, *script.lead])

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
    def _source(self) -> Source:
        return Source(self.text[: self.context * CHARACTERS_PER_TOKEN] if self.cut else self.text)

    def _ask(self, turn: Turn, prefix: Prefix | None, trunk: list[int]) -> Job[None]:
        result = None
        if trunk or len(turn.tree):
            request = turn.request(prefix, trunk)
            self._room(request.start + int(request.tree.depths.max()))
            (result,) = (yield [request]).results
            self.state = result.prefixes[-1] if trunk else self.state
            self.begun = turn.begun(result)
        self.filling.answers |= turn.answers(result)

    def _branch(self, field: Open, further: list[Node]) -> Branch:
        asker, vocabulary, state = self.script.asker, TextGenerator(self.engine).vocabulary, self.state
        assert state is not None
        spans = self._spans(field, further) if further else self.spans[field]
        if _lacks_span(field, spans):
            raise SaysoError(
                f"Field {show(field.name)}: no span of the text fits what a rule asks of it.",
                "Loosen the rule.",
            )
        inner = masks.grammar(vocabulary, field, [field.schema, *further])
        guide = Guide(masks.constraint(vocabulary, inner, spans), vocabulary, Stopwatch())
        tokens = asker.encode(asker.wording.cue(field, known=self.filling.known(field)))
        budget = min(self.max_tokens, self._room(len(state) + len(tokens)))
        # The briefing teaches a word for what is absent, and this field is not.
        word = [] if ABSENT in self.text.lower() else asker.encode(ABSENT)
        branch = Branch(field.name, Draft(guide, (), budget), self.max_tokens, word if len(word) == 1 else ())
        if field in self.begun:
            branch.accept(*self.begun[field])
        elif tokens:
            branch.prefix, branch.waiting = state, tokens
        else:  # the whole answer is written, so the lead's last token runs again, for its logits
            branch.prefix, branch.waiting = state.head(len(state) - 1), [self.script.lead[-1]]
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
