"""An op in a compiled function joins the kernels of its neighbours."""

import pytest
import torch
from torch.testing import assert_close

import ricci
from tests.pytorch.backend.compiled import DEVICES, compiled

pytestmark = pytest.mark.parametrize("device", DEVICES)

_NORM = ricci.op("s[N] +=! x[N, C] * x[N, C];  y[N, C] = x[N, C] / sqrt(s[N] + eps) * w[C]")
_DIFFERENCES = ricci.op("y[N] = x[N + 1] * w[N] - x[N] where N in count")
_COUNT = ricci.op("totals[i[N]] +=. x[N]")


def _block(x, w, eps=0.5):
    return _NORM(x=_NORM(x=x.sin(), eps=eps, w=w) + 1, eps=eps, w=w * 2).tanh()


def test_it_fuses(device):
    report = ricci.explain(_block, torch.randn(64, 48, device=device), torch.randn(48, device=device))
    assert len(report.kernels) == 1 and not report.fallbacks


def test_gradients_with_variable_sizes(device):
    run = compiled(_block, dynamic=True)
    for number, shape in enumerate([(5, 7), (33, 20)]):
        given = [torch.randn(part, device=device, requires_grad=True) for part in (shape, shape[1])]
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            found = run(*given)
        sides = [(y, *torch.autograd.grad(y.sum(), given)) for y in (found, _block(*given))]
        assert_close(*sides, rtol=1e-4, atol=1e-4)


def test_conditions_on_sizes_are_checked_at_each_call(device):
    run = compiled(lambda x, w: _DIFFERENCES(x=x * 2, w=w, count=w.shape[0]) + 1, dynamic=True)
    x, w = torch.randn(9, device=device), torch.randn(6, device=device)
    assert_close(run(x, w), 2 * (x[1:7] * w - x[:6]) + 1)
    with pytest.raises(ricci.Error, match="`x`"):
        run(x[:5].clone(), w)


def test_an_operand_whose_size_is_a_long_formula(device):
    doubled = ricci.op("y[B, P] = 2 * x[B, P] where P in x.size(1)")

    def cropped(x):
        x = x.flatten(1)
        for _ in range(33):
            x = x[:, : x.size(1) * 9 // 10]
        return doubled(x)

    x = torch.randn(2, 3, 20, 31, device=device)
    assert_close(compiled(cropped, dynamic=True)(x), cropped(x))


def test_a_write_in_place(device):
    def count(totals, i, x):
        before = totals * 2
        _COUNT(totals=totals, i=i, x=x + 1)
        return before + totals

    given = torch.ones(3, device=device), torch.tensor([2, 0, 2], device=device), torch.ones(3, device=device)
    assert compiled(count)(*given).tolist() == [5, 3, 7] and given[0].tolist() == [3, 1, 5]
