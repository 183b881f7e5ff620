"""Extracts from one state: a turn decides its closed fields and what is present, and then finds its open ones."""

from dataclasses import replace
from functools import cached_property

from sayso.decide.adapter.plan import trunk_tokens
from sayso.decide.decider import Decider, DecideSettings
from sayso.decide.prefill import prefill
from sayso.extract import presence
from sayso.extract.branch import Branch, OutOfContextError, OutOfTokensError
from sayso.extract.fields import Open
from sayso.extract.filling import Filling
from sayso.extract.methods import Slot, read_slot
from sayso.extract.plan import FormPlan
from sayso.extract.pointing import Pointed, Pointer
from sayso.extract.results import Extracted
from sayso.extract.source import Source
from sayso.extract.targets import token_index
from sayso.extract.values import NotFoundError, NotGivenError, ValueFinder
from sayso.generate.generator import TextGenerator
from sayso.messages import joined, with_setting
from sayso.runtime.driver import Job
from sayso.runtime.meter import Meter
from sayso.runtime.prefix_cache import Tokens
from sayso.runtime.protocol import Prefix, Request
from sayso.runtime.together import together
from sayso.runtime.tree import Tree
from sayso.schema.jsonschema.keywords import Node
from sayso.schema.jsonschema.validation import faults

_LEAST_ANSWER = 4  # tokens


