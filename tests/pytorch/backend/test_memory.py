"""Updates in place, aliases and layouts are as in eager mode."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

from tests.pytorch.backend.compiled import DEVICES, compiled

pytestmark = pytest.mark.parametrize("device", DEVICES)


def _memory(device):
    return (torch.arange(3 * 1200.0, device=device).view(3, -1) * 7 % 23 - 11).unbind()


def _squares(a, b, c):
    return [part[:1024].view(32, 32) for part in (a, b, c)]


def _observed(function, views, device):
    """All memory after the call, and which tensors share it."""
    memory = [part.clone() for part in _memory(device)]
    tensors = [*memory, *(function(*views(*memory)) or ())]
    places = [t.untyped_storage().data_ptr() if t.numel() else -n for n, t in enumerate(tensors, 1)]
    return tensors, [places.index(place) for place in places]


def _assert_alike(function, device, *views, **options):
    run = compiled(function, **options)
    for view in views or [_squares]:
        assert_close(_observed(run, view, device), _observed(function, view, device))


def _reads_what_it_writes(x, y, z):
    x[1:] += x[:-1].clone()
    y.copy_(y.t().clone())
    z -= z.sum(0)


def _swaps(x, y, z):
    old = x.clone()
    x.copy_(y.t())
    y.copy_(z.flip(0))
    z.copy_(old)
    return (old,)


def _scatters(x, y, z):
    rows, old = torch.arange(32, device=x.device), x * 2
    x.index_put_((rows % 3,), x.t().clone(), accumulate=True)
    y[31 - rows] = y.clone()
    z.index_add_(1, rows // 2, x)
    return old, z.clone()


def _updates_through_views(x, y, z):
    x.diagonal().add_(x[0].clone())
    y.view(-1)[::3] = 5
    z.t()[2:5].mul_(z[:3].clone())
    return x[1], z.t()


def _updates_from_a_view_that_aten_made(x, y, z):
    x.copy_(torch.view_as_real(torch.view_as_complex(x.view(32, 16, 2))).flatten(1).t().clone())
    old = torch.view_as_real(torch.view_as_complex(y.view(-1, 2))).clone()
    y.add_(1)
    z.copy_(old.view(32, 32))


def _returns_aliases(x, y, z):
    total = x + y
    views = total.t(), total.unfold(0, 4, 2), total.as_strided((3, 3), (1, 5), 2), total[:0]
    return total, *views, total.clone(), x, x.clone(), y[1:], z.clone().view(torch.complex64), z * 1


@pytest.mark.parametrize("function", [_reads_what_it_writes, _swaps, _scatters, _updates_through_views])
def test_updates(function, device):
    _assert_alike(function, device)


@pytest.mark.parametrize("function", [_updates_from_a_view_that_aten_made, _returns_aliases])
def test_aliases(function, device):
    _assert_alike(function, device, falls_back=True)


def _adds_in_place(x, y):
    x += 1
    return (x * y,)


def test_inputs_that_overlap_in_some_calls(device):
    apart, same = lambda a, b, c: (a[:99], b[:99]), lambda a, b, c: (a[:99],) * 2
    neighbours, shifted = lambda a, b, c: (a[99:198], a[:99]), lambda a, b, c: (a[1:100], a[:99])
    for calls in ([apart, shifted, same, neighbours], [shifted, apart, lambda a, b, c: (a[2:101], a[:99])]):
        torch.compiler.reset()
        with pytest.warns(UserWarning, match="share memory in another way"):
            _assert_alike(_adds_in_place, device, *calls, falls_back=True)


def test_layouts_of_inputs(device):
    _assert_alike(
        _adds_in_place,
        device,
        lambda a, b, c: (a[:64].view(8, 8), b[:64].view(8, 8)),
        lambda a, b, c: (a[1:65].view(8, 8), b[3:67].view(8, 8)),  # no guard notices where they start
        lambda a, b, c: (a.view(30, 40)[1:17:2, 3:11].t(), b[:8].expand(8, 8)),
        lambda a, b, c: (a[:0].view(0, 8), b[:8]),
        lambda a, b, c: (a[5], b[7]),
    )


def test_results_stay_valid_and_threads_share_a_function(device):
    def function(x):
        for _ in range(8):
            x = x.roll(1, 0) - x.mean(0) + x.amax(1, keepdim=True) / 9
        return x, torch.ones(3, device=x.device)

    run, inputs = compiled(function), [torch.randn(48, 40, device=device) for _ in range(60)]
    for result in run(inputs[0]):
        result.zero_()
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(run, inputs))
    assert_close(found, list(map(function, inputs)), rtol=1e-4, atol=1e-4)


def test_a_backward_pass_can_run_twice(device):
    def loss(x):
        return (x @ x).tanh().sum()

    x, run = (torch.randn(8, 8, device=device) / 3).requires_grad_(), compiled(loss)
    expected = torch.autograd.grad(loss(x), x)
    assert_close(torch.autograd.grad(run(x), x), expected)
    kept = run(x)
    for _ in range(2):
        assert_close(torch.autograd.grad(kept, x, retain_graph=True), expected)


def test_changing_what_the_backward_pass_needs_raises(device):
    x, w = (torch.randn(8, 8, device=device, requires_grad=True) for _ in range(2))
    run = compiled(lambda x, w: torch.nn.functional.linear(x, w).exp())
    for is_input in (True, False):
        y = run(x, w)
        with torch.no_grad():
            (w if is_input else y).add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.sum().backward()
