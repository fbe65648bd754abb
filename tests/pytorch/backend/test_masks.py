"""Attention under one mask of bools, several times in a graph."""

import pytest
import torch
from torch._subclasses import FakeTensor
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

from ricci.pytorch.backend import compile_graph
from ricci.pytorch.backend.bool_masks import spell_out_masks
from ricci.transforms import live_blocks
from tests.pytorch.backend.compiled import DEVICES, compiled


def _attend(x, mask):
    return scaled_dot_product_attention(x, x, x, mask)


@pytest.mark.parametrize("device", DEVICES)
def test_a_table_of_live_blocks_comes_before_its_first_user(device, monkeypatch):
    monkeypatch.setattr(live_blocks, "_FEWEST_POINTS", 0)

    def both(small, large, mask):
        return _attend(small, mask), _attend(large, mask)

    given = [torch.randn(1, heads, 256, 16, device=device) for heads in (8, 16)]
    given.append(torch.ones(256, 256, dtype=torch.bool, device=device).tril())
    torch.testing.assert_close(compiled(both)(*given), both(*given), atol=1e-4, rtol=1e-4)


def _biases_on_cuda(function, monkeypatch):
    """How many masks would be spelled out. Values and gradients must stay as they are."""

    def backend(module, inputs):
        with monkeypatch.context() as patch:
            patch.setattr(FakeTensor, "is_cuda", True, raising=False)
            spell_out_masks(module)
        made.extend(n for part in module.modules() for n in part.graph.nodes if n.target is torch.where)
        return compile_graph(module, inputs)

    torch._dynamo.reset()
    x, mask, made = torch.randn(1, 2, 4, 8, requires_grad=True), torch.ones(4, 4, dtype=torch.bool).tril(), []
    results = [f(x, mask.clone()) for f in (torch.compile(function, backend=backend), function)]
    torch.testing.assert_close(*((y, torch.autograd.grad(y.sum(), x)) for y in results), atol=1e-4, rtol=1e-4)
    return len(made)


def _assigned(mask):
    mask[:, 1] = False


@pytest.mark.parametrize(
    ("change", "biases"), [(lambda mask: None, 1), (_assigned, 2), (lambda mask: mask[2].logical_not_(), 2)]
)
def test_a_mask_that_changes_is_spelled_out_again(change, biases, monkeypatch):
    def twice(x, mask):
        x = _attend(x, mask)
        change(mask)
        return _attend(x, mask)

    assert _biases_on_cuda(twice, monkeypatch) == biases


def test_a_checkpoint_s_mask_is_spelled_out(monkeypatch):
    assert _biases_on_cuda(lambda *args: checkpoint(_attend, *args, use_reentrant=False), monkeypatch) == 1
