"""A step trains ordinary modules, and notices what is done to them between steps."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import ricci
from tests.pytorch.backend.compiled import DEVICES
from tests.pytorch.training.twins import Twins, adam, batch, mlp, sgd
from tests.support.effort import thorough

pytestmark = [pytest.mark.parametrize("device", DEVICES), pytest.mark.usefixtures("exact_convolutions")]


def _convnet():
    torch.manual_seed(0)
    stem = nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2)
    return nn.Sequential(*stem, nn.Flatten(), nn.Linear(72, 9))


@pytest.mark.parametrize(
    "layout", [torch.channels_last, pytest.param(torch.contiguous_format, marks=thorough)]
)
def test_batch_norm_keeps_its_statistics_and_its_mode(layout, device):
    x, y = batch(device, 6, (3, 8, 8))
    x = x.contiguous(memory_format=layout)
    twins = Twins(_convnet().to(device, memory_format=layout), sgd, (x, y))
    twins.train(x, y, steps=3)
    assert not any(kernel.schedule == "scatter" for kernel in twins.step.explain().kernels)
    for mode in (False, True):
        for model in twins.models:
            model.train(mode)
        twins.train(x, y)
    assert twins.model[1].num_batches_tracked == 4


def test_a_shorter_batch_and_slices_at_odd_places(device, monkeypatch):
    x, y = batch(device, 38)
    twins = Twins(mlp(device), adam, (x[:16], y[:16]))
    for _ in range(2):
        for start in (1, 17, 33):
            twins.train(x[start : start + 16], y[start : start + 16])
        monkeypatch.setattr("ricci.pytorch.training.step.trace", None)


def test_dropout_is_drawn_anew_and_the_gradient_has_the_same_mask(device):
    model = nn.Sequential(nn.Linear(1, 512, bias=False), nn.Dropout(0.25)).to(device)
    x, weight = torch.ones(1, 1, device=device), model[0].weight
    step = ricci.train.compile(model, lambda out, _: out.sum(), torch.optim.SGD([weight], lr=0.75), (x, None))

    def kept():
        nn.init.ones_(weight)
        loss = step(x, None)
        assert loss.item() == pytest.approx((weight < 0.5).sum().item() / 0.75, rel=1e-5)
        return weight < 0.5

    torch.manual_seed(1)
    first, second = kept(), kept()
    torch.manual_seed(1)
    assert torch.equal(kept(), first) and not torch.equal(first, second) and 330 < first.sum() < 440
    model[1].p = 0.0
    nn.init.ones_(weight)
    assert step(x, None) == 512


def test_replaced_and_frozen_parameters(device):
    twins, (x, y) = Twins(mlp(device), sgd, batch(device)), batch(device)
    twins.train(x, y)
    for model in twins.models:
        model[0].weight.data = model[0].weight.data * 0.5
    twins.train(x, y)
    for is_trained in (False, True):
        for model in twins.models:
            model[0].requires_grad_(is_trained)
        twins.train(x, y)
    for model in twins.models:
        model[0] = mlp(device)[0]  # which the optimizer does not know
    twins.train(x, y)


def test_parameters_that_lie_at_odd_places_in_one_buffer(device):
    model, (x, y) = mlp(device), batch(device)
    flat = torch.cat([x.new_zeros(1), nn.utils.parameters_to_vector(model.parameters()).detach()])
    nn.utils.vector_to_parameters(flat[1:], model.parameters())
    Twins(model, sgd, (x, y)).train(x, y, steps=3)
    assert torch.equal(flat[1:], nn.utils.parameters_to_vector(model.parameters()))


class _Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head, self.unused = nn.Embedding(9, 16), nn.Linear(16, 9), nn.Linear(2, 2)
        self.head.weight = self.embedding.weight
        self.gain, self.other_gain = nn.Parameter(torch.rand(16)), nn.Parameter(torch.rand(16))
        self.register_buffer("mean", torch.zeros(16))

    def forward(self, given):
        hidden = self.embedding(given["tokens"]) * (self.gain * self.other_gain) * given["scale"] - self.mean
        self.mean = 0.5 * self.mean + 0.5 * hidden.detach().mean(0)
        return self.head(hidden)


def test_tied_and_unused_weights_an_assigned_buffer_and_a_nested_batch(device):
    torch.manual_seed(0)
    _, y = batch(device)
    x, weight = {"tokens": y.flip(0), "scale": 0.5}, torch.ones((), device=device)
    twins = Twins(_Tied().to(device), adam, (x, y), lambda out, y: F.cross_entropy(out, y) * weight)
    twins.train(x, y, steps=2)
    weight.fill_(3)
    twins.train(x, y)


def test_a_private_attribute_and_the_type_of_a_constant_are_noticed(device):
    model, (x, y) = mlp(device), batch(device)
    model._last = torch.relu
    model.register_forward_hook(lambda module, _, out: module._last(out))
    twins = Twins(model, sgd, (x, (y, 1)), lambda out, y: F.cross_entropy(out, y[0]) * (1 + (y[1] is True)))
    twins.train(x, (y, 1))
    twins.train(x, (y, True))
    for model in twins.models:
        model._last = torch.tanh
    twins.train(x, (y, True))


def test_spectral_norm_leaves_an_alias_that_nothing_reads(device):
    model = mlp(device)
    nn.utils.spectral_norm(model[2])
    Twins(model, sgd, batch(device)).train(*batch(device), steps=2)


@thorough
@pytest.mark.filterwarnings("error:the forward pass")
@pytest.mark.parametrize("layer", [nn.GRU, nn.LSTM])
def test_a_recurrent_layer(layer, device):
    torch.manual_seed(0)
    x, y = batch(device, 2, (16, 4))[0], batch(device)[1]
    twins = Twins(layer(4, 9).to(device), sgd, (x, y), lambda out, y: F.cross_entropy(out[0][-1], y))
    twins.train(x, y, steps=2)


def test_autograd_notices_that_the_weights_changed(device):
    twins, (x, y) = Twins(mlp(device), sgd, batch(device)), batch(device)
    stale = twins.model(x).sum()
    with torch.no_grad():
        loss = twins.step(x, y)
    assert not loss.requires_grad and twins.model[0].weight.grad is None
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


@thorough
def test_an_op_and_a_compiled_function_in_the_loss(device):
    squash, entropy = ricci.op("y[N, C] = 2 * tanh(x[N, C])"), torch.compile(F.cross_entropy, backend="eager")
    twins = Twins(mlp(device), sgd, batch(device), lambda out, y: entropy(squash(out), y))
    twins.train(*batch(device), steps=2)
    assert not twins.step.explain().fallbacks


def test_an_operator_without_a_lowering(device):
    twins = Twins(mlp(device), sgd, batch(device), lambda out, y: F.cross_entropy(out.sort().values, y))
    twins.train(*batch(device), steps=2)
    assert twins.step.explain().fallbacks


@thorough
def test_autocast(device):
    twins, (x, y) = Twins(mlp(device), sgd, batch(device), tolerance=0.02), batch(device)
    for _ in range(2):
        with torch.autocast(device, torch.bfloat16):
            twins.train(x, y)


@thorough
def test_a_transformer(device):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True, activation="gelu")
    x, y = batch(device, 4, (8, 16))
    model = nn.Sequential(layer, nn.Flatten(), nn.Linear(128, 9)).to(device)
    Twins(model, sgd, (x, y), max_grad_norm=1.0, tolerance=1e-4).train(x, y, steps=3)


def test_what_is_kept_for_the_backward_pass_is_narrow_and_has_no_relu_before_a_pool(device):
    """At the peak there are the convolution's result, and the gradients on both sides of the norm."""
    model = _convnet()[:4].to(device, torch.bfloat16, memory_format=torch.channels_last)
    x = torch.randn(16, 3, 34, 34, device=device).to(torch.bfloat16, memory_format=torch.channels_last)
    step = ricci.train.compile(
        model, lambda out, _: out.float().square().mean(), sgd(model.parameters()), (x, None)
    )
    assert step.explain().arena_bytes < 3.3 * (16 * 8 * 32 * 32 * 2)


def test_a_batch_may_have_a_pending_sign(device):
    x, y = batch(device)
    twins = Twins(mlp(device), sgd, (x, y))
    twins.train(x, y)
    twins.train(torch._neg_view(x), y)
