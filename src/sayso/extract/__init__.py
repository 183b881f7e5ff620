"""Splits a schema into decided and generated parts, and fills them side by side."""

MAX_TOKENS = 512
"""The default for each open field."""
