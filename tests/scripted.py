"""A runtime that says what a test tells it to, through the public protocol."""

from dataclasses import dataclass

import numpy as np

import sayso
from sayso.runtime import Result, RuntimeInfo


@dataclass(frozen=True)
class Tokens:
    tokens: tuple
    nbytes = 0

    def __len__(self):
        return len(self.tokens)

    def head(self, length):
        return Tokens(self.tokens[:length])


class Scripted:
    """`prefer(tokens so far)` gives {token: logit}; every other token has a logit near -20."""

    def __init__(self, prefer, vocabulary, context=4096):
        self.info = RuntimeInfo("scripted", "fp32", "cpu", vocabulary, context, layers=1, width=1)
        self.prefer, self.passes = prefer, 0

    def run(self, requests):
        self.passes += 1
        return [self._result(request) for request in requests]

    def _result(self, request):
        def path(node):
            before = request.prefix.tokens if request.prefix else ()
            return (*before, *request.tree.tokens[request.tree.path(node)].tolist())

        def logits(node):
            row = np.linspace(-20, -21, self.info.vocabulary, dtype=np.float32)
            for token, logit in self.prefer(path(node)).items():
                row[token] = logit
            return row

        return Result(
            [logits(pick.node)[pick.tokens] for pick in request.picks],
            np.array([logits(node) for node in request.logits]),
            np.zeros((len(request.layers), len(request.hidden), 1), np.float32),
            [Tokens(path(node)) for node in request.keep],
        )


def scripted(folder, prefer, **info):
    return sayso.load(folder, runtime=Scripted(prefer, len(sayso.Vocabulary.of(folder)), **info))


def saying(folder, *parts):
    """A model that, after the one-token prompt START, writes `parts` (bytes, a byte a token, or ids)."""
    pieces = list(sayso.Vocabulary.of(folder).pieces)
    script = [
        t
        for part in parts
        for t in ([part] if isinstance(part, int) else [pieces.index(bytes([b])) for b in part])
    ]
    return scripted(folder, lambda tokens: {script[min(len(tokens), len(script)) - 1]: 0})


def writing(folder, text):
    """As `saying`, and then it ends. It keeps its place in `text` when a constraint forces longer tokens."""
    vocabulary = sayso.Vocabulary.of(folder)
    pieces, end = list(vocabulary.pieces), min(vocabulary.end_tokens)

    def prefer(tokens):
        rest = text.encode()[len(vocabulary.bytes_of(tokens[1:])) :]
        return {pieces.index(rest[:1]) if rest else end: 0}

    return scripted(folder, prefer)


START = [5]
