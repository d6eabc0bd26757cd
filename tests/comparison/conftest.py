import pytest


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    """No test reuses another's trainings."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state"
