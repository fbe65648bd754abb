"""Fixtures for tests of saved ops."""

import pytest

import ricci
from ricci.runtime import catalogue


def forget_ops():
    """As a new process would have."""
    for name in dir(ricci.ops):
        catalogue.forget(name)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """An empty RICCI_HOME."""
    monkeypatch.setenv("RICCI_HOME", str(tmp_path / "home"))
    yield tmp_path / "home"
    forget_ops()
