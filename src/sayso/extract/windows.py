"""Extracts from a long text: from the passages that bear on the form, joined into one short text.

So rules hold and values validate as they do in any text. An array then gains the items of its other windows.
"""

import json
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, repeat
from statistics import median
from typing import Any

from sayso.decide.decider import DecideSettings
from sayso.decide.long_text import GAP, WHOLE_TOKENS, Passage
from sayso.decide.states import state_text
from sayso.decide.survey import whole_or_windows
from sayso.decide.windows import log_odds
from sayso.errors import ContextError, SaysoError
from sayso.extract import MAX_TOKENS
from sayso.extract.examples import read_worked
from sayso.extract.extractor import Extractor, check_settings, checked_instance
from sayso.extract.fields import MISSING, Field, Open, Record, Union
from sayso.extract.form import Form, read_form
from sayso.extract.locating import Locator, contains
from sayso.extract.logic import TRUE
from sayso.extract.results import Extracted, Extraction, Span
from sayso.messages import quantity, show
from sayso.runtime.driver import Job
from sayso.schema.jsonschema.keywords import VERBATIM
from sayso.schema.jsonschema.validation import is_valid

_DOUBT = 0.5  # of the usual item's probability, below which one from another window is left out
_NO_PROMISE = "the text is too long to be read whole, as those of the fit were."


def extract(
    extractor: Extractor,
    state: Any,
    form: Form,
    settings: DecideSettings,
    max_tokens: int = MAX_TOKENS,
    examples: Any = (),
) -> Job[Extraction]:
    """A state of any length up to the limit."""
    check_settings(settings, max_tokens)
    text, plan = state_text(state), extractor.plan(form, bool(settings.calibrated), ())
    whole = partial(extractor.job, text, form, settings, max_tokens, examples)

    def in_windows() -> Job[Extraction]:
        if plan.fitted or plan.open_fits:
            with suppress(ContextError):  # a fitted form reads a text whole, as it did in the fit, if it can
                return (yield from whole())
        locator = Locator(extractor.decider, text, form, settings)
        reading = _LongRun(form, extractor, locator, replace(settings, truncate=False), max_tokens, examples)
        found = yield from reading.run()
        promised = {form.asked[variable].name for variable in plan.promised}
        promised |= {field.name for field, fit in plan.open_fits.items() if fit.threshold is not None}
        answers = {name: _unfitted(answer, name in promised) for name, answer in found.answers.items()}
        return replace(found, answers=answers)

    return (yield from whole_or_windows(extractor.decider, text, settings.truncate, whole(), in_windows()))


