import pytest


@pytest.fixture(autouse=True)
def _keep_the_allocator(monkeypatch):
    """A command run inside the test process must not change how other tests allocate."""
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.check=0")
