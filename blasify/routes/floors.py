"""Lower bounds on the cost model's seconds, by which drafts that cannot win are never made.

A floor must not exceed the cost of any draft that it stands for. The best plan is then the same
with floors as without them, which `tests/pure/test_floors.py` checks.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from blasify.problems.layout import VECTOR_BYTES, WORKSPACE, View
from blasify.problems.problem import Contraction
from blasify.routes import costs
from blasify.routes.costs import machine
from blasify.routes.draft import Draft, Search
from blasify.routes.roles import Roles
from blasify.steps import Plan, Refusal
from blasify.steps.products import Gemm, Matrix
from blasify.target import Target

# A floor adds the same terms as a cost does in another order, so it may round above it.
_ROUNDING = 1 + 1e-9


class Deferred(NamedTuple):
    """Proposals that are made on need. None of them takes under `floor_seconds`."""

    floor_seconds: float
    make: Callable[[], Iterable["Proposal"]]


Proposal: TypeAlias = Draft | Refusal | Deferred


def finished(
    proposals: Iterable[Proposal], search: Search, only_best: bool
) -> Iterator[Plan | Refusal]:
    """Gives the plans in order. `only_best` skips those that an earlier one is sure to beat."""
    ceiling, limit = math.inf, search.workspace_limit
    pending = [iter(proposals)]
    while pending:
        proposal = next(pending[-1], None)
        if proposal is None:
            pending.pop()
        elif isinstance(proposal, Deferred):
            if proposal.floor_seconds <= ceiling:
                pending.append(iter(proposal.make()))
        elif isinstance(proposal, Draft):
            plan = proposal.finish()
            if only_best and (limit is None or plan.workspace_bytes <= limit):
                ceiling = min(ceiling, plan.seconds * _ROUNDING)
            yield plan
        else:
            yield proposal


def of_map(nbytes: int, target: Target) -> float:
    if target.is_gpu:
        return machine.LAUNCH_SECONDS + nbytes / target.bytes_per_second
    return machine.HOST_CALL_SECONDS + 2 * nbytes / target.bytes_per_second


def of_gemm(work: Contraction, roles: Roles, target: Target) -> float:
    """Bounds the Gemm step of `work`, whichever of its arrays are packed."""
    elements = sum([view.nbytes // view.dtype.itemsize for view in (*work.factors, work.out)])
    memory = elements * work.dtype.itemsize / target.bytes_per_second
    arithmetic = work.flops / target.gemm_flops(work.dtype, work.tf32)
    if not target.is_gpu:
        return machine.HOST_CALL_SECONDS + memory + arithmetic
    return machine.LIBRARY_CALL_SECONDS + max(memory, arithmetic if roles.m and roles.n else 0)


def of_ideal_gemm(work: Contraction, roles: Roles, target: Target, may_align: bool) -> float:
    """Gives a closer bound than `of_gemm` where the axes fold in only one way.

    Without `may_align`, it is known that one of the matrices is not aligned to vectors.
    """
    is_plain = len(roles.m) == len(roles.n) == len(roles.k) == 1 >= len(roles.batch)
    views = *work.factors, work.out
    if not is_plain or any(view.strides[axis] <= 0 for axis in roles.batch for view in views):
        return of_gemm(work, roles, target)
    m, n, k = (work.shape[axis] for (axis,) in roles[1:])
    start = View(WORKSPACE, work.dtype, (), (), 0 if may_align else 1)
    # No layout is faster than that in which only B is transposed.
    plain, turned = (Matrix(start, VECTOR_BYTES, 1, turn) for turn in (False, True))
    ideal = Gemm(m, n, k, work.out.size // (m * n), plain, turned, plain, (), work.tf32)
    return costs.plan_seconds([ideal], target)


def of_reduce(work: Contraction, target: Target) -> float:
    """Bounds any plan that streams all the terms of `work` through a Reduce step."""
    if not work.summed:
        return 0
    terms = math.prod(map(float, work.shape))
    if not target.is_gpu:
        return machine.HOST_CALL_SECONDS + terms * machine.EINSUM_TERM_SECONDS
    # A thread's rows share no load of a factor that varies along them.
    is_read = all(any(f.strides[axis] for f in work.factors) for axis in work.kept)
    loads = terms * max(f.dtype.itemsize for f in work.factors) / VECTOR_BYTES if is_read else 0
    arithmetic = work.flops * 1.5 / target.plain_flops(work.dtype)
    return machine.LAUNCH_SECONDS + arithmetic + loads * 12 / target.float32_flops


def of_product(work: Contraction, target: Target) -> float:
    """Bounds any plan with a Product step for `work`."""
    if not target.is_gpu:
        return math.inf
    arithmetic = work.flops / (target.plain_flops(work.dtype) * 0.72)
    waits = work.depth * machine.LOAD_LATENCY_SECONDS
    # The one tile that takes 16 terms at a step gives each thread a quarter of the usual outputs.
    tiles = (arithmetic, waits / (8 if work.depth > 48 else 12)), (arithmetic * 4**0.33, waits / 16)
    return machine.LAUNCH_SECONDS + math.cbrt(min([a**3 + b**3 for a, b in tiles]))
