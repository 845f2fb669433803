"""Packages whose names are imported on first use, so that a command pays only for what it needs."""

import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any

one_job = False
"""Whether the process ends after one job, so that loading a library has less time to repay."""


def on_first_use(
    package: str, homes: Mapping[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`.

    Args:
        package: Its `__name__`.
        homes: Each module, as a relative import would spell it, and the names that it defines,
            with spaces between. Any other name in the package's `__all__` is a module of it.
    """
    home_of = {name: home for home, names in homes.items() for name in names.split()}
    namespace = vars(sys.modules[package])

    def find(name: str) -> Any:
        if name in home_of:
            namespace[name] = getattr(importlib.import_module(home_of[name], package), name)
            return namespace[name]
        if name in namespace["__all__"]:
            return importlib.import_module(f".{name}", package)
        raise AttributeError(f"module '{package}' has no attribute '{name}'")

    return find, lambda: list(namespace["__all__"])
