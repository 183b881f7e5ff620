"""Splits a schema into decided and generated parts, and fills them side by side."""
