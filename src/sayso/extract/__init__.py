"""Splits a schema into fields that are decided, pointed at or written, and fills them side by side."""

MAX_TOKENS = 512
"""The default for each open field."""
