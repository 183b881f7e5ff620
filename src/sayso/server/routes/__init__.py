"""One module per protocol. Each has a `router`, which `app.py` mounts."""
