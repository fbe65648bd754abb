"""Calls of the vendor's library are right, are listed, and can be forbidden."""

import pytest
import torch
import torch.nn.functional as F

import ricci
from ricci.pytorch.backend import vendor


def _check(function, inputs, calls, tolerance):
    sides = []
    for side in (torch.compile(function, backend="ricci"), function):
        torch.manual_seed(0)
        result = side(*inputs)
        sides.append([result, *torch.autograd.grad(result, inputs, torch.ones_like(result))])
    for own, eager in zip(*sides):
        assert (own - eager).norm() <= tolerance * eager.norm()
    allowed, forbidden = (ricci.explain(function, *inputs, options={"vendor": on}) for on in (True, False))
    assert len(allowed.vendor_calls) == calls and "the vendor's library is faster" in str(allowed)
    assert not (allowed.fallbacks or forbidden.fallbacks or forbidden.vendor_calls)


def _drawn(*shapes, **options):
    return [torch.randn(shape, requires_grad=True, **options) for shape in shapes]


def test_products_between_generated_kernels(monkeypatch):
    monkeypatch.setattr(vendor, "_has_own_units", lambda x: True)
    monkeypatch.setitem(vendor._FEWEST_PRODUCTS, "cpu", 2**14)

    def network(x, filters, weights, small):
        return F.conv2d(x.sin(), filters).tanh().flatten(1) @ weights @ small

    _check(network, _drawn((16, 3, 8, 8), (4, 3, 3, 3), (144, 16), (16, 2)), 5, 1e-5)


@pytest.mark.gpu
@pytest.mark.parametrize("dropout", [0.0, 0.2])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_both_halves_of_large_attention(dtype, dropout):
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q * 2, k, v, dropout_p=dropout, is_causal=True).sin()

    _check(attend, _drawn(*[(2, 4, 1024, 64)] * 3, dtype=dtype, device="cuda"), 2, 0.02)


@pytest.mark.gpu
def test_a_large_convolution_in_float32():
    inputs = _drawn((32, 64, 32, 32), (64, 64, 3, 3), device="cuda")
    _check(lambda x, w: F.conv2d(x.sin(), w).relu(), inputs, 2, 0.02)
