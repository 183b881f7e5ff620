"""The decider for each kind of model."""

from sayso.decide.decider import Decider
from sayso.decide.fit import Fit
from sayso.runtime.engine import Engine


def make_decider(engine: Engine, fit: Fit | None = None) -> Decider:
    return Decider(engine, fit)
