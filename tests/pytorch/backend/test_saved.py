"""A backward pass takes saved tensors with any strides, and overwrites only those that it alone holds."""

from functools import partial
from random import Random

import pytest
import torch
from torch.autograd.graph import saved_tensors_hooks
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor

from ricci.errors import ArgumentError
from ricci.pytorch.backend import compile_graph, ownership
from ricci.pytorch.backend.plan import Kernels
from tests.pytorch.backend.compiled import DEVICES, compiled
from tests.support.effort import seeded

pytestmark = pytest.mark.parametrize("device", DEVICES)
WIDTH = 40
LAYERS = [
    lambda x, w: (x @ w).relu(),
    lambda x, w: (x @ w).tanh(),
    lambda x, w: x + (x @ w).sigmoid(),
    lambda x, w: (x @ w).softmax(1) * x,
    lambda x, w: (x @ w).relu().view(-1, WIDTH, WIDTH).mT.reshape(x.shape),
    lambda x, w: torch.nn.functional.layer_norm(x @ w, [WIDTH]).relu(),
    lambda x, w: (x @ w).tanh().sort(1).values,  # runs in ATen, and so cuts the graph
]


class Network:
    def __init__(self, layers, device, dynamic=False):
        torch.manual_seed(0)
        new = partial(torch.randn, dtype=torch.float64, device=device)
        self.x, self.plans = new(7 * WIDTH, WIDTH), []
        self.weights = [(new(WIDTH, WIDTH) / 6).requires_grad_() for _ in layers]

        def loss(x, weights):
            for layer, weight in zip(layers, weights):
                x = layer(x, weight)
            return (x @ weights[0][:, :3]).square().sum()

        self.expected = torch.autograd.grad(loss(self.x, self.weights), self.weights)
        backend = partial(compile_graph, observer=self.plans.append)
        self.loss = partial(torch.compile(loss, backend=backend, dynamic=dynamic), self.x, self.weights)

    def check(self, loss, retain_graph=False):
        assert_close(torch.autograd.grad(loss, self.weights, retain_graph=retain_graph), self.expected)


@seeded(3)
def test_random_networks_have_the_same_gradients_each_time(seed, device):
    random = Random(seed)
    network = Network(random.choices(LAYERS, k=random.randint(2, 4)), device, dynamic=seed % 3 == 2)
    loss = network.loss()
    for retain_graph in (True, True, False):
        network.check(loss, retain_graph)


def test_gradients_take_the_places_of_activations_without_a_copy(device, monkeypatch):
    network = Network([LAYERS[0]] * 2, device)
    monkeypatch.delattr(ownership, "strided_copy")
    network.check(network.loss())
    steps = [step for step in network.plans[-1].steps if isinstance(step, Kernels)]
    assert sum(len(step.overwritten) for step in steps) == 2
    assert all(step.executable.arena_bytes.attr < network.x.nbytes for step in steps)


def _on_storage(storage, like):
    return torch.empty(0, dtype=like.dtype, device=storage.device).set_(storage, 0, like.shape, like.stride())


HOLDERS = {  # what a hook keeps of a new tensor, and the tensor that it makes of that
    "tensor": (lambda x: x, lambda kept: kept),
    "view": (lambda x: x, torch.Tensor.detach),
    "storage": (lambda x: (x.untyped_storage(), x.to("meta")), lambda kept: _on_storage(*kept)),
    "other library": (lambda x: x, torch.from_dlpack),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_what_a_hook_keeps_stays_as_it_was(holder, device):
    network, (keep, restore), packed = Network([LAYERS[0]] * 2, device), HOLDERS[holder], []

    def pack(tensor):
        packed.append((keep(tensor.detach().clone()), tensor.detach().clone()))
        return packed[-1][0]

    with saved_tensors_hooks(pack, restore):
        loss = network.loss()
    network.check(loss)
    for kept, before in packed:
        assert torch.equal(restore(kept), before)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_hook_may_change_strides(dynamic, device):
    network = Network([LAYERS[0], LAYERS[4]], device, dynamic)
    with saved_tensors_hooks(lambda x: torch.stack([x, x], -1), lambda kept: kept[..., 0]):
        loss = network.loss()
    network.check(loss)


def test_a_hook_may_leave_a_sign_pending(device):
    network = Network([LAYERS[0]] * 2, device)
    with saved_tensors_hooks(lambda x: -x.detach(), torch._neg_view):
        loss = network.loss()
    network.check(loss)


@pytest.mark.parametrize(
    ("outer", "expected"),
    [
        (torch.sgn, 0.0),  # whose gradient is a tensor without memory
        (lambda y: (torch.complex(torch.ones_like(y), y).conj() * (1 + 2j)).real, 2.0),  # has a pending sign
    ],
)
def test_a_gradient_need_not_be_plainly_stored(outer, expected, device):
    x = torch.zeros((), device=device, requires_grad=True)
    assert torch.autograd.grad(outer(compiled(torch.sin)(x)), x)[0].item() == expected


def test_a_gradient_without_memory_may_be_an_input(device):
    x = torch.ones(4, 5, device=device, requires_grad=True)
    (zeros,), function = torch.autograd.grad(x.sgn().sum(), x), compiled(lambda given: given * 2 + 1)
    assert [function(given).sum().item() for given in (x.detach(), zeros, x.detach())] == [60, 20, 60]


def _wrapped(x):
    return TwoTensor(x.detach(), x.detach())


@pytest.mark.parametrize(
    "change", [torch.Tensor.float, lambda x: x[:1], lambda x: x.to("meta"), torch.Tensor.to_sparse, _wrapped]
)
def test_a_hook_that_changes_more_is_refused(change, device):
    network = Network([LAYERS[0]] * 2, device)
    with saved_tensors_hooks(change, lambda kept: kept):
        loss = network.loss()
    with pytest.raises(
        ArgumentError, match=r"autograd or a hook gave .*, but the graph needs float64\[\d+, \d+\] on"
    ):
        network.check(loss)
