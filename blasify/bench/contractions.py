"""einsum beside its peers."""

import math
from collections.abc import Iterator
from functools import partial
from importlib.resources import files
from typing import Any

import cupy

import blasify
from blasify.bench.harness import Case
from blasify.bench.peers import noise, peers


def _case(subscripts: str, sizes: str, prefix: str = "") -> Case:
    """`sizes` is as in "i=3 j=4"."""
    extents = {pair[0]: int(pair[2:]) for pair in sizes.split()}
    inputs, output = subscripts.split("->")
    operands = [noise([extents[label] for label in term]) for term in inputs.split(",")]

    def formula(xp: Any, *arrays: Any) -> Any:
        return xp.einsum(subscripts, *arrays)

    ours = partial(blasify.einsum, subscripts, *operands)
    return Case(
        f"{prefix}{subscripts} {sizes}",
        {"blasify": ours, **peers(formula, *operands, compiled=False)},
        lambda: formula(cupy, *(operand.astype(float) for operand in operands)),
        sum(x.nbytes for x in operands) + 4 * math.prod(extents[label] for label in output),
        len(operands) * math.prod(extents.values()),
        tolerance=2e-4,
        note=blasify.plan(blasify.einsum, subscripts, *operands).route,
    )


def tccg(less: int = 0) -> Iterator[Case]:
    lines = files(__package__).joinpath("tccg.txt").read_text(encoding="utf-8").splitlines()
    for number, line in enumerate((line for line in lines if not line.startswith("#")), 1):
        subscripts, sizes = line.split(maxsplit=1)
        sizes = " ".join(f"{pair[:2]}{int(pair[2:]) - less}" for pair in sizes.split())
        yield _case(subscripts, sizes, f"{number}. ")


def tccg_odd() -> Iterator[Case]:
    return tccg(less=1)


def memory_bound() -> Iterator[Case]:
    yield _case("nc,nc->n", "n=33554432 c=2")
    yield _case("bic,bicf->bif", "b=256 i=4096 c=1 f=64")
    yield _case("i,i->i", "i=67108864")
    yield _case("ij,j->i", "i=8192 j=8192")
    yield _case("ij,j->i", "i=1000003 j=101")
    yield _case("ij,i->j", "i=8192 j=8192")
    yield _case("ij,i->j", "i=1000003 j=101")
    yield _case("ijk->j", "i=400 j=400 k=500")
    yield _case("ij->", "i=8192 j=8192")


def permutations() -> Iterator[Case]:
    yield _case("ab->ba", "a=8192 b=8192")
    yield _case("ab->ba", "a=9001 b=7499")
    yield _case("abc->cba", "a=384 b=400 c=500")
    yield _case("abc->bac", "a=4000 b=4000 c=5")
    yield _case("abc->acb", "a=64 b=3 c=400000")
    yield _case("abcd->dbac", "a=96 b=84 c=84 d=100")
    yield _case("abcd->adbc", "a=128 b=56 c=56 d=192")
    yield _case("abcde->ecbad", "a=48 b=36 c=36 d=24 e=48")
    yield _case("abcdef->fedcba", "a=24 b=20 c=20 d=24 e=20 f=20")
    yield _case("abcdef->bfdace", "a=23 b=19 c=21 d=22 e=19 f=21")
