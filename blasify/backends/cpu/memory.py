"""NumPy arrays over a call's buffers, checked against their bounds."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blasify.backends import Spans
from blasify.problems.layout import IotaView, PaddedView, View


class Memory:
    def __init__(self, values: list[Any], spans: Spans) -> None:
        self.values = values
        self._spans = spans

    def array(self, view: View) -> NDArray[Any]:
        """The memory itself, except for an iota and for a window that passes its buffer."""
        if view.size == 0:
            return np.empty(view.shape, view.dtype)
        if isinstance(view, IotaView):
            return view.elements()
        size = view.dtype.itemsize
        if isinstance(view, PaddedView) and not view.is_inside:
            low, high = view.span
            inside = View(view.buffer, view.dtype, ((high - low) // size,), (1,), low)
            return view.elements(self.array(inside), low // size)
        low, high = self._spans[view.buffer]
        interface = {
            "version": 3,
            "typestr": "|u1",
            "shape": (high - low,),
            "data": (self.values[view.buffer] + low, False),
        }
        buffer = np.asarray(SimpleNamespace(__array_interface__=interface))
        strides = tuple(stride * size for stride in view.strides)
        return np.ndarray(view.shape, view.dtype, buffer, view.offset_bytes - low, strides)
