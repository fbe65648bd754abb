"""Makes a fork wait for other threads' compilations.

A child has only the thread that forked. The locks that the others held would stay locked in it: Ricci's,
Python's round an import or a `cached_property`, and SQLite's. It would also keep a compiler's pipes open.
"""

import concurrent.futures.thread  # noqa: F401  # so that it takes its lock for a fork after our wait
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ricci.errors import TargetError

_PATIENCE_SECONDS = 60.0  # the forking thread may hold something that a compilation needs
_state = threading.Condition()
_busy: set[int] = set()  # threads
_forking: set[int] = set()
_brief_locks: "list[threading.RLock]" = []
_taken: "list[threading.RLock]" = []
lost_openmp = False  # whether it may have had threads before a fork: a parallel region would wait for them
_OPENMP_USERS = ("torch", "ricci.targets.cpu.runtime", "ricci.aot.loading.instance")


@contextmanager
def held_off(is_awaited: bool = False) -> Iterator[None]:
    """A fork that waits goes first, unless this is work for which another such block may be waiting."""
    if _is_traced() or (thread := threading.get_ident()) in _busy:
        yield
        return
    try:
        with _state:
            _state.wait_for(lambda: is_awaited or not _forking - {thread})
            _busy.add(thread)
        yield
    finally:
        with _state:
            _busy.discard(thread)
            _state.notify_all()


def _is_traced() -> bool:
    """Dynamo would warn of a thread's identity, where a compiled function makes an op."""
    compiler = getattr(sys.modules.get("torch"), "compiler", None)
    return compiler is not None and compiler.is_dynamo_compiling()


def brief_lock() -> "threading.RLock":
    """For the life of the process, and never held while waiting. It is free in a child."""
    _brief_locks.append(lock := threading.RLock())
    return lock


def refusal(target: str) -> TargetError:
    """A driver would wait for threads that the child does not have."""
    return TargetError(
        f"{target} was in use before this process was forked, so it cannot be used here."
        " Use the cpu target, or start processes with `spawn`."
    )


def in_child(function: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=function)


def _before() -> None:
    _state.acquire()
    try:
        _forking.add(thread := threading.get_ident())
        _state.wait_for(lambda: not _busy or thread in _busy, _PATIENCE_SECONDS)
    finally:
        _taken[:] = _brief_locks
        for lock in _taken:
            lock.acquire()


def _after() -> None:
    while _taken:
        _taken.pop().release()
    _forking.discard(threading.get_ident())
    _state.notify_all()
    _state.release()


def _after_in_child() -> None:
    global lost_openmp
    lost_openmp = any(name in sys.modules for name in _OPENMP_USERS)
    _busy.intersection_update([threading.get_ident()])
    _forking.clear()
    _after()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_after_in_child)
