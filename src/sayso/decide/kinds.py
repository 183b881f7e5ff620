"""The decider for each kind of model."""

from sayso.checkpoint.bundle import Bundle
from sayso.decide.decider import Decider
from sayso.decide.encoder import EncoderDecider
from sayso.decide.fit import Fit
from sayso.runtime.engine import Engine


def make_decider(engine: Engine, fit: Fit | None = None) -> Decider:
    kind = engine.runtime.info.kind
    if kind == "scorer":
        from sayso.decide.scorer import ScorerDecider

        return ScorerDecider(engine, fit)
    if isinstance(engine.checkpoint, Bundle):
        from sayso.decide.bundled import BundledDecider

        return BundledDecider(engine, fit)
    return Decider(engine, fit) if kind == "language" else EncoderDecider(engine, fit)
