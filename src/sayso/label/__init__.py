"""Answers a schema for every row of a table. The names here are public; the modules below are not."""

from sayso.label.labeller import Labeller, ship
from sayso.label.summary import LabelSummary

__all__ = ["LabelSummary", "Labeller", "ship"]
