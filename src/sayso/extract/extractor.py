"""From a state and a form to an extraction."""

import functools
import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from sayso.decide.answers import Timing
from sayso.decide.decider import Decider, Settings
from sayso.decide.prompt import around_state
from sayso.decide.states import state_text, state_tokens
from sayso.errors import ContextError, SaysoError, SchemaError
from sayso.extract import masks
from sayso.extract.asking import Asker, Turn
from sayso.extract.branches import Branch, write_together
from sayso.extract.fields import Open, Variable
from sayso.extract.filling import Filling
from sayso.extract.form import Form
from sayso.extract.inlining import AFTER, Node
from sayso.extract.jobs import Meter, together
from sayso.extract.logic import TRUE
from sayso.extract.merging import types
from sayso.extract.presence import ABSENT
from sayso.extract.prompt import Wording
from sayso.extract.results import Extraction
from sayso.extract.validation import faults
from sayso.generate.constraint import Guide, Stopwatch
from sayso.generate.text import Draft
from sayso.generate.vocabulary import Vocabulary
from sayso.generate.writer import Writer
from sayso.runtime.driver import Job
from sayso.runtime.prefixes import Tokens
from sayso.runtime.protocol import Prefix, Request
from sayso.runtime.tree import Tree
from sayso.schema import Schema
from sayso.schema.messages import FieldError, show

MAX_TOKENS = 512


@dataclass(frozen=True, eq=False)
class _Script:
    """All about a form that does not depend on the state."""

    decided: Mapping[str, Variable]  # asked by the decider, in a prompt of its own
    schema: Schema | None  # their questions
    promised: set[Variable]  # those whose fit has an error promise
    asker: Asker
    opening: Tokens = ()
    lead: Tokens = ()  # from the state to the answer
    first: Turn | None = None  # None if the decider asks everything


class Extractor:
    """Extracts with a decider's model and fit."""

    def __init__(self, decider: Decider) -> None:
        self.decider, self.engine = decider, decider.engine
        self._script = functools.lru_cache(maxsize=32)(self._write_script)

    @property
    def vocabulary(self) -> Vocabulary:
        return Writer(self.engine).vocabulary

    def prompt_tokens(self, form: Form, settings: Settings) -> list[Any]:
        """All that the model reads beside a state, as plain data. A fault of the schema shows here."""
        script = self._script(form, bool(settings.calibrated))
        decided = self.decider.prompt_tokens(script.schema, settings) if script.schema else []
        return [decided, script.opening, script.lead, script.first and script.first.tree.tokens.tolist()]

    def warm(self, form: Form, settings: Settings) -> Job[object]:
        """Cache the form's prompts, and write nothing."""
        script = self._script(form, bool(settings.calibrated))
        return _Run(self, script, Filling(form), "a", settings, 1).read()

    def job(
        self, state: Any, form: Form, settings: Settings, max_tokens: int = MAX_TOKENS
    ) -> Job[Extraction]:
        began = time.perf_counter()
        check_settings(settings, max_tokens)
        script = self._script(form, bool(settings.calibrated))
        run, meter = _Run(self, script, Filling(form), state_text(state), settings, int(max_tokens)), Meter()
        prepared = time.perf_counter()
        yield from meter.run(run.fill())
        values = run.filling.value(form.root)
        if fault := next(faults(values, form.schema), None):
            name = ".".join(map(str, fault.absolute_path)) or form.root.name
            raise SaysoError(f"Field {show(name)}: its {fault.validator!r} could not be honoured. Loosen it.")
        answers, instance = run.filling.extracted(run.text, script.promised), _instance(form, values)
        forward = meter.seconds - run.prefix_seconds
        seconds = prepared - began, run.prefix_seconds, forward, time.perf_counter() - began
        timing, usage = Timing(*(1000 * s for s in seconds)), replace(meter.usage, tokens_cached=run.cached)
        return Extraction(values, answers, timing, usage, instance, form.fallback, list(form.notes), run.cut)

    def _write_script(self, form: Form, calibrated: bool) -> _Script:
        engine, fit = self.engine, self.decider.fit if calibrated else None
        matches = (
            {v: fit.fields.get(fit.match(v.name, v.question) or "") for v in form.variables} if fit else {}
        )
        fitted = {variable: found for variable, found in matches.items() if found}
        writes = engine.runtime.info.kind == "language" and engine.runtime.info.causal
        if not writes and form.open:
            raise FieldError(
                form.open[0].name,
                f"it is open, so it must be written, which {engine.checkpoint.name} cannot do beside deciding. "
                "Load a causal language model, or keep to closed fields.",
            )
        decided = {v.name: v for v in form.variables if v in fitted or form.plain or not writes}
        for variable in decided.values():
            if form.variables[variable].after:
                why = (
                    "it is fitted, and runs only in the fit's prompt" if writes else "this model cannot write"
                )
                raise FieldError(variable.name, f"'{AFTER}' cannot be honoured, since {why}. Remove it.")
        schema = Schema({name: variable.question for name, variable in decided.items()}) if decided else None
        promised = {variable for variable, found in fitted.items() if found.threshold is not None}
        script = _Script(decided, schema, promised, Asker(engine.tokenizer, Wording(form)))
        if len(decided) == len(form.variables) and not form.open:
            return script
        for field in form.open:
            masks.grammar(self.vocabulary, field, [field.schema])  # refuses what cannot be honoured
        for demand in form.demands:
            masks.grammar(self.vocabulary, demand.field, [demand.field.schema, demand.schema])
        opening, lead = around_state(engine.chat, script.asker.wording.briefing())
        return replace(
            script,
            opening=tuple(engine.tokenizer.encode_prompt(opening)),
            lead=tuple(engine.tokenizer.encode_rest(lead)),
            first=self.turn(script, Filling(form), 0),
        )

    def turn(self, script: _Script, filling: Filling, number: int) -> Turn:
        """An open field begins beside the questions, unless their answers are likely to change its schema."""
        form = filling.form
        asked = {v: f for v, f in form.variables.items() if f.turn == number and v.name not in script.decided}
        early = [
            f
            for f in form.open
            if f.turn == number and f.path and f.reached is TRUE and f not in form.demanded
        ]
        return script.asker.turn(asked, early, filling.known)


