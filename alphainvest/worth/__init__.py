"""What tests' effects are really worth, once luck is taken out. Nothing here feeds a level."""

import importlib
from typing import TYPE_CHECKING, Any

from alphainvest.worth.records import Total, Traffic, Worth

if TYPE_CHECKING:
    from alphainvest.worth.estimates import COLUMNS, COVERAGE, FEWEST_TESTS, Estimates, estimate

__all__ = [
    "COLUMNS",
    "COVERAGE",
    "FEWEST_TESTS",
    "Estimates",
    "Total",
    "Traffic",
    "Worth",
    "estimate",
]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that naming a record costs no pandas.
    if name not in __all__:
        raise AttributeError(f"module 'alphainvest.worth' has no attribute '{name}'")
    return getattr(importlib.import_module("alphainvest.worth.estimates"), name)
