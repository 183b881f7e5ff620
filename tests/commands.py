"""A server in a process of its own, for tests that use sayso as a person would."""

import subprocess
from contextlib import contextmanager


@contextmanager
def serving(command, **settings):
    """Runs a `sayso serve` command on a free port, and gives its URL."""
    with subprocess.Popen([*command, "--port", "0"], stderr=subprocess.PIPE, text=True, **settings) as server:
        try:
            said = ""
            for line in server.stderr:
                if line.startswith("Serving"):
                    break
                said += line
            else:
                raise AssertionError(f"The server did not start:\n{said}")
            yield line.split()[-1]
        finally:
            server.kill()
