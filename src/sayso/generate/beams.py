"""Beam search. Beams are branches over one cached prompt, and each has its own constraint."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sayso.arrays import Floats
from sayso.generate.constraint import DeadEndError
from sayso.generate.guide import descending
from sayso.generate.hypothesis import Hypothesis
from sayso.generate.sampling import apply_penalties
from sayso.generate.session import Session
from sayso.generate.settings import GenerateSettings
from sayso.runtime.driver import Job
from sayso.runtime.logits import log_softmax
from sayso.runtime.protocol import Prefix


@dataclass(frozen=True)
class _Beam:
    hypothesis: Hypothesis
    total: float  # log-probability
    prefix: Prefix  # all but its last token


def search(session: Session, start: Hypothesis, settings: GenerateSettings) -> Job[list[Hypothesis]]:
    """The best finished texts, best first. With no constraint it follows transformers' default search."""
    width = settings.beams
    # Where mistakes show late, the last beams are often doomed, and waiting for them gains nothing.
    enough = settings.results if start.guide.backtracks else width
    steps = [(yield from session.prefill())]
    beams = [_Beam(start, 0.0, steps[0][1])]
    finished: list[Hypothesis] = []

    def score(total: float, hypothesis: Hypothesis) -> float:
        return float(total / len(hypothesis.tokens) ** settings.length_penalty)

    def rank(hypothesis: Hypothesis) -> tuple[bool, float]:
        """A text that meets its constraint beats one that was cut, however likely."""
        return bool(settings.constraints) and hypothesis.finish_reason == "length", -(hypothesis.score or 0.0)

    while True:
        totals = np.stack([log_softmax(logits) for logits, _ in steps])
        for beam, row in zip(beams, totals, strict=True):
            apply_penalties(row, session.penalised, beam.hypothesis.tokens, settings)
            row += beam.total
        if start.guide.backtracks:
            _report_refusal(beams[0].hypothesis, int(totals[0].argmax()))
        running: list[_Beam] = []
        last = len(beams[0].hypothesis.tokens) + 1 >= start.budget
        for place, (index, token) in enumerate(_continuations(beams, totals)):
            hypothesis, total = beams[index].hypothesis.fork(), float(totals[index, token])
            hypothesis.append(token)
            if hypothesis.finish_reason is None:
                running.append(_Beam(hypothesis, total, steps[index][1]))
            elif place < width:
                hypothesis.score = score(total, hypothesis)
                finished.append(hypothesis)
            if len(running) == width or (place + 1 >= width and last) or place >= 8 * width:
                break
        finished = sorted(finished, key=rank)[:width]
        if not running and not finished:
            raise DeadEndError(beams[0].hypothesis.text)
        worst = (finished[enough - 1].score or 0.0) if len(finished) >= enough else -np.inf
        if not running or score(running[0].total, running[0].hypothesis) <= worst:
            return finished
        beams = running
        if start.guide.backtracks and not settings.length_penalty:
            beams = [beam for beam in beams if beam.total > worst]  # totals only fall
        steps = yield from session.extend([(beam.prefix, beam.hypothesis.tokens[-1:]) for beam in beams])


def _report_refusal(hypothesis: Hypothesis, favourite: int) -> None:
    """The constraint hears of the leading beam's refused favourites, as it does when there is one beam."""
    if not hypothesis.guide.allows_token(favourite):
        hypothesis.guide.revisions(favourite)


def _continuations(beams: Sequence[_Beam], totals: Floats) -> Iterator[tuple[int, int]]:
    """Each allowed (beam, token), likeliest first. A costly constraint judges only as far as is needed."""
    batch = beams[0].hypothesis.guide.batch
    if batch is None:
        totals = np.stack(
            [beam.hypothesis.guide.masked(row) for beam, row in zip(beams, totals, strict=True)]
        )
    # Backtracking beats looking further, once there is something to take back.
    judged, found = 0, beams[0].hypothesis.guide.backtracks and bool(beams[0].hypothesis.tokens)
    for stretch in descending(totals.ravel(), 8):
        for flat in stretch.tolist():
            index, token = divmod(flat, totals.shape[1])
            if batch is not None and found and judged >= batch * len(beams):
                return
            judged += 1
            if batch is None or beams[index].hypothesis.guide.allows_token(token):
                found = True
                yield index, token
