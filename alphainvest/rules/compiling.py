"""Plain functions that numba compiles once they have enough work to repay its start-up.

Loading numba takes half a second, and a command that decides one test does not need it. Python
and the compiled code give the same bits, so nobody can tell which one ran.
"""

import functools
import hashlib
import inspect
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from alphainvest import lazy
from alphainvest.forks import postponed

Step = Callable[..., Any]
F = TypeVar("F", bound=Step)

INTERPRETED_WORK = 2000
"""How much a function does in Python before it is compiled, in events or work of that size."""
_ONE_JOB_FACTOR = 5
"""A process that ends after one job does this much more, in the time that numba would load."""
_LEAST_WORK = 50
"""What any call counts for, so that a long run of small calls is compiled too."""

_OPTIONS = {"_nrt": False, "error_model": "numpy"}
_unregistered: list[Callable[[], Any]] = []
_registering = threading.Lock()


def when_compiling(register: Callable[[], Any]) -> None:
    """Have something told to numba before it next compiles."""
    _unregistered.append(register)


def step(function: F, **options: Any) -> F:
    """Let compiled code call a function, which stays an ordinary function for Python.

    It may not allocate arrays; in return its array arguments cost no reference counting. For the
    same bits in both, it uses `math` and not numpy's functions, and writes a square as a product.
    """

    def register() -> None:
        from numba.extending import register_jitable

        register_jitable(**({"forceinline": True} | _OPTIONS | options))(function)

    when_compiling(register)
    return function


def long_step(function: F) -> F:
    """A step that is called, where others are copied into their callers, to save compiling time."""
    return step(function, forceinline=False)


def vector_step(function: F) -> F:
    """A step whose sums may be taken in any order. Only code that is always compiled may use it."""
    return step(function, fastmath={"reassoc", "contract"})


def compile_lazily(function: F, *steps: Step, work: Callable[..., int] | None = None) -> F:
    """Compile a function when it is needed, and keep the code on disk where that is possible.

    Args:
        function: It may not allocate arrays.
        steps: Those that it calls through its closure.
        work: Given the function's arguments, the size of that call. With it, the first small
            calls run in Python; without it, all are compiled.
    """
    compiled = functools.cache(lambda: _compile(function, steps))
    done = 0

    def call(*arguments: Any) -> Any:
        nonlocal done
        patience = INTERPRETED_WORK * (_ONE_JOB_FACTOR if lazy.one_job else 1)
        if work is not None and done < patience:
            done += max(work(*arguments), _LEAST_WORK)
            if done <= patience:
                with np.errstate(all="ignore"):
                    return function(*arguments)
        try:
            return compiled()(*arguments)
        except OSError:  # A full disk had no room for the code, which is compiled all the same.
            return compiled()(*arguments)

    return cast(F, call)


def _compile(function: Step, steps: tuple[Step, ...]) -> Any:
    with postponed(), _registering:
        import numba

        while _unregistered:
            _unregistered.pop()()
    # numba names its cache files after the function, and checks only the file that defines it.
    # A name made from every source file that it reaches keeps stale code out, and two processes
    # never write different code to one file.
    digest = hashlib.sha256(" ".join(each.__qualname__ for each in steps).encode())
    for path in sorted(_source_files([function, *steps])):
        digest.update(Path(path).read_bytes())
    function.__qualname__ = f"{function.__name__}_{digest.hexdigest()[:12]}"
    try:
        return numba.njit(cache=True, nogil=True, **_OPTIONS)(function)
    except RuntimeError:  # Neither the package's folder nor the user's cache is writable.
        return numba.njit(nogil=True, **_OPTIONS)(function)


def _source_files(functions: list[Step]) -> set[str]:
    """The files of these functions, and of every function that they call by a global name."""
    seen: set[Any] = set()
    while functions:
        function = functions.pop()
        if inspect.isfunction(function) and function not in seen:
            seen.add(function)
            names = function.__code__.co_names
            found = [function.__globals__.get(name) for name in names]
            modules = [each for each in found if inspect.ismodule(each)]
            # A module's constants are compiled in, so its file counts too.
            seen.update(each for each in modules if each.__name__.startswith("alphainvest."))
            found += [vars(module).get(name) for module in modules for name in names]
            functions += [each for each in found if inspect.isfunction(each)]
    return {file for each in seen if Path(file := inspect.getfile(each)).is_file()}
