"""What tests' effects are really worth, once luck is taken out. Nothing here feeds a level."""

from alphainvest.worth.estimates import COLUMNS, COVERAGE, FEWEST_TESTS, Estimates, estimate
from alphainvest.worth.records import Total, Traffic, Worth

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
