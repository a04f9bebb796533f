"""Small kernels for the tests of the index analysis, each run beside the interpreter."""

import re

import numpy as np

import blasify
from blasify.lift.effects.assignments import effect_of
from blasify.lift.symbolic import terms
from tests.rewrite.other_sizes import by_interpreter
from tests.rewrite.support import assert_buffers, launched


class Case:
    """A kernel on float arrays `x`, `w` and `y` of these lengths, and on the integers `sizes`."""

    def __init__(self, body, lengths, grid=1, block=32, **sizes):
        integers = "".join(f", int {name}" for name in sizes)
        self.kernel = blasify.rewrite(
            f"__global__ void k(const float *x, const float *w, float *y{integers}) {{\n"
            f"int id = blockIdx.x * blockDim.x + threadIdx.x;\n{body}\n}}"
        )
        rng = np.random.default_rng(0)
        self.x, self.w, self.y = arrays = [rng.standard_normal(n, np.float32) for n in lengths]
        self.call = grid, block, [*arrays, *sizes.values()], 0

    def run(self):
        """Gives `y` after the rewrite, once it has been compared with the original's."""
        after = launched(self.kernel, *self.call)
        assert_buffers(after, self.call[2], {2: by_interpreter(self.kernel, self.call)[2]})
        return after[2]

    @terms.scope()
    def assignments(self, keeps_sums_whole=False):
        lowered = self.kernel._first
        launch = lowered.read(*self.call).launch
        return effect_of(lowered.kernel, launch, lambda _: keeps_sums_whole).assignments

    def has_strided_addresses(self):
        values = [x.value for x in self.assignments(True)]
        atoms = (atom for load in terms.find(values, terms.Load) for atom in load.address.args)
        return all(isinstance(atom, terms.Variable) for atom in atoms)

    def calls(self):
        return len(re.findall(r"\bout=", self.kernel.to_python(*self.call)))

    def refusal(self):
        try:
            launched(self.kernel, *self.call)
        except blasify.CannotRewrite as error:
            return error.reason
        raise AssertionError("it was rewritten")
