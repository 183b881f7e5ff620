"""Deciding with a decision adapter: a LoRA on the questions' tokens, and a readout of their hidden states."""
