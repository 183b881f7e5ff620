"""Opens the bundles that `sayso export` writes."""
