"""Reads a label as one of a question's options, however a person or a spreadsheet wrote it."""

import json
import math
import re
import unicodedata
from decimal import Decimal
from typing import Any

from sayso.messages import did_you_mean, show
from sayso.schema import Option, Question, Score, Value

_TRUTH = {
    **dict.fromkeys(("true", "yes", "y", "t", "1"), True),
    **dict.fromkeys(("false", "no", "n", "f", "0"), False),
}
_NUMBER = re.compile(r"[+-]?\d{1,300}(\.\d{0,300})?(e[+-]?\d{1,3})?", re.ASCII)


class UnknownLabelError(Exception):
    """Its text says what is wrong with the label."""


def folded(text: str) -> str:
    """Text without differences of case or spacing."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def option_text(option: Option) -> Value:
    """What a person calls the option."""
    return option.value if option.label is None else option.label


class LabelReader:
    """An exact spelling wins. A looser one counts only where it fits a single option."""

    def __init__(self, question: Question) -> None:
        self._options = question.options
        self._scale = isinstance(question, Score)
        self._exact = {(type(o.value), o.value): o for o in question.options}
        self._spelled: list[dict[object, list[Option]]] = [{} for _ in _keys("")]
        for option in question.options:
            for known, key in zip(self._spelled, _keys(_text(option_text(option))), strict=True):
                if key is not None:
                    known.setdefault(key, []).append(option)
        # On a scale labelled 1 to 5, the text "0" is a sign of a column of indexes, of which "3" is one.
        numbers = [(_number(str(o.label)), o.value) for o in question.options]
        self._indexed = self._scale and all(number in (None, index) for number, index in numbers)
        self.indexes: set[Value] = set()
        """The levels that were given as an index."""

    def read(self, label: Any) -> Option | None:
        """None if the label is blank."""
        label = Option(label).value  # an enum member or a NumPy scalar
        if not isinstance(label, str | int | float | None):
            raise UnknownLabelError("is not a single label")
        if option := self._exact.get((type(label), label)):
            if self._scale:
                self.indexes.add(option.value)
            return option
        if label is None or (isinstance(label, float) and math.isnan(label)) or not _text(label).strip():
            return None
        text = _text(label)
        if isinstance(label, str) or not self._scale:
            for known, key in zip(self._spelled, _keys(text), strict=True):
                if len(found := known.get(key, [])) > 1:
                    both = " or ".join(show(option_text(option)) for option in found[:2])
                    raise UnknownLabelError(f"could be {both}")
                if found:
                    return found[0]
        number = _number(text)
        as_index = self._indexed or (self._scale and not isinstance(label, str))
        if as_index and number is not None and number in range(len(self._options)):
            self.indexes.add(int(number))
            return self._options[int(number)]
        near = did_you_mean(text, (_text(option_text(option)) for option in self._options))
        raise UnknownLabelError("is not an option" + (near and f" (did{near[4:]})"))

    @property
    def allowed(self) -> str:
        shown = ", ".join(show(option_text(option)) for option in self._options[:12])
        more = f" and {len(self._options) - 12:,} more" if len(self._options) > 12 else ""
        return shown + more + (f", or an index from 0 to {len(self._options) - 1}" if self._indexed else "")


def _text(value: Value) -> str:
    if isinstance(value, str):
        return value
    return show(value) if isinstance(value, int) and abs(value) >= 10**1000 else json.dumps(value)


def _number(text: str) -> Decimal | None:
    text = text.strip().lower()
    return Decimal(text) if _NUMBER.fullmatch(text) else None


def _keys(text: str) -> tuple[object, ...]:
    """Ever looser spellings."""
    loose, number = folded(text), _number(text)
    truth = _TRUTH.get(loose) if number is None else {Decimal(0): False, Decimal(1): True}.get(number)
    return text, text.strip(), loose, re.sub(r"[\s_-]+", " ", loose) if number is None else number, truth
