"""The runtimes that sayso ships, and the loader that chooses among them."""
