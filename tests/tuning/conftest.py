import pytest

from ricci.tuning import store


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Records of the test's own."""
    monkeypatch.setenv("RICCI_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(store, "_unsaved", [])
    return tmp_path / "home"
