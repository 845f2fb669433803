"""The one loop that turns a rule's steps into `Rule.run`, for live streams and replays alike.

The steps are plain functions on the rule's constants and state:

    start(constants, state, position, terms) -> (level, stake)
    finish(constants, state, position, terms, level, stake, value)
    abandon(constants, state, position, terms, level, stake)
"""

import functools
import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

from alphainvest.rules.events import ABANDON, FINISH, KINDS, START, Bools, Floats, Ints, Tests

Step = Callable[..., Any]
Loop = Callable[[Floats, Floats, Ints, Tests, Floats], None]
F = TypeVar("F", bound=Step)


def step(function: F) -> F:
    """Let compiled code call a function, which stays an ordinary function for Python.

    It may not allocate arrays; in return its array arguments cost no reference counting.
    """
    return cast(F, register_jitable(_nrt=False, forceinline=True, error_model="numpy")(function))


def vector_step(function: F) -> F:
    """A step whose sums may be taken in any order, so that its loops use vector instructions."""
    options = {"_nrt": False, "forceinline": True, "error_model": "numpy"}
    return cast(F, register_jitable(fastmath={"reassoc", "contract"}, **options)(function))


def compile_lazily(function: F, *steps: Step) -> F:
    """Compile a function on its first call, and keep the code on disk where that is possible.

    `steps` are those that it calls through its closure. It may not allocate arrays.
    """

    @functools.cache
    def compiled() -> Any:
        # numba names its cache files after the function, and checks only the file that defines
        # it. A name made from every source file that it reaches keeps stale code out, and two
        # processes never write different code to one file.
        digest = hashlib.sha256(" ".join(each.__qualname__ for each in steps).encode())
        for path in sorted(_source_files([function, *steps])):
            digest.update(Path(path).read_bytes())
        function.__qualname__ = f"{function.__name__}_{digest.hexdigest()[:12]}"
        options = {"nogil": True, "_nrt": False, "error_model": "numpy"}
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # Neither the package's folder nor the user's cache is writable.
            return numba.njit(**options)(function)

    def call(*arguments: Any) -> Any:
        try:
            return compiled()(*arguments)
        except OSError:  # A full disk had no room for the code, which is compiled all the same.
            return compiled()(*arguments)

    return cast(F, call)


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


@step
def keep_stake(
    constants: Floats, state: Floats, position: int, terms: Floats, level: float, stake: float
) -> None:
    """The step for abandoning a test that was charged in full when it started."""


@step
def rejects(value: float, level: float) -> bool:
    """Whether a test is a discovery. Ties reject, but a level of 0 rejects not even p = 0."""
    return (value <= level) & (level > 0)


def make_loop(start: Step, finish: Step, abandon: Step, compiled: bool = True) -> Loop:
    """Join three steps into `loop(constants, state, events, tests, wealth)`."""

    def apply(
        constants: Floats,
        state: Floats,
        events: Ints,
        position: Ints,
        value: Floats,
        level: Floats,
        stake: Floats,
        rejected: Bools,
        terms: Floats,
        wealth: Floats,
    ) -> None:
        for i in range(len(events)):
            row, kind = events[i] // KINDS, events[i] % KINDS
            own = terms[row]
            if kind & START:
                level[row], stake[row] = start(constants, state, position[row], own)
            if kind & FINISH:
                rejected[row] = rejects(value[row], level[row])
                finish(constants, state, position[row], own, level[row], stake[row], value[row])
            elif kind == ABANDON:
                abandon(constants, state, position[row], own, level[row], stake[row])
            wealth[i] = state[0]

    run = compile_lazily(apply, start, finish, abandon) if compiled else apply

    def loop(constants: Floats, state: Floats, events: Ints, tests: Tests, wealth: Floats) -> None:
        t = tests
        run(constants, state, events, t.position, t.value, t.level, t.stake, t.rejected, t.terms,
            wealth)  # fmt: skip

    return loop
