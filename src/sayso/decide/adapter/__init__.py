"""Deciding with a decision adapter: a LoRA on the questions' tokens, and a readout of their hidden states.

A model that has none is asked in the same words, and read as `untrained.py` says.
"""
