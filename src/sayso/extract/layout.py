"""What a text's layout says about where a value is. These are priors, which a model that is sure overrides.

A small model often copies a value's label, or only a part of a name.
"""

import re
from bisect import bisect_left
from functools import cached_property

from sayso.extract.results import Span
from sayso.extract.targets import Text

_LABEL = re.compile(r"(?:^|(?<=  )|(?<=\t)|(?<=[.;|] ))(?:[^\W\d_]+[ .#/-]{0,2}){1,3}+:(?!//)", re.MULTILINE)
_IN_A_LABEL, _IN_A_NAME, _WRAPPED, _OPEN_BRACKET, _ON_A_MARK = 0.01, 0.1, 0.3, 0.1, 0.1
_IN_A_CELL, _IN_A_WORD, _BESIDE_ITS_LABEL = 0.1, 0.3, 3.0
_BY_LINES_APART = (1.0, 0.3, 0.2, 0.1, 0.05)  # between two parts of one item
_LABEL_REACH = 40  # characters before a value
_CELL_BREAK = re.compile(r"  |\t| \|")
_CELL_REST = re.compile(r"(?:[,-]? ?[^\s|]++){1,3}+(?:  +|\t| \| )\S")  # the last words of a table's cell
_CAPITAL = re.compile(r"\(?[^\W\d_]")
_STOP_WORDS = {"the", "and", "for", "that", "with", "was", "are", "this", "how", "what", "which", "from"}


class Layout:
    def __init__(self, source: Text) -> None:
        self.source, self.text = source, source.text

    @cached_property
    def _labelled(self) -> set[int]:
        """The characters of labels such as "Bill to:"."""
        return {at for match in _LABEL.finditer(self.text) for at in range(*match.span())}

    def start_weight(self, start: int) -> float:
        if start in self._labelled:
            return _IN_A_LABEL
        before = self.text[max(start - 30, 0) : start]
        after = self.text[start : start + 3]
        if self._joins(before, after):
            return _IN_A_NAME
        return _WRAPPED if self._joins(re.sub(r"\s*\n\Z", " ", before), after) else 1.0

    def end_weight(self, span: Span) -> float:
        """A quotation that is open where its closing mark follows cannot end."""
        inside, after = self.text[slice(*span)], self.text[span.end : span.end + 4]
        if after.startswith('"') and inside.count('"') % 2:
            return 0.0
        if inside.count("(") > inside.count(")"):
            return _OPEN_BRACKET
        if inside[-1] in ",;:" or (len(inside) == 1 and inside.isascii() and not inside.isdigit()):
            return _ON_A_MARK
        if _CELL_REST.match(self.text, span.end) and not _CELL_BREAK.search(inside):
            return _IN_A_CELL
        return _IN_A_NAME if self.splits_name(span) else 1.0

    def splits_name(self, span: Span) -> bool:
        """Whether it ends between two words with a capital."""
        return self._joins(
            self.text[slice(*span)][-30:] + self.text[span.end : span.end + 1],
            self.text[span.end + 1 : span.end + 4],
        )

    def label_weight(self, start: int, keys: frozenset[str]) -> float:
        """Whether one of the field's `keys` comes before `start` on its line, with no number between."""
        before = self.text[max(start - _LABEL_REACH, 0) : start].rstrip()
        label = re.split(r"\n|\d[.,]?\d(?![\d ]*%)", before)[-1]
        return _BESIDE_ITS_LABEL if keys & key_words(label) else 1.0

    def number_weight(self, span: Span, *, whole: bool) -> float:
        """A size such as 20m is mostly part of a name, and a count is seldom written as 5.00."""
        glued = re.match(r"[^\W\dx]", self.text[span.end : span.end + 1]) or re.search(
            r"[^\W\dx]-?\Z", self.text[max(span.start - 2, 0) : span.start]
        )
        priced = whole and re.search(r"[.,]00\Z", self.text[slice(*span)])
        # A model often copies -5.00 without its sign, so a 5.00 goes before it.
        signed = self.text[span.start] == "-"
        return (_IN_A_WORD if glued or signed else 1.0) * (_IN_A_CELL if priced else 1.0)

    def nearness(self, start: int, other: int) -> float:
        lines = bisect_left(self._line_ends, start) - bisect_left(self._line_ends, other)
        return _BY_LINES_APART[min(lines if lines >= 0 else -2 * lines, len(_BY_LINES_APART) - 1)]

    @cached_property
    def _line_ends(self) -> list[int]:
        return [match.start() for match in re.finditer("\n", self.text)]

    @staticmethod
    def _joins(before: str, after: str) -> bool:
        """Whether both sides of a space are words with a capital, as within a name."""
        word = re.search(r"([^\W\d_][\w'&.-]*?\w|[^\W\d_])(?:\)|(?<=[A-Z])\.)? \(?\Z", before)
        following = _CAPITAL.match(after)
        return bool(word and following and word[1][0].isupper() and following[0][-1].isupper())


def key_words(text: str) -> frozenset[str]:
    return frozenset(word for word in re.findall(r"[^\W\d_]{3,}", text.lower()) if word not in _STOP_WORDS)