def check_settings(settings: Settings, max_tokens: int) -> None:
    if isinstance(max_tokens, bool) or not isinstance(max_tokens, Integral) or max_tokens < 1:
        raise SaysoError(f"max_tokens must be a whole number, 1 or more, not {max_tokens!r}.")
    for name in ("isolate", "scoring", "temperature"):
        if getattr(settings, name) != getattr(Settings, name):
            raise SchemaError(
                f"{name} is only for a flat schema of closed fields, with no rules. Leave it out."
            )


class _Run:
    """One state's way through its turns."""

    def __init__(
        self,
        extractor: Extractor,
        script: _Script,
        filling: Filling,
        text: str,
        settings: Settings,
        max_tokens: int,
    ) -> None:
        self.extractor, self.script, self.filling = extractor, script, filling
        self.text, self.settings, self.max_tokens = text, settings, max_tokens
        self.engine, self.context = extractor.engine, extractor.engine.runtime.info.context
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
                yield from self._ask(self.extractor.turn(self.script, self.filling, turn), self.state, [])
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
            decision = yield from self.extractor.decider.job(self.text, self.script.schema, self.settings)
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
            self.spans[field] = masks.text_spans(self.extractor.vocabulary, field, [], self.text)
            if _lacks_span(field, self.spans[field]) and field.presence:
                self.filling.impossible.add(field)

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
        asker, vocabulary, state = self.script.asker, self.extractor.vocabulary, self.state
        assert state is not None
        spans = masks.text_spans(vocabulary, field, further, self.text) if further else self.spans[field]
        if _lacks_span(field, spans):
            raise SaysoError(
                f"Field {show(field.name)}: no span of the text fits its schema. Make it optional."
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
                f"is {self.context:,}. Shorten the state."
            )
        return self.context - used


def _lacks_span(field: Open, spans: Mapping[Any, Any]) -> bool:
    return () in spans and types(field.schema) == {"string"} and not spans[()].begins(b"")


def _instance(form: Form, values: Any) -> Any:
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
            f"it: {fault['msg']}. State that rule in the field's type."
        ) from error
