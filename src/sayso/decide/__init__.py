"""Answers every field of a schema in one forward pass."""