@dataclass
class _LongRun:
    form: Form
    extractor: Extractor
    locator: Locator
    settings: DecideSettings
    max_tokens: int
    examples: Any

    def run(self) -> Job[Extraction]:
        form, survey = self.form, self.locator.survey
        best, elsewhere = yield from self.locator.locate()
        # Another passage may mislead the other fields, so where it can, a field that needs one is found alone.
        apart = _is_separable(form)
        rivals = (passage for own in elsewhere.values() for passage, odds in own.items() if odds > 0)
        wanted = [*dict.fromkeys([best, *(() if apart else rivals)])]
        found, chosen = yield from self._read(form, wanted, self.examples)
        notes = list(found.notes)
        if left := len(wanted) - len(chosen):
            notes.append(f"Left out {quantity(left, 'passage')} that may give values, for want of room.")
        for name, (field, *variants) in form.named.items():
            if (answer := found.answers.get(name)) is None or field.after or variants:
                continue
            method, own = field.slot.method if isinstance(field, Open) else None, chosen
            if method == "written" and answer.value is not None:
                answer = yield from self._alone(field, [*elsewhere.get(field, ()), *_spread(survey.windows)])
                notes.append(
                    f"Field {show(name)} was written from passages of the text, and not from all of it."
                )
            elif apart and field in elsewhere:
                answer, own = yield from self._likeliest(field, answer, best, elsewhere[field])
            if method == "array":
                answer = yield from self._whole_array(field, answer, own)
            found = _with_answer(found, form, field, answer)
        timing, usage = survey.costs()
        windows, cut = len(survey.windows), survey.tokens_cut
        return replace(found, timing=timing, usage=usage, notes=notes, tokens_cut=cut, windows=windows)

    def _read(
        self, form: Form, passages: Sequence[Passage], examples: Any
    ) -> Job[tuple[Extraction, list[Passage]]]:
        """From as many of the first `passages` as fit, which it also returns. Spans are in the whole text."""
        text, survey = self.locator.survey.text, self.locator.survey
        sizes = accumulate(map(text.tokens, passages))
        chosen = [each for each, size in zip(passages, sizes, strict=True) if size <= WHOLE_TOKENS]
        while True:
            try:
                found = yield from self.extractor.job(
                    text.shown(chosen), form, self.settings, self.max_tokens, examples
                )
            except ContextError:
                if len(chosen) == 1:
                    raise
                chosen.pop()
            else:
                survey.count(found.timing, found.usage)
                answers = {name: _placed(each, text.merged(chosen)) for name, each in found.answers.items()}
                return replace(found, answers=answers), chosen

    def _alone(self, field: Field, passages: Sequence[Passage], least_items: int = 0) -> Job[Extracted]:
        """One field, as a form of its own. An array's part may be shorter than the whole must be."""
        key = field.path[-1] if field.path else "items"
        part = {keyword: value for keyword, value in field.schema.items() if keyword != "minItems"}
        part |= {"minItems": least_items} if least_items else {}
        part |= {"description": field.instructions} if field.instructions else {}
        slots = list(field.slot.walk()) if isinstance(field, Open) else []
        if slots and (slots[0].verbatim is False or (slots[0].verbatim and any(s.is_pointed for s in slots))):
            part[VERBATIM] = slots[0].verbatim  # it may have come from an object around it
        schema = {
            **({"description": self.form.task} if self.form.task else {}),
            "type": "object",
            "properties": {key: part},
            "required": [] if _may_be_absent(field) and not least_items else [key],
        }
        raw = replace(self, settings=replace(self.settings, calibrated=False))
        form, worked = read_form(schema, files=False), read_worked(self.examples, self.form)
        examples = [
            (text, {key: gold[field.name]})
            for text, stored in (worked if any(each.name == key for each in form.open) else ())
            if field.name in (gold := json.loads(stored)) and (gold[field.name] or not least_items)
        ]
        found, _ = yield from raw._read(form, passages, examples)
        return found[key]

    def _likeliest(
        self, field: Field, answer: Extracted, best: Passage, rivals: Mapping[Passage, float]
    ) -> Job[tuple[Extracted, list[Passage]]]:
        """The `answer` from the best passage, or a value from one of its rivals; and where it is from."""
        ranked = [(_sureness(answer), answer, best)]
        for passage, odds in rivals.items():
            other = yield from self._alone(field, [passage])
            if other.value not in (None, []):
                ranked.append((odds + _sureness(other), other, passage))
        _, answer, passage = max(ranked, key=lambda each: each[0])
        return answer, [passage]

    def _whole_array(self, field: Field, answer: Extracted, chosen: list[Passage]) -> Job[Extracted]:
        """Each waiting passage comes with whether it holds an item that is known."""

        def onward(passages: Sequence[Passage], items: Iterable[Extracted]) -> Iterator[tuple[Passage, bool]]:
            places = [Passage(min(item.spans).start, max(item.spans).end) for item in items if item.spans]
            for passage in passages:
                if inside := [place for place in places if contains(passage, place)]:
                    yield from zip(self.locator.onward(passage, min(inside), max(inside)), repeat(True))

        # Asked for a list, a model finds something in any text. It is less sure of that than of the true items.
        least = _DOUBT * median([item.probability or 0.0 for item in answer.parts.values()] or [1.0])
        readings, read = [answer], list(chosen)
        waiting = [
            *zip(self.locator.rest_of(field, chosen), repeat(False)),
            *onward(chosen, answer.parts.values()),
        ]
        while waiting:
            passage, has_item = waiting.pop()
            if not _is_covered(passage, read):
                read.append(passage)
                found = yield from self._alone(field, [passage], least_items=int(has_item))
                if found.unfinished:  # a part of a list is never passed off as the whole
                    return found
                parts = {key: item for key, item in found.parts.items() if (item.probability or 0.0) >= least}
                readings.append(replace(found, parts=parts))
                waiting += onward([passage], parts.values())
        more = any(each.parts for each in readings[1:])
        return _joined(field, readings) if more and not answer.unfinished else answer


def _is_covered(passage: Passage, read: Sequence[Passage]) -> bool:
    reached = passage.start
    for start, end in sorted(read):
        reached = max(reached, end) if start <= reached else reached
    return reached >= passage.end


