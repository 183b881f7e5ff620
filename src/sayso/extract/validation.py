"""Moved."""

from sayso.schema.jsonschema.validation import faults, is_valid

__all__ = ["faults", "is_valid"]
