"""Greedy decoding and sampling: one text, a pass at a time."""

from collections.abc import Callable

from sayso.generate.hypothesis import Hypothesis
from sayso.generate.logprobs import LogprobRecord, Piece
from sayso.generate.sampling import apply_penalties, choose
from sayso.generate.session import Session
from sayso.generate.settings import GenerateSettings
from sayso.generate.speculation import SpeculativeDecoder
from sayso.runtime.driver import Job


def write(
    session: Session, hypothesis: Hypothesis, settings: GenerateSettings, emit: Callable[[Piece], None]
) -> Job[Hypothesis]:
    """Fill in `hypothesis`, and pass each piece of text to `emit` once it is settled."""
    random, record = settings.random(), LogprobRecord(hypothesis, settings.logprobs)
    shown = 0

    def show() -> None:
        nonlocal shown
        if (settled := hypothesis.settled) > shown:
            emit(Piece(hypothesis.text[shown:settled], record.take(settled)))
            shown = settled

    hypothesis.append_forced()
    if hypothesis.finish_reason is not None:
        show()
        return hypothesis
    logits, prefix = yield from session.prefill(hypothesis.tokens)
    decoder = SpeculativeDecoder(session, prefix, hypothesis)
    while True:
        apply_penalties(logits, session.penalised, hypothesis.tokens, settings)
        token = choose(logits, hypothesis.guide, settings, random)
        record.add(token, logits)
        hypothesis.accept(token)
        show()
        if hypothesis.finish_reason is not None:
            # This is in no `finally`: the collector may close a dropped stream while the cache's lock is held.
            session.remember(decoder.verified_prefix(), hypothesis.tokens)
            return hypothesis
        logits = yield from decoder.next_logits()
