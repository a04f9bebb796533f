"""Runs a rewrite beside its original, on random data."""
