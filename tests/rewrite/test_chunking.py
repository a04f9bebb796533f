"""A temporary that has no room is made in chunks."""

import numpy as np
import pytest

import blasify
from blasify.lift.calls import builder
from tests.rewrite.support import assert_buffers, launched
from tests.rewrite.test_corpus import kept_outcome

# Each row becomes a mean of all rows of `v`, weighted by how alike they are.
SOURCE = """__global__ void attend(const float *q, const float *v, float *out, int rows, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= rows) return;
    float mine[10];
    for (int c = 0; c < 10; c++) mine[c] = q[i * 10 + c];
    for (int e = 0; e < 10; e++) {
        float sum = 0, total = 0;
        for (int j = 0; j < n; j++) {
            float score = 0;
            for (int c = 0; c < 10; c++) score += mine[c] * v[j * 10 + c];
            total += expf(score); sum += expf(score) * v[j * 10 + e];
        }
        out[i * 10 + e] = sum / total;
    }
}"""


@pytest.fixture(autouse=True)
def little_room(monkeypatch):
    monkeypatch.setattr(builder.Builder, "_limits", lambda _: (4000, 0))


@pytest.mark.parametrize(("rows", "in_place"), [(75, False), (61, True)])
@pytest.mark.parametrize("library", ["numpy", "cupy"], indirect=True)
def test_the_chunks_share_one_temporary(rows, in_place, library, rng):
    q, v = (rng.standard_normal((count, 10), np.float32) / 2 for count in (rows, 40))
    call = (3, 1, 1), (32, 1, 1), [q, v, q if in_place else np.zeros_like(q), rows, 40], 0
    weights = np.exp(q.astype(float) @ v.T)
    kernel = blasify.rewrite(SOURCE)
    after = launched(kernel, *call, library)
    assert_buffers(after, call[2], {2: weights @ v / weights.sum(1, keepdims=True)})
    if library == "numpy":
        text = kernel.explain(*call)
        assert text.count("np.exp(s") == 3 and text.count(", 40), np.float32") == 1, text
        kept_outcome(kernel, call, after, rng)


def test_too_many_chunks_are_refused(rng):
    q, v = rng.standard_normal((2, 900, 10), np.float32)
    out = np.zeros_like(q)
    with pytest.raises(blasify.CannotRewrite, match="temporary array of 3,240,000 bytes"):
        blasify.rewrite(SOURCE)(29, 32, (q, v, out, 900, 900))
    assert not out.any()
