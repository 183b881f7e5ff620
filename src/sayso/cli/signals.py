"""Lets a command clean up when it is told to stop, as it does on Ctrl-C."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def stop_signals() -> Iterator[list[int]]:
    """Within the block, SIGTERM and SIGHUP raise `KeyboardInterrupt`. Gives the signals that have come.

    Left alone they would end the process with its temporary files in place, and process 1 would ignore them.
    """
    received: list[int] = []

    def stop(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:  # a repeat must not cut the cleaning short
            raise KeyboardInterrupt

    known = (getattr(signal, name, None) for name in ("SIGTERM", "SIGHUP"))  # Windows has no SIGHUP
    # A signal that is ignored, as under nohup, stays so.
    taken = [number for number in known if number and signal.getsignal(number) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, stop)
    try:
        yield received
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
