"""Moved."""

from sayso.schema.jsonschema.merging import types

__all__ = ["types"]
