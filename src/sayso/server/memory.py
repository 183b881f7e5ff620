"""Gives the memory of finished requests back to the system.

A refused or aborted request ends in an exception, whose traceback holds its body and its KV cache in a
reference cycle. Python collects by the count of objects and not by their size, so those would pile up.
glibc then keeps what was freed, in an arena for each thread.
"""

import ctypes
import gc
import platform
import threading
import time

_SECONDS = 3
_M_ARENA_MAX, _ARENAS = -8, 4  # see mallopt(3)

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def limit_arenas() -> None:
    """Call it before the model's threads start."""
    if _GLIBC:
        _GLIBC.mallopt(_M_ARENA_MAX, _ARENAS)


def start_reclaiming() -> None:
    """Call it once the model is warm."""
    gc.collect()
    gc.freeze()  # a collection holds the GIL, and now skips all that was loaded
    threading.Thread(target=_reclaim, name="sayso-memory", daemon=True).start()


def _reclaim() -> None:
    while True:
        time.sleep(_SECONDS)
        gc.collect()
        if _GLIBC:
            _GLIBC.malloc_trim(0)
