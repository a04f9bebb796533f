"""Runs a kernel's IR with NumPy, to check a rewrite against where there is no GPU."""

from blasify.lift.check.interpreter.launch import execute
from blasify.lift.check.interpreter.program import OverBudget

__all__ = ["OverBudget", "execute"]
