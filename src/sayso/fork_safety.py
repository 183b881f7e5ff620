"""Locks that survive a fork. A child has only the thread that forked, so no other would ever release one."""

import functools
import os
import sys
import threading
import weakref

PASS_WAIT = 10.0
"""How many seconds a fork waits for another thread's forward pass."""

inherited_modules: set[str] = set()
"""What was imported before this process was forked. The thread pools of those libraries are gone."""

_locks: weakref.WeakValueDictionary[int, "ForkSafeLock"] = weakref.WeakValueDictionary()
_forking = threading.local()


class ForkSafeLock:
    """A forked child finds it free.

    With `delays_forks`, a fork waits for its holder, so that the child sees no half-done work. If the wait runs
    out, `interrupted` is set in the child.
    """

    def __init__(self, *, delays_forks: bool = False) -> None:
        self.delays_forks, self.interrupted = delays_forks, False
        self._lock = threading.RLock()  # the holder itself may fork
        _locks[id(self)] = self

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


def has_own_cuda() -> bool:
    """Whether this very process has started CUDA, as ZeroGPU's children do. What a parent started is unusable."""
    return "torch" in sys.modules and bool(sys.modules["torch"].cuda.is_initialized())


def _live_locks() -> list[ForkSafeLock]:
    """Unlike iteration, `valuerefs` is safe while another thread makes a lock."""
    return [lock for reference in _locks.valuerefs() if (lock := reference()) is not None]


def _before_fork() -> None:
    delaying = [lock._lock for lock in _live_locks() if lock.delays_forks]
    _forking.held = [lock for lock in delaying if lock.acquire(timeout=PASS_WAIT)]


def _release_held() -> None:
    while _forking.held:
        _forking.held.pop().release()


def _in_child() -> None:
    _release_held()
    inherited_modules.update(sys.modules)
    for lock in _live_locks():
        if lock._lock.acquire(blocking=False):
            lock._lock.release()
        else:
            lock._lock = threading.RLock()
            lock.interrupted = True
    if sys.version_info < (3, 12):
        _free_cached_properties()


def _free_cached_properties() -> None:
    """Before Python 3.12, a cached property has one lock for all instances of its class."""
    modules = [module for name, module in sys.modules.copy().items() if name.startswith("sayso.")]
    classes = [value for module in modules for value in vars(module).values() if isinstance(value, type)]
    for attribute in (attribute for cls in classes for attribute in vars(cls).values()):
        if isinstance(attribute, functools.cached_property):
            vars(attribute)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(before=_before_fork, after_in_parent=_release_held, after_in_child=_in_child)