def _sureness(answer: Extracted) -> float:
    """Bounded log-odds that a single open value is right. For the others, the passage's own odds say it all."""
    if answer.kind != "open" or (isinstance(answer.value, list) and answer.value):
        return 0.0
    sureness = min(max(log_odds(answer.probability or 0.0), -2.0), 2.0)
    # An absence holds only for its own passage.
    return min(sureness, 0.0) if answer.value in (None, []) else sureness


def _is_separable(form: Form) -> bool:
    """Whether no field's answer depends on another's."""
    tied = (f.after or isinstance(f, Union) or (isinstance(f, Record) and f.presence) for f in form.fields)
    return isinstance(form.source, str) and form.rule == TRUE and not any(tied)


def _may_be_absent(field: Field) -> bool:
    return field.presence is not None or any(MISSING in variable.states for variable in field.variables)


def _spread(windows: Sequence[Passage]) -> list[Passage]:
    """The text's start and end, which say most about it, and then some of the rest."""
    return list(dict.fromkeys([*windows[:4], *windows[-2:], *windows[:: -(-len(windows) // 9)]]))


def _placed(answer: Extracted, passages: Sequence[Passage]) -> Extracted:
    """With spans in the whole text, for those in the passages' joined text."""
    starts = [0, *accumulate(end - start + len(GAP) for start, end in passages)]

    def place(span: Span) -> Span:
        passage = passages[index := bisect_right(starts, span.start) - 1]
        start = passage.start + span.start - starts[index]
        return Span(start, min(start + span.end - span.start, passage.end))

    parts = {key: _placed(part, passages) for key, part in answer.parts.items()}
    return replace(answer, spans=tuple(map(place, answer.spans)), parts=parts)


def _joined(field: Field, readings: Sequence[Extracted]) -> Extracted:
    """The items of every reading, in the text's order. Of two from one place, the likelier stands."""
    first, kept, places, values = readings[0], [], dict[int, int](), set[str]()
    items = [(item, number) for number, each in enumerate(readings) for item in each.parts.values()]
    for item, number in sorted(items, key=lambda pair: -(pair[0].probability or 0)):
        own = {at for span in item.spans for at in range(*span)}
        spelled = json.dumps(item.value, sort_keys=True)
        # An invoice may have the same line twice, but a name that comes up again is no new item.
        may_repeat = isinstance(item.value, dict) and own and not field.schema.get("uniqueItems")
        if all(places.get(at, number) == number for at in own) and (may_repeat or spelled not in values):
            kept.append(item)
            places |= dict.fromkeys(own, number)
            values.add(spelled)
    kept = sorted(kept[: field.schema.get("maxItems")], key=lambda item: min(item.spans, default=Span(0, 0)))
    value = [item.value for item in kept]
    if not kept or not is_valid(value, field.schema):
        return first
    probability = min(each.probability or 0.0 for each in readings if each.parts)
    spans = tuple(span for item in kept for span in item.spans)
    presence = None if first.presence is None else max(first.presence, probability)
    return Extracted(
        "open", value, None, probability, presence=presence, spans=spans, parts=dict(enumerate(kept))
    )


def _with_answer(found: Extraction, form: Form, field: Field, answer: Extracted) -> Extraction:
    """Where that would break a rule, the earlier answer stays, and needs a person."""
    if answer is found[field.name]:
        return found
    nullable = any(None in variable.states for variable in field.variables)
    value = MISSING if answer.value is None and not (answer.failed or nullable) else answer.value
    values, answers = _with_value(found.values, field.path, value), found.answers | {field.name: answer}
    for depth in range(1, len(field.path)):
        if holder := answers.get(name := ".".join(field.path[:depth])):
            answers[name] = replace(holder, value=_with_value(holder.value, field.path[depth:], value))
    changed = replace(found, values=values, answers=answers, _instance=None)
    try:
        return replace(changed, _instance=checked_instance(form, values)) if changed.complete else changed
    except SaysoError:
        reason = "what the rest of the text gives for it would break the schema."
        answer = replace(found[field.name], abstained=True, reason=reason)
        return replace(found, answers=found.answers | {field.name: answer})


def _with_value(data: Any, path: Sequence[str], value: Any) -> Any:
    if not path:
        return value
    changed = {**data, path[0]: _with_value(data.get(path[0]), path[1:], value)}
    return {key: part for key, part in changed.items() if part is not MISSING}


def _unfitted(answer: Extracted, promised: bool) -> Extracted:
    reason = answer.reason or (_NO_PROMISE if promised else None)
    return replace(answer, calibrated=False, abstained=answer.abstained or promised, reason=reason)
