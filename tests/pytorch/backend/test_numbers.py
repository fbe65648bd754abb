"""Numbers and sizes that change between calls or depend on data, and errors that only data can cause."""

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import ricci
from tests.pytorch.backend.compiled import DEVICES, compiled

pytestmark = pytest.mark.parametrize("device", DEVICES)


@pytest.fixture(autouse=True)
def _capturing():
    with torch._dynamo.config.patch(capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True):
        yield


def _assert_one_program(function, calls, **options):
    run = compiled(function, **options)
    for number, args in enumerate(calls):
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            found = run(*args)
        assert_close(found, function(*args))


def test_python_numbers(device):
    x = torch.randn(5, 7, device=device)
    calls = [(x, *numbers) for numbers in ((3, 0.5), (-4, 1e-3), (2**40, -2.0), (0, 3.25))]
    _assert_one_program(lambda x, n, f: (x * n + f, x.long() + n // 3, n % 5), calls, dynamic=True)


def test_a_marked_dimension(device):
    calls = [(torch.randn(rows, 6, device=device),) for rows in (5, 64, 301)]
    torch._dynamo.mark_dynamic(calls[0][0], 0)
    _assert_one_program(
        lambda x: (x[1:].flatten()[::2], x.softmax(0) / x.shape[0] ** 0.5), calls, dynamic=None
    )


def test_sizes_that_depend_on_data(device):
    def function(x):
        chosen = x[x[:, 0] > 0]
        return chosen * 2, chosen.sum(0), (x > 0).nonzero() + 1

    x = torch.randn(9, 4, device=device)
    _assert_one_program(function, [(x,), (-x,), (x.abs(),), (-x.abs(),)], falls_back=True)


def test_items(device):
    def function(x, count):
        n = count.sum().item()
        torch._check(n >= 0)
        torch._check(n <= 9)
        return x[:n].sum(0) * x.max().item(), x.new_full((n,), x.min().item()) + n

    x = torch.arange(-20.0, 16, device=device).view(9, 4)  # sums of these are exact in any order
    _assert_one_program(function, [(x * n, torch.tensor([n, 0], device=device)) for n in (3, 0, 9, 1)])
    with pytest.raises(RuntimeError):
        compiled(function)(x, torch.tensor([5, 5], device=device))


def test_a_size_from_data_that_breaks_an_assumption_raises(device):
    run, y = compiled(lambda x, y: x[x > 0] + y, falls_back=True), torch.ones(3, device=device)
    assert run(torch.tensor([1.0, 0, 2, 3], device=device), y).tolist() == [2, 3, 4]
    with pytest.raises((RuntimeError, ricci.Error)):
        run(torch.tensor([1.0, 0, 2, 0], device=device), y)


_INDEXING = {
    "embedding": lambda x, i: functional.embedding(i, x).sum(),
    "gather": lambda x, i: x.gather(1, i[:, None]),
    "index": lambda x, i: x[i] * 2,
    "index_put": lambda x, i: x.index_put((i,), x[0], accumulate=True),
    "nll_loss": functional.cross_entropy,
}


@pytest.mark.parametrize("name", _INDEXING)
def test_an_index_out_of_range_raises(name, device):
    run, x = compiled(_INDEXING[name]), torch.randn(4, 4, device=device)
    for bad in (4, -5, 2**32 + 1, *[-1] * (not name.startswith("index"))):
        with pytest.raises(IndexError, match="out of range"):
            run(x, torch.tensor([0, 3, bad, 1], device=device))
            ricci.synchronize()
    good = torch.tensor([0, 3, 3, 1], device=device)
    assert_close(run(x, good), _INDEXING[name](x, good))
