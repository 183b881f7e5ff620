"""Measures a model on labelled examples, and estimates the heads and thresholds of a fit."""
