import pytest

from mtlmnn import _kernels


@pytest.fixture(params=_kernels.runnable_builds())
def build(request):
    before = _kernels.current_build()
    _kernels.use_build(request.param)
    yield request.param
    _kernels.use_build(before)
