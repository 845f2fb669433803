"""What tests' effects are really worth, once luck is taken out. Nothing here feeds a level."""

from typing import TYPE_CHECKING

from alphainvest.lazy import on_first_use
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

__getattr__, __dir__ = on_first_use(
    __name__, {".estimates": "COLUMNS COVERAGE FEWEST_TESTS Estimates estimate"}
)
