"""Generates text, freely or under a constraint."""
