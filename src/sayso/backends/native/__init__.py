"""The default CPU runtime: Python keeps the model, the tree and the caches, and the C in csrc/ does the arithmetic."""
