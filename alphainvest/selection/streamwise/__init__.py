"""Streaming feature selection: each candidate is tested once, and a rule decides if it enters."""
