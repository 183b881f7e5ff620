"""Reads a label as one of a question's options, however a person or a spreadsheet wrote it."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from difflib import get_close_matches
from enum import Enum
from itertools import cycle
from typing import Any

from sayso.decide.answers import option_texts
from sayso.decide.digests import folded
from sayso.decide.frames import is_missing
from sayso.label.sample import NO_OPTIONS
from sayso.learn.label_lists import parsed, split_options
from sayso.messages import show, show_all
from sayso.schema import Choice, Option, Question, Score, Tags, Value
from sayso.schema.questions import tag_name
from sayso.tables.cells import cell_text, unguarded

SHOWN = 5  # how many rows or labels a message lists
UNLABELLED = "?"  # after an option in the label of a `Tags`, which then does not say whether that applies

_TRUTH = {
    **dict.fromkeys(("true", "yes", "y", "t", "1"), True),
    **dict.fromkeys(("false", "no", "n", "f", "0"), False),
}
# How a spreadsheet saves TRUE and FALSE in other languages.
_TRUE_ABROAD = "wahr vrai verdadero verdadeiro vero waar sant sand sann tosi prawda pravda igaz истина"
_FALSE_ABROAD = "falsch faux falso onwaar falskt falsk usann epätosi fałsz nepravda hamis ложь"
_TRANSLATED = dict.fromkeys(_TRUE_ABROAD.split(), "true") | dict.fromkeys(_FALSE_ABROAD.split(), "false")
_MEMBER = re.compile(r"<?[A-Z]\w+\.([A-Za-z_]\w*)(?:: .*>)?")  # Team.BILLING or <Team.BILLING: 1>
_DECIMAL_COMMA = re.compile(r"[+-]?(0,\d+|\d+,(\d{1,2}|\d{4,}))")  # not 1,234, which may be a thousand
_ABSTAINED = " (abstained)"  # as `sayso decide` prints it
_NUMBER = re.compile(r"[+-]?\d{1,300}(\.\d{0,300})?(e[+-]?\d{1,3})?", re.ASCII)


class UnknownLabelError(Exception):
    def __init__(self, fault: str) -> None:
        self.fault = fault  # a predicate, such as "is not an option"


class CellText(str):
    """A table's cell, which is text whatever the type of the option that it names."""

    @classmethod
    def of(cls, cell: Any) -> "CellText":
        """So that a table means the same in every format."""
        return cls("" if is_missing(cell) else unguarded(cell_text(cell)))


def with_decimal_point(text: str) -> str:
    return text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text.strip()) else text


class LabelReader:
    """An exact spelling wins. A looser one counts only where it fits a single option."""

    def __init__(self, question: Question) -> None:
        self._options = question.options
        self._scale = isinstance(question, Score)
        self._exact = {(type(o.value), o.value): o for o in question.options}
        self._cells = dict(
            zip(option_texts([o.shown for o in question.options]), question.options, strict=True)
        )
        listed = Choice("", question.options) if isinstance(question, Tags) else question
        unnamed = (listed.unnamed or listed).options  # an enum's values, in place of its names
        self._spelled: list[dict[object, list[Option]]] = []
        for spellings in zip(*map(_spellings, question.options, unnamed), strict=True):
            tiers: list[dict[object, list[Option]]] = [{} for _ in _keys("")]
            for option, spelling in zip(question.options, spellings, strict=True):
                for known, key in zip(tiers, _keys(spelling), strict=True):
                    if key is not None:
                        known.setdefault(key, []).append(option)
            self._spelled += tiers
        # On a scale labelled 1 to 5, the text "0" is a sign of a column of indexes, of which "3" is one.
        numbers = [(_number(str(o.label)), o.value) for o in unnamed]
        self._indexed = self._scale and all(number in (None, index) for number, index in numbers)
        self.most_commas = max((cell.count(",") for cell in self._cells), default=0)  # in an option
        self.indexes: set[Value] = set()
        """The levels that were given as an index."""

    def find(self, text: str) -> Option | None:
        """The option that is spelled so, if any."""
        for known, key in zip(self._spelled, cycle(_keys(text))):
            if len(found := known.get(key, [])) > 1:
                raise UnknownLabelError(f"could be {' or '.join(show(option.shown) for option in found[:2])}")
            if found:
                return found[0]
        return None

    def read(self, label: Any) -> Option | None:
        """None if the label is blank, or is an abstained guess."""
        if isinstance(label, CellText) and label in self._cells:
            return self._cells[label]
        if label is not None and is_missing(label):
            return None
        given = Option(label)  # unwraps an enum member or a NumPy scalar
        # On a scale, a member's value is no index.
        label = _text(given.shown) if self._scale and isinstance(label, Enum) else given.value
        if not isinstance(label, str | int | float | None):
            raise UnknownLabelError("is not a single label")
        if option := self._exact.get((type(label), label)):
            if self._scale:
                self.indexes.add(option.value)
            return option
        if label is None or not (text := _text(label)).strip():
            return None
        if isinstance(label, str) or not self._scale:
            member = _MEMBER.fullmatch(text.strip())
            for spelling in (
                text,
                member and member[1],
                _TRANSLATED.get(folded(text)),
                with_decimal_point(text),
            ):
                if spelling and (option := self.find(spelling)):
                    return option
            if text.rstrip().endswith(_ABSTAINED) and self.find(text.rstrip().removesuffix(_ABSTAINED)):
                return None
        number = _number(text)
        as_index = self._indexed or (self._scale and not isinstance(label, str))
        if as_index and number is not None and number in range(len(self._options)):
            self.indexes.add(int(number))
            return self._options[int(number)]
        near = get_close_matches(text[:200].lower(), [_text(option.shown) for option in self._options], n=1)
        raise UnknownLabelError("is not an option" + (f" (did you mean {show(near[0])}?)" if near else ""))

    @property
    def allowed(self) -> str:
        indexes = f", or an index from 0 to {len(self._options) - 1}" if self._indexed else ""
        return show_all([option.shown for option in self._options]) + indexes


