"""Chooses the launches and the data with which a printed C++ file tests itself."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from blasify.errors import CannotRewrite
from blasify.lift import ir
from blasify.lift.calls import domains
from blasify.lift.calls.model import Calls, outs_of
from blasify.lift.calls.scheduling import Rewrite, effect_for
from blasify.lift.check import differences, other_sizes, trials
from blasify.lift.launch import arguments
from blasify.lift.launch.shape import Launch
from blasify.lift.printers.cuda.subject import Box, Sample
from blasify.lift.symbolic import indices, sizes, terms, values
from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.sizes import Size
from blasify.lift.symbolic.terms import Load, Term, extents
from blasify.problems import dtypes
from blasify.problems.dtypes import DType

_MOST_DRAWN = 12
_MOST_ERROR = 0.02  # however long a sum is
_STEPS = 4096  # the roundings that a time loop may pile up


def _box(group: int, dtype: DType, address: Term, axes: Sequence[Term], value: float) -> Box:
    weights, size = indices.weights_of(address), dtype.itemsize
    shape = tuple(example(n) for n in extents(axes))
    start = example(indices.offset(address)) // size
    return Box(group, dtype, start, shape, tuple(weights[axis] // size for axis in axes), value)


def plain_sample(
    kernel: ir.Kernel, launch: Launch, given: Sequence[Any], written: Sequence[int] = ()
) -> Sample:
    """It knows nothing of what the kernel computes, but which parameters it writes through."""
    numbers, fixed, parameters = dict[tuple[int, int], Any](), list[Box](), kernel.parameters
    for number, parameter in enumerate(parameters):
        own = launch.arguments[number]
        for place, value in enumerate(
            [] if parameter.is_pointer else arguments.fields(parameter, given[number])
        ):
            dtype = parameter.fields[place].variable.dtype
            if values.is_float(dtype):
                value = (11 + 7 * number + 3 * place) % 31 / 32 + 1 / 32
            numbers[number, place] = value if own is None or own[place] is None else own[place]
            if isinstance(origin := parameter.origin, ir.Pointee):
                buffer = launch.buffers[origin.parameter]
                start = (buffer.start + origin.offset_bytes) // dtype.itemsize
                fixed.append(Box(buffer.group, dtype, start, (), (), int(numbers[number, place])))
    contents = {
        x.group: (parameters[x.group].points_at or dtypes.FLOAT32, 0)
        for x in launch.buffers.values()
    }
    results = []
    for buffer in (launch.buffers[number] for number in written):
        dtype = contents[buffer.group][0]
        error = (
            min(_STEPS * float(dtypes.limits_of(dtype).eps), _MOST_ERROR)
            if values.is_float(dtype)
            else 0
        )
        results.append(
            Box(
                buffer.group,
                dtype,
                buffer.start // dtype.itemsize,
                (buffer.nbytes // dtype.itemsize,),
                (1,),
                error,
            )
        )
    return Sample(launch, numbers, contents, fixed, results, False, False)


@terms.scope()
def _sample(kernel: ir.Kernel, calls: Calls, launch: Launch, given: Sequence[Any]) -> Sample:
    """Its data and its tolerances are those of the check."""
    rewrite, plain = (
        Rewrite(kernel, launch, effect_for(kernel, launch), calls, {}, 0),
        plain_sample(kernel, launch, given),
    )
    assignments = rewrite.effect.assignments
    parts = terms.subterms([x.value for x in assignments])
    exponents, diagonals = trials.conditioning(parts)
    exponents |= trials.damping(parts)
    read_as = {x.memory.group: x.dtype for x in parts if isinstance(x, Load)}
    contents = {
        n: (read_as.get(n, dtype), exponents.get(n, 0)) for n, (dtype, _) in plain.contents.items()
    }
    ends = dict(sorted((x.group, x.start + x.nbytes) for x in launch.buffers.values()))
    fixed = [
        _box(x.memory.group, x.dtype, x.address, terms.in_order(x.free), 1.25)
        for x in diagonals
        if set(x.address.args) == x.free and values.is_float(x.dtype)
        if example(x.address.low) >= 0 and example(x.address.high) < ends[x.memory.group]
    ]
    errors = [differences.tolerance(rewrite, x) for x in assignments]
    results = []
    for x, error in zip(assignments, errors, strict=True):
        if values.is_float(dtype := x.value.dtype):
            most = max(_MOST_ERROR, 8 * float(dtypes.limits_of(dtype).eps))
            error = min(max(errors) if calls.has_fft else error, most)
        results.append(_box(x.memory.group, dtype, x.address, x.axes, error))
    has_zeros = all(x.op not in ("quotient", "fmod") for x in parts)
    return Sample(
        launch, plain.numbers, contents, [*plain.fixed, *fixed], results, has_zeros, calls.has_fft
    )


def samples_of(
    kernel: ir.Kernel,
    calls: Calls,
    launch: Launch,
    given: Sequence[Any],
    serves: Callable[[Launch], bool],
    conditions: Sequence[Size],
) -> list[Sample]:
    """Gives the launch itself, and the largest of a few odd ones that the file serves. The file
    has these further `conditions`."""

    def work(drawn: dict[int, int]) -> int:
        outs = (x for call in calls.calls for x in outs_of(call))
        return sum(sizes.evaluate(sizes.product(x.shape), drawn) for x in outs)

    domain, found = calls.domain, [_sample(kernel, calls, launch, given)]
    own = domains.instantiate(calls, domains.values_for(domain, launch))
    known = {x.number for x in domain.symbols}
    further = (x for x in conditions if sizes.symbols_in(x) <= known)
    narrower = replace(domain, preconditions=(*domain.preconditions, *further))
    drawn = itertools.islice(other_sizes.draw(narrower), _MOST_DRAWN)
    for each in sorted(drawn, key=work, reverse=True):
        other = other_sizes.launch_at(launch, domain, each)
        if work(each) and domains.instantiate(calls, each) != own and serves(other):
            with suppress(CannotRewrite):
                return [*found, _sample(kernel, calls, other, given)]
    return found
