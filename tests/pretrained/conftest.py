import pytest


@pytest.fixture(autouse=True)
def _without_kernels(reference_backend):
    pass
