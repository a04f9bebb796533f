import uuid

import pytest

from blasify.lift import rewrites


@pytest.fixture(autouse=True)
def own_rewrites(monkeypatch):
    """Each test makes its own analyses, whatever other tests and earlier runs have kept."""
    salt, shared = uuid.uuid4().hex, rewrites.shared
    monkeypatch.setattr(rewrites, "shared", lambda key: shared(salt + key))


@pytest.fixture(params=["numpy", "cupy", "torch"])
def library(request):
    if request.param != "numpy":
        request.getfixturevalue(request.param)
    return request.param
