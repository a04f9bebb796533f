"""Tells what kind of kernel was refused, and which library has it.

y[i] = table[pick[i]];    ->    The kernel has a gather at line 5: in C++ call thrust::gather; ...

It goes by the structure of the IR and by no name, and is silent where that leaves a doubt. Each
file finds one family. The kinds that contain others come first: a sparse product has a gather.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice

from blasify.errors import CannotRewrite
from blasify.lift import ir
from blasify.lift.advice import (
    butterflies,
    factorisations,
    filters,
    indexing,
    ordering,
    random_numbers,
    scans,
    sparse,
    substitution,
    tridiagonal,
)
from blasify.lift.advice.routine import Finding
from blasify.lift.advice.sketch import Sketch

_MOST_STATEMENTS = 3000  # so that advice takes a small part of an analysis's time
_FINDERS = (
    factorisations.find,
    tridiagonal.find,
    substitution.find,
    butterflies.find,
    sparse.find,
    ordering.find,
    indexing.find_compaction,
    indexing.find_updates,
    scans.find,
    indexing.find_moves,
    random_numbers.find,
    filters.find,
    scans.find_unrolled_tree,
)


def recognise(kernel: ir.Kernel) -> Finding | None:
    if any(islice(ir.walk(kernel.body), _MOST_STATEMENTS, None)):
        return None
    with suppress(RecursionError):
        sketch = Sketch(kernel)
        return next((found for find in _FINDERS for found in find(sketch)), None)
    return None


@contextmanager
def advising(kernel: ir.Kernel) -> Iterator[None]:
    """Adds to the reason of a refusal that is raised inside."""
    try:
        yield
    except CannotRewrite as error:
        if found := recognise(kernel):
            error.add_advice(found[0].sentences(found[1]))
        raise
