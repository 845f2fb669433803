"""Make a fork wait until our other threads hold nothing that the child would need.

A child has only the thread that forked. A lock that another thread held stays held in it for good,
be it an import's, the compiler's, torch's or SQLite's.
"""

import _imp
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

MAX_WAIT_SECONDS = 60.0
"""After this the fork goes ahead, since the other thread may be waiting for the one that forks."""

when_quiet: list[Callable[[], None]] = []
"""Called just before each fork, while no other thread is inside `postponed`."""

_POLL_SECONDS = 0.002
_turn = threading.RLock()  # held through a fork, so that no thread enters `postponed` meanwhile
_inside: set[int] = set()
_forking = threading.local()


@contextmanager
def postponed() -> Iterator[None]:
    """Make other threads' forks wait until the block ends. Many threads may be inside at once."""
    thread = threading.get_ident()
    if thread in _inside:
        yield
        return
    try:
        with _turn:
            _inside.add(thread)
        yield
    finally:
        _inside.discard(thread)


def _before_fork() -> None:
    held = _forking.held = ExitStack()
    held.enter_context(_turn)
    deadline = time.monotonic() + MAX_WAIT_SECONDS
    while _inside - {threading.get_ident()} and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    for prepare in when_quiet:
        prepare()
    while not _stop_loading(held) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def _stop_loading(held: ExitStack) -> bool:
    """Take the locks for compiling and importing, unless one of our threads is doing either.

    Each can wait for the other, so both are taken or neither.
    """
    with ExitStack() as taken:
        _imp.acquire_lock()
        taken.callback(_imp.release_lock)
        if _is_importing():
            return False
        compiler = sys.modules.get("numba.core.compiler_lock")
        # numba's wrapper offers no way to try its lock without waiting.
        lock = getattr(getattr(compiler, "global_compiler_lock", None), "_lock", None)
        if lock is not None:
            if not lock.acquire(blocking=False):
                return False
            taken.callback(lock.release)
        held.push(taken.pop_all())
        return True


def _is_importing() -> bool:
    """Whether another thread is in an import that our code asked for. The host's may never end."""
    for thread, innermost in sys._current_frames().items():
        if thread == threading.get_ident():
            continue
        importing = False
        for frame, _ in traceback.walk_stack(innermost):
            if frame.f_code.co_filename.startswith("<frozen importlib"):
                importing = True
            elif importing and frame.f_globals.get("__name__", "").startswith("alphainvest"):
                return True
    return False


def _after_fork() -> None:
    # There is nothing to release if this module was imported while the fork was under way.
    vars(_forking).pop("held", ExitStack()).close()


def _after_fork_in_child() -> None:
    _inside.intersection_update({threading.get_ident()})
    _after_fork()


# The hooks of `logging` and `concurrent.futures` take locks that our threads need to finish. Those
# modules are imported above so that their hooks, being older, run after ours.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
    )
