"""`ricci.explain` for models, the schedules that users' code gets, and the backend's options."""

import copy
import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import ricci
from tests.pytorch.backend.compiled import DEVICES


def test_the_public_names():
    assert "explain" in ricci.__all__ and "ricci" in torch.compiler.list_backends()


@pytest.mark.parametrize("device", DEVICES)
def test_it_lists_kernels_and_fallbacks_of_both_passes(device):
    def function(x):
        return torch.linalg.inv_ex(x.exp())[0] * 2

    x = torch.randn(4, 4, device=device)
    reports = [ricci.explain(function, x=x) for _ in range(2)]
    for report in reports:
        assert (report.graphs, len(report.kernels), report.vendor_calls) == (1, 2, [])
        assert [call.operator for call in report.fallbacks] == ["aten.linalg_inv_ex.default"]
    assert "2 kernels, 0 vendor calls, 1 fallbacks" in str(report) and "it has no lowering" in str(report)
    assert ricci.explain(torch.compile(function, backend="ricci"), x.requires_grad_()).graphs == 2


class _Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.calls, self.last = nn.BatchNorm1d(4), 0, nn.Buffer(torch.zeros(4))

    def forward(self, x):
        self.calls, self.last = self.calls + 1, x.sum(0)
        self.norm.bias.add_(1)
        return nn.functional.dropout(self.norm(x.mul_(2)))


@pytest.mark.parametrize("device", DEVICES)
@torch.no_grad()
def test_it_leaves_everything_as_it_was(device):
    model, x = _Stateful().to(device), torch.randn(6, 4, device=device)
    torch.manual_seed(0)
    before = copy.deepcopy((model.state_dict(), x, torch.rand(3, device=device)))
    torch.manual_seed(0)
    assert ricci.explain(model, x).kernels
    assert_close((model.state_dict(), x, torch.rand(3, device=device)), before, rtol=0, atol=0)
    assert model.calls == 0
    with torch._dynamo.config.patch(recompile_limit=1):  # it has used up none of the recompilations
        torch.compile(model, backend="eager", fullgraph=True)(x)


def _tropical(a, b):
    return (a[:, :, None] + b).amax(1)


def _attention(q, k, v):
    scores = q @ k.transpose(-1, -2) / math.sqrt(q.shape[-1])
    is_later = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
    return scores.masked_fill(is_later, -math.inf).softmax(-1) @ v


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("function", "shapes", "schedule"),
    [(_tropical, [(256, 256)] * 2, "contraction"), (_attention, [(2, 4, 512, 64)] * 3, "stream")],
)
def test_users_code_gets_the_good_schedules(function, shapes, schedule, device):
    given = [torch.randn(shape, device=device) for shape in shapes]
    report = ricci.explain(function, *given)
    assert any(schedule in kernel.schedule for kernel in report.kernels), report
    assert report.arena_bytes < 2 * 4 * 512 * 512 * 4 and not report.vendor_calls
    assert_close(torch.compile(function, backend="ricci")(*given), function(*given), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vendors": False}, "'vendors' is not an option"),
        ({"vendor": 0}, "`vendor` is True or False"),
        ({"tune": -1}, "`tune` is a number of trials"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(ricci.Error, match=message):
        ricci.explain(torch.sin, torch.ones(3), options=options)
    with pytest.raises(RuntimeError, match=message):
        torch.compile(lambda x: x + 1, backend="ricci", options=options)(torch.ones(3))
