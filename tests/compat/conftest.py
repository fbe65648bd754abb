import pytest

from ricci.compat import autort
from tests.support.homes import home  # noqa: F401


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    monkeypatch.setenv("RICCI_TARGET", request.param)
    pytest.importorskip("torch")
    return autort.device()
