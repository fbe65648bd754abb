"""Compiled scans give eager's values and gradients."""

import math

import pytest
import torch

from tests.pytorch.backend.compiled import DEVICES, compiled

pytestmark = pytest.mark.parametrize("device", DEVICES)


def _all_scans(x, dim):
    return x.cumsum(dim), x.cumprod(dim), x.logcumsumexp(dim), *x.cummax(dim), *x.cummin(dim)


@pytest.mark.parametrize(("shape", "dim"), [((5, 37), -1), ((21, 9), 0), ((), 0), ((3, 1), 1), ((2, 0), 1)])
def test_values_with_ties_and_non_finite_terms(shape, dim, device):
    x = torch.randint(-2, 3, shape, generator=torch.Generator().manual_seed(0)).float()
    if x.numel() > 100:
        x.movedim(dim, 1)[:4, [0, 1, 11, 17]] = torch.tensor([[-math.inf], [math.inf], [math.nan], [0]])
    expected = _all_scans(x, dim)
    found = compiled(_all_scans)(x.to(device), dim)
    torch.testing.assert_close(found, expected, equal_nan=True, check_device=False)


def test_types_and_variable_sizes(device):
    def scans(flags, halves):
        return flags.cumsum(1), *flags.cummax(1), halves.cumsum(1), halves.T.cumsum(0, dtype=torch.float64)

    function = compiled(scans, dynamic=True)
    for shape in [(3, 700), (6, 19)]:
        flags = torch.rand(shape, generator=torch.Generator().manual_seed(0)) < 0.7
        found = function(flags.to(device), flags.bfloat16().to(device))
        torch.testing.assert_close(found, scans(flags, flags.bfloat16()), check_device=False)


def test_gradients(device):
    def loss(x):
        return (x.cumsum(0) * x.logcumsumexp(1) + x.cummax(1).values * x.cumprod(1)).sum()

    x = (torch.rand(3, 4, generator=torch.Generator().manual_seed(0)) + 0.5).to(device).requires_grad_()
    found, expected = (torch.autograd.grad(f(x), x) for f in (compiled(loss), loss))
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_topk_is_the_start_of_a_stable_sort(dtype, device):
    def ends(x):
        return *(2 * x).topk(5), *x.topk(3, 0, largest=False), *x[:, :1].topk(1), *x.topk(0)

    def by_sorting(x, count, dim, largest=True):
        return [part.narrow(dim, 0, count) for part in x.sort(dim=dim, descending=largest, stable=True)]

    x = torch.randint(-3, 4, (7, 37), generator=torch.Generator().manual_seed(0)).to(dtype)
    if dtype.is_floating_point:
        x[1:, 3], x[2, 5:], x[4, 9], x[:3, 11] = math.nan, -math.inf, math.inf, -0.0
    expected = [
        by_sorting(2 * x, 5, 1),
        by_sorting(x, 3, 0, False),
        by_sorting(x[:, :1], 1, 1),
        by_sorting(x, 0, 1),
    ]
    found = list(compiled(ends)(x.to(device)))
    torch.testing.assert_close(
        found, [t for pair in expected for t in pair], equal_nan=True, check_device=False
    )


def test_a_router_has_eager_s_gradients(device):
    def loss(logits):
        weights, experts = logits.softmax(-1).topk(2)
        return (weights * experts).sum()

    x = torch.randn(9, 8, generator=torch.Generator().manual_seed(0)).to(device).requires_grad_()
    torch.testing.assert_close(*(torch.autograd.grad(f(x), x) for f in (compiled(loss), loss)))
