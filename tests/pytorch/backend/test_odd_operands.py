"""Cases that OpInfo's samples found, or that they leave out."""

import math

import pytest
import torch
from torch.nn import functional

from tests.pytorch.backend.compiled import DEVICES, compiled

pytestmark = pytest.mark.parametrize("device", DEVICES)


def test_a_result_with_gaps_keeps_its_strides(device):
    def spread(x):
        return x.new_empty_strided((2, 3), (7, 2)).copy_(x)

    x = torch.randn(2, 3, device=device)
    torch.testing.assert_close(compiled(spread, falls_back=True)(x), spread(x), check_stride=True)


def test_evenly_spaced_integers_are_eagers(device):
    def spaced(end):
        return torch.linspace(4.3, end, 50, dtype=torch.int64, device=device)

    end = torch.tensor(-3, device=device)
    torch.testing.assert_close(compiled(spaced, falls_back=True)(end), spaced(end))


def test_indices_of_no_elements_and_of_no_dimensions(device):
    def picked(x, none, one):
        return x.gather(0, none), x.take(one)

    args = (
        torch.randn(5, device=device),
        *(torch.ones(s, dtype=torch.int64, device=device) for s in ((2, 0), ())),
    )
    torch.testing.assert_close(compiled(picked)(*args), picked(*args))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_a_scatter_reduces_its_own_target(device, dtype):
    def scattered(x, index):
        y, z = x + 1, x + 2
        return [
            t.scatter_reduce(0, index, t, how, include_self=False) for t, how in ((y, "prod"), (z, "mean"))
        ]

    args = torch.arange(6, device=device).to(dtype), torch.tensor([0, 0, 3, 3, 3, 1], device=device)
    torch.testing.assert_close(compiled(scattered)(*args), scattered(*args))


def test_functions_at_the_ends_of_their_ranges(device):
    names = ["asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh", "log10"]

    def every(x):
        return torch.stack([getattr(torch, name)(x) for name in names] + [torch.hypot(x, x * 0.5)])

    half = torch.tensor(
        [0, 1e-30, 1e-4, 0.5, 0.999999, 1, 1.000001, 19, 21, 89, 1e9, 1e30, math.inf, math.nan]
    )
    x = torch.cat([half, -half]).to(device)
    torch.testing.assert_close(
        compiled(every)(x), every(x.double()).float(), rtol=1e-6, atol=0, equal_nan=True
    )


def test_an_adaptive_pool_of_minus_infinity_points_into_its_windows(device):
    def pooled(x):
        return functional.adaptive_max_pool2d(x, (3, 2), return_indices=True)

    x = torch.full((1, 7, 5), -math.inf, device=device)
    torch.testing.assert_close(compiled(pooled)(x), pooled(x))


def test_a_mean_loss_of_variable_size(device):
    x, y = torch.randn(5, 7, device=device, requires_grad=True), torch.randn(5, 7, device=device)
    losses = compiled(lambda x, y: functional.mse_loss(x, y), dynamic=True)(x, y), functional.mse_loss(x, y)
    torch.testing.assert_close(*((loss, *torch.autograd.grad(loss, x)) for loss in losses))


def test_a_decomposed_operator_orders_its_result_as_eager_does(device):
    a, b, c = (torch.randn(shape, device=device) for shape in ((4, 4, 1), (4, 4, 1), (4, 4)))
    result = compiled(lambda *args: torch.addcdiv(*args))(a, b, c.T)
    torch.testing.assert_close(result, torch.addcdiv(a, b, c.T), check_stride=True)


def test_a_check_of_a_vector_that_folds_away_late(device):
    def reflected(x):
        return functional.pad(x, (8, 8), mode="reflect")

    x = torch.randn(3, 100, device=device)
    torch.testing.assert_close(compiled(reflected)(x), reflected(x))
