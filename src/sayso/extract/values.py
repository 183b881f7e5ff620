"""Finding one open field's value: a single one by pointing, an array item by item, and anything else by writing."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sayso.extract import masks
from sayso.extract.branch import OutOfTokensError
from sayso.extract.methods import Slot
from sayso.extract.pointing import Pointed, Pointer
from sayso.extract.prompt import as_json
from sayso.extract.results import Extracted, Span
from sayso.extract.source import Source
from sayso.extract.targets import Target
from sayso.generate.constraint import DeadEndError
from sayso.generate.guide import Guide
from sayso.generate.hypothesis import Hypothesis
from sayso.generate.sampling import choose
from sayso.generate.settings import GenerateSettings
from sayso.generate.vocabulary import Vocabulary
from sayso.messages import show
from sayso.runtime.driver import Job
from sayso.runtime.logits import log_softmax
from sayso.schema import Option
from sayso.schema.jsonschema.repairs import repaired

_GREEDY, _UNUSED_RANDOM = GenerateSettings(), np.random.default_rng(0)
_LEAST_SUPPORT = 0.3  # for a part of an item that may be absent
_STATED = 0.5  # the support at which a number that may be written is taken from the text
_AGAIN, _USED = 0.1, 0.02  # the priors of a place that the same part has pointed at, and that another has
_BARE_CLOSERS = (b",", b"}", b"]", b"\n")
_OPENERS = (b"{", b"[", b'"', b"-", *map(str.encode, "0123456789"))  # of a JSON value other than null
_CLOSING_MARKS = re.compile(r" ?[!-/:-@\[\]-`{-~]*\Z")


class NotFoundError(Exception):
    """Its argument says why a value cannot be given."""


class NotGivenError(NotFoundError):
    """The text has nothing that the value could be."""


class Found(NamedTuple):
    answer: Extracted
    shown: str  # the JSON that later parts see, with dates and numbers as the text has them
    support: float = 1.0


@dataclass
class ValueFinder:
    """For one field. A `context` is the text from the state up to a value."""

    name: str
    source: Source
    pointer: Pointer
    vocabulary: Vocabulary
    budget: int  # the tokens that its values may still take
    first: Pointed | None = None  # the first part that was pointed at
    _contexts: dict[Slot, str] = field(default_factory=dict)  # the context in which each was first pointed at
    _last: int | None = None  # where the last part was found
    _within_item: bool = False  # the last part is of the same item as the next
    _taken: dict[Slot, set[int]] = field(default_factory=lambda: defaultdict(set))  # each one's characters

    def find(self, slot: Slot, context: str, *, fresh: bool = False) -> Job[Found]:
        """With `fresh`, a single value is found only where this slot has not pointed before."""
        if slot.is_pointed:
            return self._point(slot, context, fresh)
        ways = {"option": self._option, "array": self._array, "object": self._object, "union": self._union}
        return ways.get(slot.method, self._write)(slot, context)

    def _point(self, slot: Slot, context: str, fresh: bool = False) -> Job[Found]:
        prior = None if self._last is None else partial(self._prior, slot, fresh)
        found = yield from self._pointed(slot, context, prior)
        if not found:
            kind = {"number": "number", "date": " or ".join(sorted(slot.formats))}.get(slot.method, "span")
            raise NotGivenError(f"no {kind} in the text fits the schema of {show(slot.key or 'it')}.")
        key, best = max(found.items(), key=lambda pair: pair[1].probability)
        self.first = self.first or best
        self.budget -= max(best.tokens, 1)
        if slot.method == "text":
            span = self._likeliest(slot, [target.span(place) for target, place in best.places])
            probability, alone = best.probability, self._contexts.setdefault(slot, context)
            if alone != context and self.source.layout.splits_name(span):
                span, chance = yield from self._ended_as_first(slot, alone, span)
                probability *= chance
            value = self.source.text[slice(*span)]
        elif slot.may_be_absent and best.support < _LEAST_SUPPORT and not key[0]:
            return _absent(1 - best.support)  # the model meant null, so a date with no year is no failure
        else:
            value, probability, span = self._converted(slot, found, key)
        self._taken[slot].update(range(*span))
        self._last, self._within_item = span.start, True
        answer = Extracted("open", value, probability=min(probability, 1.0), spans=(span,))
        return Found(answer, as_json(" ".join(self.source.text[slice(*span)].split())), best.support)

    def _pointed(
        self, slot: Slot, context: str, prior: Callable[[int], float] | None
    ) -> Job[dict[Any, Pointed]]:
        stem, lead = _split(context)
        targets = self.source.targets(slot, lead + b'"', prior)
        return (yield from self.pointer.point(stem, targets, self.budget)) if targets else {}

    def _ended_as_first(self, slot: Slot, context: str, span: Span) -> Job[tuple[Span, float]]:
        """A model cuts an item to match those before it, as Bob Meyer after Anna. So it is asked without them."""
        found = yield from self._pointed(slot, context, lambda start: float(start == span.start))
        ends = [(t.span(place), each.probability) for each in found.values() for t, place in each.places]
        return max(
            (end for end in ends if end[0].end >= span.end), key=lambda end: end[1], default=(span, 1.0)
        )

    def _converted(self, slot: Slot, found: dict[Any, Pointed], likeliest: Any) -> tuple[Any, float, Span]:
        """A mention may mean several values, and several mentions the same one."""
        meanings = self.source.meanings(slot)
        values, lacks = likeliest
        if not values:
            written = self.source.text[slice(*meanings[likeliest][0].span)]
            fix = " To do without, end the format's name in '-local'." if lacks == "time zone" else ""
            raise NotFoundError(f"the text has {show(written)}, but gives no {lacks}.{fix}")
        totals: dict[Any, float] = defaultdict(float)
        for (own, _), pointed in found.items():
            for value, weight in own:
                totals[value] += pointed.probability * weight
        value = max(totals, key=totals.__getitem__)
        spans = [m.span for key, mentions in meanings.items() if value in dict(key[0]) for m in mentions]
        return value, totals[value], self._likeliest(slot, spans)

    def _prior(self, slot: Slot, fresh: bool, start: int) -> float:
        """An item's parts lie near each other, and seldom share their text with another part."""
        if self._last is None:
            return 1.0
        if start in self._taken[slot]:
            return 0.0 if fresh else _AGAIN
        used = any(start in taken for taken in self._taken.values())
        near = self.source.layout.nearness(start, self._last) if self._within_item else 1.0
        return near * (_USED if used else 1.0)

    def _likeliest(self, slot: Slot, spans: Sequence[Span]) -> Span:
        """Of places that say the same. Among equals it is the next."""

        def rank(span: Span) -> tuple[float, ...]:
            gap = span.start - (self._last or 0)
            return -self._prior(slot, False, span.start) * self.source.weight(slot, span), gap < 0, abs(gap)

        return min(spans, key=rank)

    def _choose(self, options: Sequence[Option], context: str) -> Job[tuple[int, float]]:
        (stem, lead), targets = _split(context), []
        for index, option in enumerate(options):
            if isinstance(option.shown, str):
                targets.append(Target.of(index, option.shown, lead + b'"'))
            else:
                targets.append(Target.of(index, as_json(option.shown), lead, _BARE_CLOSERS))
        return (yield from self._among(stem, targets)) if len(options) > 1 else (0, 1.0)

    def _among(self, stem: str, targets: Sequence[Target]) -> Job[tuple[Any, float]]:
        found: dict[Hashable, Pointed] = yield from self.pointer.point(stem, targets, math.inf)
        key = max(found, key=lambda key: found[key].probability, default=targets[0].key)
        return key, min(found[key].probability, 1.0)

    def _whether(self, stem: str, lead: bytes, yes: tuple[bytes, ...], no: bytes) -> Job[tuple[bool, float]]:
        """By what the model would write after `lead`."""
        return self._among(stem, [Target.of(True, "", lead, yes), Target.of(False, "", lead, (no,))])

    def _option(self, slot: Slot, context: str) -> Job[Found]:
        index, probability = yield from self._choose(slot.options, context)
        self.budget -= 1
        option = slot.options[index]
        return Found(Extracted("closed", option.value, probability=probability), as_json(option.shown))

    def _union(self, slot: Slot, context: str) -> Job[Found]:
        """The model names the variant under its tag, or else under a key that only it sees."""
        opened = f"{{{as_json(slot.tag or 'kind')}: "
        index, probability = yield from self._choose(slot.options, context + opened)
        variant, name = slot.parts[index], slot.options[index].value
        if variant.method == "object":
            tagged = {slot.tag: Extracted("closed", name, probability=1.0)} if slot.tag else {}
            found = yield from self._object(variant, context, [opened[1:] + as_json(name)], tagged)
        else:
            found = yield from self.find(variant, context)
        probability *= found.answer.probability or 0.0
        return found._replace(answer=replace(found.answer, variant=name, probability=probability))

    def _object(
        self, slot: Slot, context: str, known: Sequence[str] = (), tags: dict[str, Extracted] | None = None
    ) -> Job[Found]:
        shown, parts = list(known), dict(tags or {})
        for part in (part for part in slot.parts if part.key not in parts):
            key = f"{as_json(part.key)}: "
            found = yield from self._part(part, f"{context}{{{', '.join([*shown, key])}")
            shown.append(key + found.shown)
            parts[part.key] = found.answer
        left_out = {p.key for p in slot.parts if not (p.required or p.nullable or p.method == "option")}
        value = {
            key: part.value for key, part in parts.items() if part.value is not None or key not in left_out
        }
        return Found(_whole("object", value, parts), f"{{{', '.join(shown)}}}")

    def _part(self, slot: Slot, context: str, *, fresh: bool = False) -> Job[Found]:
        """One that may be absent is so if the model would rather write something that the text does not have."""
        if not slot.may_be_absent:
            return (yield from self.find(slot, context, fresh=fresh))
        if not slot.is_pointed and slot.method != "option":
            given, chance = yield from self._whether(*_split(context), _OPENERS, b"null")
            if not given:
                return _absent(chance)
        taken, last = set(self._taken[slot]), self._last
        try:
            found = yield from self.find(slot, context, fresh=fresh)
        except NotGivenError:
            return _absent(1.0)
        if found.support >= _LEAST_SUPPORT:
            return found
        self._taken[slot], self._last = taken, last
        return _absent(1 - found.support)

    def _array(self, slot: Slot, context: str) -> Job[Found]:
        """It ends when the model closes it, or has nothing new to point at."""
        schema, probability = slot.schema, 1.0
        least, most = schema.get("minItems", 0), schema.get("maxItems", math.inf)
        fixed = len(schema.get("prefixItems", ()))
        most = min(most, fixed) if len(slot.parts) == fixed else most
        items: list[Found] = []
        # The decider has said whether the field's own array is empty, but not one within an item.
        if not least and self._last is not None:
            filled, probability = yield from self._whether(*_split(f"{context}["), (b'"', b"{", b"["), b"]")
            most = most if filled else 0
        while len(items) < most:
            written = f"{context}[{', '.join(item.shown for item in items)}"
            if len(items) >= max(least, 1):
                goes_on, chance = yield from self._goes_on(written)
                probability *= chance
                if not goes_on:
                    break
            if self.budget <= 0:
                raise OutOfTokensError
            self._within_item = self._within_item and not items
            part = slot.parts[min(len(items), len(slot.parts) - 1)]
            try:
                item = yield from self._part(part, f"{written}, " if items else written, fresh=True)
            except NotGivenError:
                if len(items) < least or not (items or part.is_pointed):
                    raise
                break
            if len(items) >= least and _repeats(item, items):
                break
            items.append(item)
            self.budget -= 1
        values = [item.answer.value for item in items]
        parts = [
            i.answer
            for n, i in enumerate(items)
            if not schema.get("uniqueItems") or values[n] not in values[:n]
        ]
        whole = _whole("open", [part.value for part in parts], dict(enumerate(parts)), probability)
        return Found(whole, f"[{', '.join(item.shown for item in items)}]")

    def _goes_on(self, written: str) -> Job[tuple[bool, float]]:
        """A token such as "}, holds both the end of an item and what follows it."""
        marks = _CLOSING_MARKS.search(written, max(len(written) - 8, 0))
        assert marks is not None
        return self._whether(written[: marks.start()], marks[0].encode(), (b",",), b"]")

    def _write(self, slot: Slot, context: str) -> Job[Found]:
        """Greedily, under the schema's grammar. Its probability is that of its tokens, among those allowed."""
        if slot.stated:
            with suppress(NotGivenError):
                first, found = self.first, (yield from self._point(slot.stated, context))
                self.first = first
                if found.support >= _STATED:
                    return found
        stem = context.removesuffix(" ")
        grammar = masks.grammar(self.vocabulary, self.name, [slot.schema])
        hypothesis = Hypothesis(Guide(grammar, self.vocabulary), (), self.budget)
        cue, branch, score = self.pointer.encode(stem), self.pointer.branch, 0.0
        while True:
            rest = grammar.forced_bytes()
            if not hypothesis.partial and (rest or hypothesis.guide.can_end()):
                with suppress(ValueError):
                    text = (hypothesis.text + rest.decode()).lstrip()
                    value, end = json.JSONDecoder().raw_decode(text)
                    # Only what follows a number shows that it has no more digits.
                    ended = hypothesis.finish_reason == "stop" or text[end : end + 1] in (",", "}", "\n")
                    if ended or type(value) not in (int, float):
                        break
            if hypothesis.finish_reason is not None or self.budget <= 0:
                raise OutOfTokensError
            yield from branch.run([(path := (*cue, *hypothesis.tokens), ())])
            logits = hypothesis.guide.masked(branch.logits[path])
            try:
                hypothesis.accept(token := choose(logits, hypothesis.guide, _GREEDY, _UNUSED_RANDOM))
            except DeadEndError as error:
                raise error.within(f"Field {show(self.name)}") from None
            score += 0.0 if token is None else float(log_softmax(logits)[token])
        self.budget -= len(hypothesis.tokens)
        return Found(Extracted("open", repaired(value, slot.schema), probability=math.exp(score)), text[:end])


def _split(context: str) -> tuple[str, bytes]:
    """Token healing: a token may join the last space or bracket to the value, so the model writes those too."""
    stem = context.rstrip(" [")
    return stem, context[len(stem) :].encode()


def _absent(probability: float) -> Found:
    return Found(Extracted("open", None, probability=probability), "null")


def _repeats(item: Found, items: Sequence[Found]) -> bool:
    """Whether an item equals an earlier one, and some of it is from the same place, as when a model loops."""
    seen = {span for other in items for span in other.answer.spans}
    same = any(item.answer.value == other.answer.value for other in items)
    return same and not seen.isdisjoint(item.answer.spans)


def _whole(kind: Any, value: Any, parts: dict[Any, Extracted], probability: float = 1.0) -> Extracted:
    probability *= math.prod(part.probability or 0.0 for part in parts.values())
    spans = tuple(span for part in parts.values() for span in part.spans)
    return Extracted(kind, value, probability=probability, spans=spans, parts=parts)
