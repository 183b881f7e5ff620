"""Runs a Core ML bundle, or replays it where there is no Core ML."""
