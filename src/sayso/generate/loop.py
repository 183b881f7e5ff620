"""Greedy decoding and sampling: one text, a pass at a time."""

from collections.abc import Callable

import numpy as np

from sayso.generate.constraint import DeadEndError
from sayso.generate.sampling import choose, penalise
from sayso.generate.session import Session
from sayso.generate.settings import GenerateSettings
from sayso.generate.speculation import Stepper
from sayso.generate.text import Draft
from sayso.runtime.driver import Job


def write(
    session: Session, draft: Draft, settings: GenerateSettings, emit: Callable[[str], None]
) -> Job[Draft]:
    """Fill in `draft`, and pass each piece of text to `emit` once it is settled."""
    random = np.random.default_rng(None if settings.seed is None else int(settings.seed) % 2**64)
    shown = 0

    def show() -> None:
        nonlocal shown
        if (settled := draft.settled) > shown:
            emit(draft.text[shown:settled])
            shown = settled

    draft.append_forced()
    if draft.finish_reason is not None:
        show()
        return draft
    logits, prefix = yield from session.begin(draft.tokens)
    stepper, mask = Stepper(session, prefix, draft.tokens), None
    while True:
        penalise(logits, session.seen + draft.tokens, settings.repetition_penalty)
        if (token := choose(logits, draft.guide, settings, random, mask)) is not None:
            draft.append(token)
            draft.append_forced()
        elif draft.guide.can_end():  # the model has no end token
            draft.finish_reason = "stop"
        else:
            raise DeadEndError(draft.text)
        show()
        if draft.finish_reason is not None:
            # Not in a `finally`: the collector may close a dropped stream while the cache's lock is held.
            session.remember(stepper.prefix(draft.tokens), draft.tokens)
            return draft
        mask = draft.guide.mask(len(logits))
        allowed = None if mask is None else np.flatnonzero(mask)
        logits = yield from stepper.step(draft.tokens, allowed, draft.budget - len(draft.tokens))
