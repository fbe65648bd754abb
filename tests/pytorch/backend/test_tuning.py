"""`options={"tune": N}`."""

import pytest
import torch

from ricci.runtime.measuring import tuner
from tests.pytorch.backend.compiled import DEVICES


def _layers(x, w, cache, rows, scale):
    for _ in range(3):
        x = torch.softmax(x @ w * scale, -1)
    cache.index_copy_(0, rows, x[:2])
    return x


@pytest.mark.parametrize("device", DEVICES)
def test_each_distinct_kernel_is_tuned_once(device, monkeypatch, tmp_path):
    monkeypatch.setenv("RICCI_HOME", str(tmp_path))
    outcomes, real = [], tuner.tune
    monkeypatch.setattr(tuner, "tune", lambda *args: outcomes.append(real(*args)) or outcomes[-1])
    x, w, rows = torch.randn(40, 300), torch.randn(300, 300), torch.tensor([4, 1])
    for _ in range(2):
        torch._dynamo.reset()
        own, eager = ([t.to(device) for t in (x, w, torch.zeros(5, 300), rows)] for _ in range(2))
        result = torch.compile(_layers, backend="ricci", options={"tune": 3})(*own, 0.5)
        torch.testing.assert_close((result, own[2]), (_layers(*eager, 0.5), eager[2]))
    (outcome,) = outcomes
    assert outcome.trials == 3 and not outcome.failures
    assert 3 <= len(outcome.records) < 7
