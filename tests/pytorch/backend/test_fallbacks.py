"""Operators with no lowering run in ATen, between generated kernels."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import ricci
from tests.pytorch.backend.compiled import DEVICES, compiled

pytestmark = pytest.mark.parametrize("device", DEVICES)


@torch.library.custom_op("ricci_tests::add_into", mutates_args=["total"])
def _add_into(total: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    total += x
    return (total * 2).t().contiguous().t()  # not the strides that it promises


@_add_into.register_fake
def _(total, x):
    return total.new_empty(total.shape)


@torch.library.custom_op("ricci_tests::shorter", mutates_args=[])
def _shorter(x: torch.Tensor) -> torch.Tensor:
    return x[1:].clone()


_shorter.register_fake(torch.empty_like)


def _sorts_and_transforms(x):
    values, places = (x * 2).sort(1)
    return torch.fft.irfft(torch.fft.rfft(values + places) * (x[:, :4] + 1j).conj()) + x


def _branches(x):
    return torch.cond(x.sum() > 0, lambda y: y.sin() * y, lambda y: y.cos(), [x * 2]) + 1


def _checkpoints(x):
    return checkpoint(lambda y: (y @ y.T).tanh().sort()[0] @ y, x * 2, use_reentrant=False) + 1


@pytest.mark.parametrize("function", [_sorts_and_transforms, _branches, _checkpoints])
def test_values_and_gradients(function, device):
    run, given = compiled(function, falls_back=True), torch.randn(5, 6, device=device) / 2
    for x in (given.requires_grad_(), (-given).detach().requires_grad_()):
        sides = [(y, *torch.autograd.grad(y.square().sum(), x)) for y in (run(x), function(x))]
        assert_close(*sides, rtol=1e-4, atol=1e-4)


def test_a_custom_operator_that_changes_its_argument(device):
    def function(total, x):
        before, copy = total + 1, x.clone()
        return _add_into(total, x * 2) + before, _add_into(copy[1:], x[:-1]), copy

    given = [torch.randn(4, 6, device=device) for _ in range(2)]
    copies = [tensor.clone() for tensor in given]
    assert_close((compiled(function, falls_back=True)(*given), given), (function(*copies), copies))


def test_a_custom_operator_that_misstates_its_shape_is_named(device):
    with pytest.raises(
        ricci.Error, match=r"shorter.* gave float32\[3\] on .*, but the graph needs float32\[4\]"
    ):
        compiled(lambda x: _shorter(x) + 1, falls_back=True)(torch.ones(4, device=device))


@torch.library.custom_op("ricci_tests::narrower", mutates_args=())
def _narrower(x: torch.Tensor) -> torch.Tensor:
    return x.half()


_narrower.register_fake(torch.empty_like)


def test_a_custom_operator_that_misstates_its_type_is_named(device):
    with pytest.raises(ricci.Error, match=r"narrower.* gave float16\[4\] on .*, but the graph needs float32"):
        compiled(lambda x: _narrower(x) + 1, falls_back=True)(torch.ones(4, device=device))
