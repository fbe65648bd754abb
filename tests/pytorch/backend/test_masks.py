"""Attention under one mask of bools, several times in a graph."""

import pytest
import torch
from torch._subclasses import FakeTensor
from torch.nn.functional import scaled_dot_product_attention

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

    def as_on_cuda(module, _):
        with monkeypatch.context() as patch:
            patch.setattr(FakeTensor, "is_cuda", True, raising=False)
            spell_out_masks(module)
        made.extend(module.graph.find_nodes(op="call_function", target=torch.where))
        return module

    torch._dynamo.reset()
    x, mask, made = torch.randn(1, 2, 4, 8), torch.ones(4, 4, dtype=torch.bool).tril(), []
    found = torch.compile(twice, backend=as_on_cuda, fullgraph=True)(x, mask.clone())
    torch.testing.assert_close(found, twice(x, mask))
    assert len(made) == biases
