"""Which texts are one value, typed carelessly, and which differ by their capitals on purpose."""

import itertools
import re

_UNIT = re.compile(r" *(?:[\d.,]+ ?)?(?:[kmgtp]i?b(?:ps|/s)?|m(?:[wvajgml]|wh|hz|pa)) *", re.IGNORECASE)


def spelling(text: str) -> str:
    """What is left of a text without its capitals and stray spaces."""
    return " ".join(text.split()).casefold()


def is_unit(text: str) -> bool:
    """Whether one capital could turn it from bits to bytes, or from milli to mega."""
    return _UNIT.fullmatch(text) is not None


def are_words(texts: list[str]) -> bool:
    """Whether texts of one `spelling` are a word or phrase. aB3x and Ab3X, Mb and MB, or a and A are not."""
    for first, second in itertools.combinations([text.strip() for text in texts if is_unit(text)], 2):
        if sum(a != b for a, b in zip(first, second, strict=False)) == 1:
            return False
    odd = {
        text
        for text in map(str.strip, texts)
        if text not in (text.lower(), text.upper(), text.title(), text.capitalize())
    }
    if len(odd) > 1 or any(len(text) < 4 for text in odd):
        return False
    return all(re.search(r"[^\W\d_]{2}", t) and not re.fullmatch(r"\S*\d\S*", t) for t in texts)
