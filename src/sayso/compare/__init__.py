"""The race between writing JSON and deciding. The event types here are public."""

from sayso.compare.events import Comparison, Event, Finished, Started, Text

__all__ = ["Comparison", "Event", "Finished", "Started", "Text"]