class ExtractionRun:
    def __init__(
        self, decider: Decider, plan: FormPlan, text: str, settings: DecideSettings, max_tokens: int
    ) -> None:
        self.decider, self.plan, self.filling = decider, plan, Filling(plan.form)
        self.text, self.settings, self.max_tokens = text, settings, max_tokens
        self.engine, self.context = decider.engine, decider.engine.runtime.info.context
        self.cached, self.cut, self.prefix_seconds, self.unfamiliar = 0, 0, 0.0, False
        # The state's KV cache, which the decider uses if its words are the same.
        self._held: dict[Tokens, Prefix] = {}
        self._visible = text  # as much as the model has read

    def fill(self) -> Job[None]:
        filling = self.filling
        trunk = yield from self.read()
        for turn in range(filling.form.turns):
            if turn:
                filling.fix(turn)
                yield from self._decide(turn)
            filling.choose()
            while due := filling.unfound(turn):  # a field that is not found is absent, which a rule may mind
                assert trunk is not None
                fresh = [field for field in due if field not in filling.found]
                yield from together(*(self._find(field, own, trunk.fork()) for field, own in due.items()))
                self._settle_claims(fresh)
                filling.choose()
        for field in filling.form.open:
            if field.presence and not filling.answers[field.presence].value:
                self._weigh(field, None)

    def read(self) -> Job[Branch | None]:
        """Run the state, the first turn's questions, and the words that all cues begin with."""
        if self.plan.prompt is None:
            yield from self._decide(0)
            return None
        trunk = Branch((yield from self._prefill()), self.context)
        yield from together(self._decide(0), trunk.prefill(self._encode(self.plan.prompt.trunk)))
        return trunk

    def _prefill(self) -> Job[Prefix]:
        plan, tokenizer, truncate = self.plan, self.engine.tokenizer, self.settings.truncate
        assert plan.prompt is not None
        cues = max(len(self._encode(plan.prompt.cue(field))) for field in plan.form.open)
        around = (
            len(plan.opening)
            + cues
            + (min(self.max_tokens, self.context // 8) if truncate else _LEAST_ANSWER)
        )
        separator = plan.prompt.format.before_question
        state, self.cut = trunk_tokens(tokenizer, self.text, separator, self.context, around, truncate)
        if self.cut:  # the text was stripped, and put after a space
            read = len(tokenizer.decode(state).lstrip()) - len(separator)
            self._visible = self.text[: len(self.text) - len(self.text.lstrip()) + read]
        meter = Meter()
        prefix = (yield from prefill(self.engine.prefixes, [plan.opening], meter)).get(plan.opening)
        self.cached += meter.usage.tokens_cached
        self.prefix_seconds += meter.seconds
        (result,) = (yield [Request(Tree.chain(state), prefix, keep=[len(state) - 1])]).results
        self._held[*plan.opening, *state] = result.prefixes[0]
        return result.prefixes[0]

    def _decide(self, turn: int) -> Job[None]:
        variables, filling = self.plan.variables(turn), self.filling
        schema = self.plan.schema(turn, {field: filling.known(field) for field in variables.values() if turn})
        if schema is None:
            return
        decision = yield from self.decider.job(self.text, schema, self.settings, self._held)
        self.cached += 0 if self._held else decision.usage.tokens_cached
        self.cut, self.unfamiliar = max(self.cut, decision.tokens_cut), self.unfamiliar or decision.unfamiliar
        self.prefix_seconds += decision.timing.prefix_ms / 1000
        for variable, field in variables.items():
            answer = decision[variable.name]
            if isinstance(field, Open) and variable not in self.plan.fitted:
                answer = presence.before_pointing(answer, field, self._source)
            filling.answers[variable] = answer

    def _find(self, field: Open, further: list[Node], branch: Branch) -> Job[None]:
        """A field fails alone. `further` has the schemas that rules set it."""
        filling, vocabulary = self.filling, TextGenerator(self.engine).vocabulary
        pointer = Pointer(branch, token_index(vocabulary), self._encode)
        finder = ValueFinder(field.name, self._source, pointer, vocabulary, self.max_tokens)
        try:
            answer = yield from self._value(field, _narrowed(field.slot, further), finder)
        except NotFoundError as error:
            answer = _failed(error.args[0])
            if isinstance(error, NotGivenError):
                filling.not_given(field)
        except OutOfContextError:
            answer = _unfinished("when the model's context ran out. Shorten the state.")
        except OutOfTokensError:
            fix = with_setting("Raise {}.", "max_tokens", "--max-tokens", "Raise max_tokens.")
            answer = _unfinished(joined(f"within its budget of {self.max_tokens:,} tokens. ", fix))
        filling.found[field] = further, answer

    def _value(self, field: Open, slot: Slot, finder: ValueFinder) -> Job[Extracted]:
        assert self.plan.prompt is not None
        answers, variable = self.filling.answers, field.presence or field.given_anyway
        try:
            if field.presence or variable is None or answers[variable].value:
                cue = self.plan.prompt.cue(field, self.filling.known(field))
                answer = (yield from finder.find(slot, cue)).answer
        finally:
            self._weigh(field, finder.first)
        if variable and not field.presence and not answers[variable].value:
            if presence.may_be_empty(field) and not slot.schema.get("minItems"):
                return Extracted("open", [], probability=answers[variable].probability)
            raise NotGivenError("the text does not give it.")
        if fault := next(faults(answer.value, slot.schema), None):
            raise NotFoundError(f"what was found breaks its {fault.validator!r}.")
        doubt = presence.doubt(answers[variable]) if variable and not field.presence else 0.0
        return replace(answer, kind="open", probability=(answer.probability or 0.0) * (1 - doubt))

    def _weigh(self, field: Open, first: Pointed | None) -> None:
        """Put the evidence of pointing in the place of the hope for it, once."""
        variable, answers = field.presence or field.given_anyway, self.filling.answers
        if variable and variable not in self.plan.fitted and field not in self.filling.found:
            answers[variable] = presence.after_pointing(answers[variable], field, first)

    def _settle_claims(self, fields: list[Open]) -> None:
        """A fitted field does not depend on what else is asked."""
        answers, plan = self.filling.answers, self.plan
        claims = {
            field: (found.span, answers[variable])
            for field, (_, found) in self.filling.found.items()
            if found.span and (variable := field.presence or field.given_anyway)
        }
        for field in fields:
            variable = field.presence
            if variable and field in claims and variable not in plan.fitted and field not in plan.open_fits:
                answers[variable] = presence.among_rivals(
                    answers[variable], claims[field][0], claims.values()
                )

    @cached_property
    def _source(self) -> Source:
        return Source(self._visible, self.plan.form.task, TextGenerator(self.engine).vocabulary)

    def _encode(self, text: str) -> Tokens:
        return tuple(self.engine.tokenizer.encode_rest(self.engine.tokenizer.escape(text)))


def _narrowed(slot: Slot, further: list[Node]) -> Slot:
    if not further:
        return slot
    verbatim = slot.method != "written" and (slot.is_pointed or None)
    return read_slot({"allOf": [slot.schema, *further]}, slot.key, slot.description, verbatim)


def _failed(reason: str) -> Extracted:
    return Extracted("open", None, abstained=True, failed=True, reason=reason)


def _unfinished(when: str) -> Extracted:
    return replace(_failed(joined("it was not finished ", when)), unfinished=True)
