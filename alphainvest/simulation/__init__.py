"""Simulated programmes with a known truth, decided by the same code as real ones."""
