"""What `Model.label` imports until it makes a `LabelRun`."""

from typing import Any

from sayso.decide.decider import Decider
from sayso.label.plan import LabelPlan


class Layout:
    @staticmethod
    def of(schema: Any, settings: Any, fit: Any, *rest: Any) -> LabelPlan:
        return LabelPlan(schema, fit, settings, *rest)


def Step(decider: Any, _: LabelPlan) -> Decider:
    return Decider(decider.engine, decider.fit)
