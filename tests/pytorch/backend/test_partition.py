"""What a forward graph keeps for the backward one."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

from ricci.compilation import linker
from ricci.pytorch.backend import compile_graph
from tests.pytorch.backend.compiled import DEVICES, compiled


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("width", "kept"), [(112, torch.uint8), (128, torch.int16)])
def test_a_pool_keeps_only_the_low_bits_of_its_winners(width, kept, device):
    def pooled(x):
        return F.max_pool2d(x * 2, 3, 2, 1)

    x, saved = torch.randn(2, 3, 9, width, device=device, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.dtype) or t, lambda t: t):
        y = compiled(pooled)(x)
    seed = torch.randn_like(y)
    torch.testing.assert_close(*(torch.autograd.grad(result, x, seed) for result in (y, pooled(x))))
    assert saved == [kept]


@pytest.mark.gpu
def test_a_wholly_masked_row_is_zero_whichever_kernel_pytorch_picks():
    q, k, v = torch.randn(3, 2, 4, 256, 64, device="cuda", dtype=torch.bfloat16)
    mask = torch.ones(256, 256, dtype=torch.bool, device="cuda").tril(-1)
    result = compiled(lambda *args: F.scaled_dot_product_attention(*args))(q, k, v, mask)
    wanted = F.scaled_dot_product_attention(*(x.double().cpu() for x in (q, k, v)), mask.cpu())
    torch.testing.assert_close(result.double().cpu(), wanted, atol=0.03, rtol=0.03)


@pytest.mark.parametrize("device", DEVICES)
def test_a_backward_pass_frees_activations_before_it_allocates_gradients(device, monkeypatch):
    monkeypatch.setattr(linker, "_LEAST_CORE_BYTES", 1)
    torch.manual_seed(0)
    layers = [layer for _ in range(6) for layer in (torch.nn.Linear(48, 48), torch.nn.Tanh())]
    model, plans = torch.nn.Sequential(torch.nn.Embedding(30, 48), *layers).to(device), []
    own = torch.compile(model, backend=partial(compile_graph, observer=plans.append), dynamic=True)
    for rows in (50, 41):
        x = torch.randint(30, (rows,), device=device)
        sides = [
            torch.autograd.grad(side(x).square().sum(), list(model.parameters())) for side in (own, model)
        ]
        torch.testing.assert_close(*sides, atol=1e-4, rtol=1e-4)
    forward, backward = (len(plan.steps) for plan in plans)
    assert forward == 1 < backward
