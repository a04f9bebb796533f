"""Chooses the library calls that make the assignments, and runs them."""
