"""Runs the user's kernel as it was written: by NVRTC on a GPU, and otherwise by the interpreter."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from blasify import backends
from blasify.arrays.views import view
from blasify.lift import arguments, interpreter, ir
from blasify.lift.frontend import Source
from blasify.lift.launch import Dim3, Launch


class Original:
    def __init__(self, source: Source) -> None:
        self._source = source

    def on_gpu(self, launch: Launch, device: int, values: Sequence[Any]) -> None:
        try:
            from blasify.backends.cuda import original
        except ModuleNotFoundError as error:
            raise backends.missing_gpu_extra(error) from error

        function = original.function(self._source.device_source, self._source.entry, device)
        # CuPy passes a host array of one element by value, whatever its type.
        given = [
            x if n in launch.buffers else np.array([np.uint64(0) if x is None else x])
            for n, x in enumerate(values)
        ]
        for number in set(range(len(given))) - set(launch.buffers):
            given[number] = given[number].reshape(-1).view(f"V{given[number].nbytes}")
        function(launch.grid, launch.block, tuple(given), shared_mem=launch.shared_bytes)

    def interpreted(
        self,
        kernel: ir.Kernel,
        launch: Launch,
        values: Sequence[Any],
        blocks: Sequence[Dim3] | None = None,
        budget: float | None = None,
    ) -> dict[int, Any]:
        """For each buffer that it writes, a mask of the bytes."""
        given = [
            view(x, (launch.buffers[n].nbytes,), dtype=np.uint8)
            if n in launch.buffers
            else x
            if p.is_pointer
            else arguments.fields(p, x)
            for n, (p, x) in enumerate(zip(kernel.parameters, values, strict=True))
        ]
        return interpreter.execute(
            kernel,
            launch.grid,
            launch.block,
            given,
            launch.shared_bytes,
            blocks=blocks,
            budget=budget,
        )

    def on_host(self, kernel: ir.Kernel, launch: Launch, values: Sequence[Any]) -> None:
        """If it fails part of the way through, the buffers are put back as they were."""
        buffers = [view(values[n], (b.nbytes,), dtype=np.uint8) for n, b in launch.buffers.items()]
        saved = [(buffer, buffer.copy()) for buffer in buffers if buffer.flags.writeable]
        try:
            self.interpreted(kernel, launch, values)
        except BaseException:
            for buffer, content in saved:
                buffer[...] = content
            raise
