"""Symbolic execution, which gives a log of writes that is free of hazards."""
