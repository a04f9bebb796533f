"""Faults and load. From the repository's root: python -m tests.stress [PART ...]

Each part prints its figures, and fails on a wrong result or a broken bound.
"""
