"""Moved."""

from sayso.schema.jsonschema.validation import is_valid

__all__ = ["is_valid"]
