"""Turns the log of writes into a few assignments to boxes."""
