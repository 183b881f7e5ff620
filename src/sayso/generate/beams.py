"""Beam search. Beams are branches over one cached prompt, and each has its own constraint."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sayso.arrays import Floats, ints
from sayso.generate.constraint import DeadEndError, descending
from sayso.generate.sampling import penalise
from sayso.generate.session import Session
from sayso.generate.settings import GenerateSettings
from sayso.generate.text import Draft
from sayso.runtime.driver import Job
from sayso.runtime.logits import log_softmax
from sayso.runtime.protocol import Prefix


@dataclass(frozen=True)
class _Beam:
    draft: Draft
    total: float  # log-probability
    prefix: Prefix  # all but its last token


def search(session: Session, start: Draft, settings: GenerateSettings) -> Job[list[Draft]]:
    """The best finished texts, best first. With no constraint it follows transformers' default search."""
    width = settings.beams
    # Where mistakes show late, the last beams are often doomed, and waiting for them gains nothing.
    enough = settings.results if start.guide.backs_up else width
    steps = [(yield from session.begin())]
    beams = [_Beam(start, 0.0, steps[0][1])]
    finished: list[Draft] = []

    def score(total: float, draft: Draft) -> float:
        return float(total / len(draft.tokens) ** settings.length_penalty)

    def rank(draft: Draft) -> tuple[bool, float]:
        """A text that meets its constraint beats one that was cut, however likely."""
        return bool(settings.constraints) and draft.finish_reason == "length", -(draft.score or 0.0)

    while True:
        totals = np.stack([log_softmax(logits) for logits, _ in steps])
        for beam, row in zip(beams, totals, strict=True):
            penalise(row, session.seen + beam.draft.tokens, settings.repetition_penalty)
            row += beam.total
        if start.guide.backs_up:
            _report_refusal(beams[0].draft, int(totals[0].argmax()))
        running: list[_Beam] = []
        last = len(beams[0].draft.tokens) + 1 >= start.budget
        for place, (index, token) in enumerate(_continuations(beams, totals)):
            draft, total = beams[index].draft.fork(), float(totals[index, token])
            draft.append(token)
            if draft.finish_reason is None:
                running.append(_Beam(draft, total, steps[index][1]))
            elif place < width:
                draft.score = score(total, draft)
                finished.append(draft)
            if len(running) == width or (place + 1 >= width and last) or place >= 8 * width:
                break
        finished = sorted(finished, key=rank)[:width]
        if not running and not finished:
            raise DeadEndError(beams[0].draft.text)
        if not running or (
            len(finished) >= enough
            and score(running[0].total, running[0].draft) <= -rank(finished[enough - 1])[1]
        ):
            return finished
        beams = running
        if start.guide.backs_up and len(finished) >= enough and not settings.length_penalty:
            beams = [
                beam for beam in beams if beam.total > -rank(finished[enough - 1])[1]
            ]  # totals only fall
        steps = yield from session.extend([(beam.prefix, beam.draft.tokens[-1:]) for beam in beams])


def _report_refusal(draft: Draft, favourite: int) -> None:
    """The constraint hears of the leading beam's refused favourites, as it does when there is one beam."""
    if not draft.guide.allows(ints([favourite]))[0]:
        draft.guide.revisions(favourite)


def _continuations(beams: Sequence[_Beam], totals: Floats) -> Iterator[tuple[int, int]]:
    """Each allowed (beam, token), likeliest first. A costly constraint judges only as far as is needed."""
    batch = beams[0].draft.guide.batch
    if batch is None:
        totals = np.stack([beam.draft.guide.masked(row) for beam, row in zip(beams, totals, strict=True)])
    # Backing up beats looking further, once there is something to take back.
    judged, found = 0, beams[0].draft.guide.backs_up and bool(beams[0].draft.tokens)
    for stretch in descending(totals.ravel(), 8):
        for flat in stretch.tolist():
            index, token = divmod(flat, totals.shape[1])
            if batch is not None and found and judged >= batch * len(beams):
                return
            judged += 1
            if batch is None or beams[index].draft.guide.allows(ints([token]))[0]:
                found = True
                yield index, token
