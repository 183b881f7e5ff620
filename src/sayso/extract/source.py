"""One state, and what a slot may point at in it."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from sayso.extract import masks
from sayso.extract.layout import Layout, key_words
from sayso.extract.mentions.dates import find_dates
from sayso.extract.mentions.mention import Mention
from sayso.extract.mentions.numbers import find_numbers
from sayso.extract.mentions.percentages import without_percentages
from sayso.extract.mentions.phrases import with_phrases
from sayso.extract.mentions.ranges import with_range_ends
from sayso.extract.mentions.times import find_moments, find_times
from sayso.extract.methods import Slot
from sayso.extract.results import Span
from sayso.extract.targets import Target, Text
from sayso.generate.vocabulary import Vocabulary
from sayso.schema.jsonschema.merging import types
from sayso.schema.jsonschema.validation import judge
from sayso.schema.regexes import compiled_pattern

_REACH = 160  # characters, within which a span that fits a pattern must have an end
_ZONELESS = re.compile(r"(?:^|T)\d\d:[\d:.]+$")
_UNSPACED_FORMATS = ("email", "uri", "uuid", "ipv", "hostname", "duration")

Meanings = dict[tuple[tuple[tuple[Any, float], ...], str], list[Mention]]
"""Mentions, by their values that fit a schema and by what they lack."""


class Source:
    def __init__(self, text: str, task: str, vocabulary: Vocabulary) -> None:
        self.text, self._task, self._vocabulary = text, task, vocabulary
        self._meanings: dict[Slot, Meanings] = {}
        self._spans: dict[Slot, list[Target]] = {}

    @cached_property
    def layout(self) -> Layout:
        return Layout(Text(self.text))

    @cached_property
    def _numbers(self) -> list[Mention]:
        return find_numbers(self.text)

    def offers(self, slot: Slot) -> bool:
        """Whether the text has anything that a single value could be."""
        return bool(self._span_targets(slot) if slot.method == "text" else self.meanings(slot))

    def targets(self, slot: Slot, lead: bytes, prior: Callable[[int], float] | None = None) -> list[Target]:
        """`prior` weighs each by the character that it begins at, and 0 rules it out."""
        if slot.method == "text":
            spans = self._span_targets(slot)
            if prior is None and (not spans or spans[0].lead == lead):
                return spans
            weights = [prior(target.source.offsets[target.start]) if prior else 1.0 for target in spans]
            return [
                replace(t, lead=lead, weight=t.weight * w) for t, w in zip(spans, weights, strict=True) if w
            ]
        targets = []
        for key, mentions in self.meanings(slot).items():
            # A text repeats what matters in it, as a total is also what was paid.
            weights = [self.weight(slot, m.span) * (prior(m.span.start) if prior else 1.0) for m in mentions]
            weight = max(weights) if prior else sum(weights)  # but a list repeats its quantities
            spellings = dict.fromkeys(spelling for mention in mentions for spelling in mention.spellings)
            targets += [Target.of(key, spelling, lead, weight=weight) for spelling in spellings if weight]
        return targets

    def weight(self, slot: Slot, span: Span) -> float:
        """What the layout says of one place."""
        weight = self.layout.label_weight(span.start, key_words(f"{slot.key} {slot.description}"))
        if slot.method == "number":
            return weight * self.layout.number_weight(span, whole=types(slot.schema) == {"integer"})
        return weight * self.layout.start_weight(span.start)

    def meanings(self, slot: Slot) -> Meanings:
        if slot not in self._meanings:
            found: Meanings = {}
            valid = judge(slot.schema)

            def fits(value: Any) -> bool:
                return valid(value) and not (slot.needs_zone and _ZONELESS.search(value))

            for mention in self._mentions(slot):
                values = {value: weight for value, weight in mention.values.items() if fits(value)}
                if not values and slot.method == "number":  # a discount of -5.00, where only 5 is allowed
                    values = {-v: weight for v, weight in mention.values.items() if v < 0 and fits(-v)}
                total = sum(values.values()) if slot.method == "number" else 1
                zoneless = slot.method == "date" and not values and any(fits(f"{v}Z") for v in mention.values)
                lacks = "time zone" if zoneless else mention.lacks
                if values or lacks:
                    key = tuple((value, weight / total) for value, weight in values.items()), lacks
                    found.setdefault(key, []).append(mention)
            self._meanings[slot] = found
        return self._meanings[slot]

    def _mentions(self, slot: Slot) -> Sequence[Mention]:
        wording = f"{slot.key} {slot.description}"
        if slot.method == "number":
            return without_percentages(self.text, with_phrases(self.text, self._numbers, wording), wording)
        said = slot.description, self._task
        found = find_dates(self.text, said) if "date" in slot.formats else []
        found += find_moments(self.text, said) if "date-time" in slot.formats else []
        found += find_times(self.text) if "time" in slot.formats else []
        return with_range_ends(self.text, found, wording)

    def _span_targets(self, slot: Slot) -> list[Target]:
        if slot not in self._spans:
            self._spans[slot] = self._find_spans(slot)
        return self._spans[slot]

    def _find_spans(self, slot: Slot) -> list[Target]:
        layout, text, schema = self.layout, self.text, slot.schema
        source, is_shaped = layout.source, is_distinctive(slot)
        words = source.word_parts if is_shaped else source.words
        ends, fits = {word.end for word in words}, self._judge(slot)
        longest = int(schema.get("maxLength", len(text)))
        reach = min(longest, int(schema.get("minLength", 0)) + _REACH)
        unspaced = _is_unspaced(slot)

        def end_weight(span: Span) -> float:
            return layout.end_weight(span) if span.end in ends and fits(text[slice(*span)]) else 0.0

        targets = []
        for index, (start, _) in enumerate(words):
            stop = min(start + longest, len(text))
            if is_shaped or schema.keys() & {"minLength", "maxLength", "allOf"}:
                most = len(text[start : start + reach].split(maxsplit=1)[0]) if unspaced and reach else reach
                near = [word.end for word in words[index : index + reach] if word.end <= start + most]
                last = next((end for end in reversed(near) if fits(text[start:end])), None)
                if last is None:
                    continue
                stop = stop if reach < longest and last == near[-1] and not unspaced else last
            weight = layout.start_weight(start)
            targets.append(
                Target(source, source.at(start), source.at(stop), b' "', (b'"',), None, weight, end_weight)
            )
        return targets

    def _judge(self, slot: Slot) -> Callable[[str], bool]:
        """The pattern goes first, since it is by far the quickest. Only a grammar knows the formats."""
        tests = [compiled_pattern(slot.schema["pattern"])] if "pattern" in slot.schema else []
        if "email" in slot.formats and "format" in slot.schema:
            tests.append(lambda text: "@" in text)
        if _is_unspaced(slot):
            grammar = masks.grammar(self._vocabulary, slot.key, [slot.schema])
            tests.append(lambda text: grammar.would_take(json.dumps(text, ensure_ascii=False).encode()))
        tests.append(judge(slot.schema))
        return lambda text: all(test(text) for test in tests)


def is_distinctive(slot: Slot) -> bool:
    """Whether a text's schema gives it a shape, such as that of an order number or an email address."""
    shaped = slot.schema.keys() & {"pattern", "anyOf", "oneOf"} and "pattern" in json.dumps(slot.schema)
    return slot.method == "text" and bool(shaped or _is_unspaced(slot))


def _is_unspaced(slot: Slot) -> bool:
    return any(name.startswith(_UNSPACED_FORMATS) for name in slot.formats)
