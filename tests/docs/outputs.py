"""Compares what a command printed with what the manual shows. Probabilities differ a little between CPUs."""

import re

_TOKEN = re.compile(r"\d+(?:\.\d+)?%?|[^\W\d]+")
_TOLERANCE = 0.1  # of a probability


def agrees(shown, printed, *, figures=True):
    """Whether each line that is shown was printed, in order. Indented lines, such as runners-up, are not compared.

    A line may be cut with "...". Without `figures`, only the words count: a fit's vary with the rows that it chose.
    """
    lines = (_tokens(line, figures) for line in printed.splitlines())
    for line in shown.splitlines():
        if line[:1].strip() and (expected := _tokens(line, figures)):
            end = len(expected) if line.endswith("...") else None
            if not any(_same(expected, found[:end]) for found in lines):
                return False
    return True


def _tokens(line, figures):
    tokens = _TOKEN.findall(re.sub(r"[^\W\d]*\.\.\.$", "", line))
    return [token for token in tokens if figures or not token[0].isdigit()]


def _share(token):
    return float(token[:-1]) / 100 if token.endswith("%") else float(token) if "." in token else None


def _same(expected, found):
    return len(expected) == len(found) and all(
        a == b or (None not in (_share(a), _share(b)) and abs(_share(a) - _share(b)) <= _TOLERANCE)
        for a, b in zip(expected, found, strict=True)
    )
