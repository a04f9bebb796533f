"""The remainder of a product of indices, as a place in a table such as a DFT's twiddles.

The proofs know only its range. A table that the kernel has filled then gives back its formula:

    c[i] = cos(i * step);  c[k * n % size]    ->    cos(k * n % size * step)
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from blasify.lift.symbolic import assumptions, facts, indices, values
from blasify.lift.symbolic.sizes import Size
from blasify.lift.symbolic.terms import Apply, Constant, Index, Term, data_in, spend


class Residue(Term):
    """`value`, which depends only on indices, and lies from 0 to `modulus` - 1."""

    value: Term
    modulus: Size
    is_exact = True

    def __init__(self, *fields: Any) -> None:
        super().__init__(*fields)
        self.is_index, self.high = True, self.modulus - 1

    def with_args(self, args: Sequence[Term]) -> Any:
        if (known := values.value_of(args[0])) is not None:
            return indices.number(known)
        return indices.of(Residue(args[0], self.modulus))

    def as_value(self) -> Term:
        return self.value


def residue(term: Term, given: Term) -> Term | None:
    """Gives `a % size` or `a & (size - 1)` exactly, if that is never negative where `given` is."""
    if term.op not in ("fmod", "remainder", "bitwise_and") or not _is_of_indices(term):
        return None
    size = _size_of(term.args[1])
    if size is None:
        return None
    modulus = size + (term.op == "bitwise_and")
    if not assumptions.assume(modulus - 1) or not assumptions.assume(_most(term) + 1 - modulus):
        return None
    is_signed = term.op == "fmod" and term.dtype.kind == "i"
    if is_signed and _greatest(term.args[0], given) is None:
        return None
    return indices.of(Residue(term, modulus))


def restored(value: Term) -> Term:
    """With each residue that is used as a number written as the kernel had it."""

    def rule(term: Term) -> Term | None:
        atom = term.exact.args[0] if isinstance(term, Index) and term.exact.args else None
        is_plain = isinstance(atom, Residue) and term.args[0] is indices.of(atom)
        return values.cast(atom.args[0], term.dtype) if atom and is_plain else None

    return values.rewriting(rule)(value)


def _is_of_indices(term: Term) -> bool:
    parts = data_in(term)
    return all(isinstance(x, Apply | Index | Constant) and x.dtype.kind in "iu" for x in parts)


def _most(term: Term) -> int:
    return int(np.iinfo(term.dtype).max)


def _size_of(term: Term) -> Size | None:
    return indices.uniform(term.exact) if isinstance(term, Index) else values.value_of(term)


def _greatest(term: Term, given: Term) -> Size | None:
    """Gives a bound of a sum of products, if no part of it is negative or overflows."""
    spend(1)
    if isinstance(term, Index | Constant):
        exact = term.exact if isinstance(term, Index) else indices.number(values.value_of(term))
        found = facts.bounds(exact, given)[1]
        if not facts.require(given, indices.nonneg(exact)):
            return None
    else:
        parts = [x for part in term.args if (x := _greatest(part, given)) is not None]
        if len(parts) < len(term.args) or term.op not in ("add", "multiply", "cast"):
            return None
        found = parts[0] * parts[1] if term.op == "multiply" else sum(parts)
    return found if assumptions.assume(_most(term) - found) else None