def read_options(label: Any, options: Sequence[Option], reader: LabelReader) -> list[Option]:
    """The options that the label names, in the schema's order."""
    if isinstance(label, str) and not reader.find(label):
        found = [] if folded(label) == NO_OPTIONS else parsed(label)
        label = (
            found
            if isinstance(found, list | tuple | set | dict)
            else split_options(label, options, reader.find)
        )
    if isinstance(label, Mapping) and label.keys() == {"choices"}:  # Label Studio's
        label = label["choices"]
    if isinstance(label, Mapping | bytes):
        raise UnknownLabelError("is not a list of options")
    items = label if isinstance(label, Iterable) and not isinstance(label, str) else [label]
    chosen = set(map(reader.read, items))
    return [option for option in options if option in chosen]


def label_values(name: str, question: Question, label: Any, reader: LabelReader) -> dict[str, Value]:
    """What a field's label says of each of its questions. A blank one says nothing."""
    if not isinstance(question, Tags):
        return {name: option.value} if (option := reader.read(label)) else {}
    if is_missing(label) or (
        isinstance(label, str) and (not label.strip() or label.rstrip().endswith(_ABSTAINED))
    ):
        return {}
    label, unlabelled = split_unlabelled(label, reader) if isinstance(label, str) else (label, [])
    named = read_options(label, question.options, reader)
    return {tag_name(name, o.value): o in named for o in question.options if o not in unlabelled}


def split_unlabelled(label: str, reader: LabelReader) -> tuple[str, list[Option]]:
    """The label of a `Tags` without the options that are marked as not labelled, and those options."""
    rest, marked = [], []
    for piece in label.split(","):
        rest.append(piece)
        for count in range(1, reader.most_commas + 2) if piece.rstrip().endswith(UNLABELLED) else ():
            if reader.find(name := ",".join(rest[-count:]).strip()):
                break
            if option := reader.find(name.removesuffix(UNLABELLED)):
                marked.append(option)
                del rest[-count:]
                break
    return ",".join(rest), marked


def _text(value: Value) -> str:
    if isinstance(value, str):
        return value
    return show(value) if isinstance(value, int) and abs(value) >= 10**1000 else json.dumps(value)


def _spellings(option: Option, unnamed: Option) -> tuple[str, ...]:
    """Its text, an enum's value, and the forms that `sayso decide` prints, such as furious (2) and "a"."""
    shown, value = _text(option.shown), _text(option.value)
    quoted = json.dumps(unnamed.shown, ensure_ascii=False) if isinstance(unnamed.shown, str) else shown
    return shown, _text(unnamed.shown), f"{shown} ({value})", quoted


def _number(text: str) -> Decimal | None:
    text = text.strip().lower()
    return Decimal(text) if _NUMBER.fullmatch(text) else None


def _keys(text: str) -> tuple[object, ...]:
    """Ever looser spellings."""
    loose, number = folded(text), _number(text)
    truth = _TRUTH.get(loose) if number is None else {Decimal(0): False, Decimal(1): True}.get(number)
    return text, text.strip(), loose, re.sub(r"[\s_-]+", " ", loose) if number is None else number, truth
