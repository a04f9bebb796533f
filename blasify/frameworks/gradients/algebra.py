"""The rules of the products, and of triangular systems."""

from collections.abc import Sequence
from typing import Any

import torch

from blasify.frameworks.gradients.values import Gradients, conjugate, value_of
from blasify.operations import contraction, triangular
from blasify.operations.request import Request
from blasify.problems import subscripts


def einsum(request: Request, operands: Sequence[Any], grad: Any, wanted: set[int]) -> Gradients:
    text, precision = request[2], request[5]
    indexing = subscripts.parse(text, [tuple(getattr(x, "shape", ())) for x in operands])
    letters = {label: chr(0x100 + number) for number, label in enumerate(indexing.extents)}
    terms = ["".join(map(letters.__getitem__, own)) for own in indexing.operands]
    output = "".join(map(letters.__getitem__, indexing.output))

    def gradient(number: int) -> Any:
        own, shape = terms[number], operands[number].shape
        others = [n for n in range(len(operands)) if n != number]
        given = ",".join([output, *(terms[n] for n in others)])
        extents = dict(zip(own, shape, strict=True))
        # It is constant along a label that only this operand has, and sums one that it broadcasts.
        kept = [label for label, extent in extents.items() if label in given and extent != 1]
        tensors = [value_of(operands[n], grad) for n in others]
        tensors = [t if isinstance(t, torch.Tensor) else grad.new_full((), t) for t in tensors]
        part = contraction.einsum(
            f"{given}->{''.join(kept)}", grad, *map(conjugate, tensors), precision=precision
        )
        part = part[tuple(slice(None) if label in kept else None for label in extents)]
        part = part.expand(*extents.values()) if extents else part
        if len(extents) == len(own):
            return part
        ranges = (torch.arange(extent, device=grad.device) for extent in extents.values())
        grids = dict(zip(extents, torch.meshgrid(*ranges, indexing="ij"), strict=True))
        return part.new_zeros(shape).index_put(tuple(grids[label] for label in own), part)

    return {number: gradient(number) for number in wanted}


def leaky_contract(
    request: Request, operands: Sequence[Any], grad: Any, wanted: set[int]
) -> Gradients:
    a, b, _, slope = operands
    plain = (contraction.pose_einsum, request[1], "kij,kj->ij", 2, None, "highest")
    # The result cannot tell which sums were negative unless the slope is positive.
    sums = contraction.einsum(plain[2], a, b, route=request[1])
    is_negative = sums < 0
    inner = torch.where(is_negative, grad * conjugate(value_of(slope, grad)), grad)
    gradients = einsum(plain, (a, b), inner, wanted - {3})
    if 3 in wanted:
        gradients[3] = torch.where(is_negative, grad * value_of(sums, grad), 0)
    return gradients


def solve_triangular(
    request: Request, operands: Sequence[Any], grad: Any, wanted: set[int]
) -> Gradients:
    _, _, trans, lower, unit_diagonal = request
    a, b = (value_of(operand, grad) for operand in operands)
    is_vector = b.ndim == 1
    if is_vector:
        b, grad = b[:, None], grad[..., None]
    if trans != "N":
        a, lower = a.mT if trans == "T" else a.mH, not lower
    back = triangular.solve_triangular(a, grad, "C", lower, unit_diagonal)
    gradients = {1: back[..., 0] if is_vector else back}
    if 0 in wanted:
        x = triangular.solve_triangular(a, b, "N", lower, unit_diagonal)
        whole = -contraction.einsum("...ik,...jk->...ij", back, x.conj())
        part = whole.tril(-int(unit_diagonal)) if lower else whole.triu(int(unit_diagonal))
        gradients[0] = part if trans == "N" else part.mT if trans == "T" else part.mH
    return gradients
