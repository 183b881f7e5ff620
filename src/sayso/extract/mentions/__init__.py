"""Finds the numbers, dates and times in a text, and converts them. The model only chooses among them."""
