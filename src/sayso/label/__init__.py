"""Answers a schema for every row of a table. The names here are public; the modules below are not.

`run.py` holds the main path: read, plan, decide, journal, write.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sayso.label.labeller import Labeller, ship
    from sayso.label.summary import LabelSummary
else:  # drafting a schema or drawing a sample loads no model code

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'sayso.label' has no attribute {name!r}")
        module = "summary" if name == "LabelSummary" else "labeller"
        return getattr(import_module(f"sayso.label.{module}"), name)


__all__ = ["LabelSummary", "Labeller", "ship"]
