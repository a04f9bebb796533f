"""A first-order linear recurrence. No operation computes one, so its refusal says what does.

state = keep * state + x[k];
"""

import copy
from contextlib import suppress

from blasify.lift.analysis.dataflow import Carried
from blasify.lift.analysis.idioms.algebra import Expansion, TooLarge, number
from blasify.lift.analysis.idioms.loop import Loop, Span, mentions
from blasify.lift.symbolic import values
from blasify.lift.symbolic.terms import Term, Unknown, find

_ADVICE = (
    "That is a first-order linear recurrence (an IIR filter), for which blasify has no operation. "
    "Use cupyx.scipy.signal.lfilter where its factor is constant, or else CUB's scan over pairs "
    "of a factor and a term"
)


def closed_form(loop: Loop, carried: Carried, span: Span) -> Term | None:
    start, (when, value) = carried.term, loop.update(carried)
    if span is Span.THROUGH or not values.is_float(carried.dtype) or mentions(when, carried):
        return None
    with suppress(TooLarge):
        factor, term = Expansion.over(start)(value).split(start)
        if not factor or not term or factor == number(1) or factor.uses(start) or term.uses(start):
            return None
        # Through another cell, or from further back, it may be of a higher order.
        if find(
            [loop.resolved(values.replace(value, {start: values.constant(0, start.dtype)}))],
            Unknown,
        ):
            return None
        error = copy.copy(carried.error)
        error.reason = f"{error.reason}. {_ADVICE}"
        error.args = error.reason, *error.args[1:]
        return Unknown(carried.dtype, error)
    return None
