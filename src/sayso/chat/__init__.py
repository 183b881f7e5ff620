"""Replying to a conversation: with text, with typed output, or with calls to tools."""
