"""A range of days or times, for a field that asks for its end."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from sayso.extract.mentions.mention import Mention
from sayso.schema.question_dicts import words

_END = re.compile(
    r"\b(?:end(?:s|ing)?|until|last|clos(?:es?|ing)|finish(?:es)?|check[ -]?out)\b", re.IGNORECASE
)
_START = re.compile(r"\b(?:start|begin|first|open|check[ -]?in)", re.IGNORECASE)
_JOINT = re.compile(r" ?[-\u2013\u2014] ?| (?:to|until|till|through) |")  # the days of March 3-5 overlap


def with_range_ends(text: str, mentions: Sequence[Mention], wording: str) -> list[Mention]:
    """A model often copies the whole of 9am-5pm. That begins as the start does, but here it spells the end."""
    found = list(mentions)
    if _END.search(words(wording)) and not _START.search(words(wording)):
        for at, (first, last) in enumerate(pairwise(mentions)):
            if first.span < last.span and _JOINT.fullmatch(text[first.span.end : last.span.start]):
                whole = text[first.span.start : last.span.end]
                found[at] = replace(found[at], spellings=[s for s in found[at].spellings if s != whole])
                found[at + 1] = replace(last, spellings=[*last.spellings, whole])
    return found
