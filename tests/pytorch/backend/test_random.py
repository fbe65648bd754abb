"""Compiled random operators follow their distributions, and PyTorch's seed."""

import pytest
import torch
from torch.nn.functional import dropout
from torch.utils.checkpoint import checkpoint

from tests.pytorch.backend.compiled import DEVICES, compiled

pytestmark = pytest.mark.parametrize("device", DEVICES)


def _draws(x):
    return {
        "rand": torch.rand(x.shape, device=x.device),
        "rand_like": torch.rand_like(x, dtype=torch.float16),
        "randn": torch.randn(x.shape, device=x.device),
        "randn_like": torch.randn_like(x),
        "uniform": torch.empty_like(x).uniform_(-3, 5),
        "normal": torch.normal(x, 2.0),
        "normal in place": torch.empty_like(x).normal_(1, 3),
        "bernoulli": torch.bernoulli(x),
        "bernoulli in place": torch.empty_like(x).bernoulli_(0.9),
        "randint": torch.randint(-3, 7, x.shape, device=x.device),
        "randint_like": torch.randint_like(x, 5),
        "dropout": dropout(x, 0.2),
    }


def test_distributions_and_seeds(device):
    x, draws = torch.full((100, 200), 0.3, device=device).T, compiled(_draws)
    torch.manual_seed(0)
    found, later, expected = draws(x), draws(x), _draws(x)
    torch.manual_seed(0)
    torch.testing.assert_close(draws(x), found, rtol=0, atol=0)
    for name, values in found.items():
        assert values.dtype == expected[name].dtype, name
        ours, theirs = (part.flatten().float().sort().values for part in (values, expected[name]))
        # Kolmogorov and Smirnov's distance, with room for a step that differs by rounding.
        below = [torch.searchsorted(part, theirs + 1e-6) / x.numel() for part in (ours, theirs)]
        assert (below[0] - below[1]).abs().max() < 0.025, name
    together = torch.stack([values.flatten().float() for values in (*found.values(), *later.values())])
    assert torch.corrcoef(together).fill_diagonal_(0).abs().max() < 0.04
    assert found["rand_like"].max() < 1 and found["randn_like"].stride() == x.stride()


def test_equal_calls_differ_and_readers_of_one_agree(device):
    def noisy(x):
        pairs = [[draw(x.detach()) for _ in range(2)] for draw in (torch.randn_like, _spread)]
        noise = torch.rand_like(x)
        return x * noise, noise.T.contiguous(), noise.sum(0), [a - b for a, b in pairs]

    x = torch.ones(9, 14, device=device, requires_grad=True)
    noise, transposed, sums, differences = compiled(noisy)(x)
    torch.testing.assert_close((transposed, sums), (noise.T, noise.sum(0)))
    assert all(difference.all() for difference in differences)


def _spread(x):
    return torch.empty_like(x).uniform_(-1, 1)


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_the_backward_uses_the_forward_mask(is_checkpointed, device):
    def layer(x):
        return dropout(x.exp(), 0.5).square() * dropout(x * 0 + 1, 0.25)

    function = (lambda x: checkpoint(layer, x, use_reentrant=False)) if is_checkpointed else layer
    x = torch.linspace(-1, 1, 4000, device=device, requires_grad=True)
    y = compiled(function, falls_back=is_checkpointed)(x)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], 2 * y)
    assert abs((y > 0).float().mean() - 0.375) < 0.05


def test_dropout_at_its_limits(device):
    def limits(x):
        return [torch.native_dropout(x, p, train) for p, train in ((0.0, True), (1.0, True), (0.5, False))]

    x = torch.tensor([1.0, -2.0, 3.0], device=device)
    torch.testing.assert_close(compiled(limits)(x), limits(x))


def test_a_bad_probability_is_an_error(device):
    draw = compiled(lambda p: torch.bernoulli(p))
    with pytest.raises(ValueError, match="probability"):
        for _ in range(2):  # a device reports it at the next call
            draw(torch.tensor([0.5, 1.5], device=device)).cpu()
