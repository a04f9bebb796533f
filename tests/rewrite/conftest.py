import pytest


@pytest.fixture(params=["numpy", "cupy", "torch"])
def library(request):
    if request.param != "numpy":
        request.getfixturevalue(request.param)
    return request.param
