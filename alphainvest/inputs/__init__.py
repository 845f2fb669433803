"""The one way in: single values, and the checked table of tests that is the only bulk input."""
