"""What tests' effects are really worth, once luck is taken out. Nothing here feeds a level."""

from alphainvest.worth.estimates import COLUMNS, COVERAGE, FEWEST_TESTS, Estimates, estimate

__all__ = ["COLUMNS", "COVERAGE", "FEWEST_TESTS", "Estimates", "estimate"]
