"""The HTTP server behind `sayso serve`. Its routes are public; these modules are not."""
