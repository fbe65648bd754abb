"""What a step cannot do, it refuses by name."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.utils.checkpoint import checkpoint

import ricci
from tests.pytorch.training.twins import batch, mlp, sgd


class _Custom(optim.SGD):
    pass


def _hooked(parameters):
    optimizer = sgd(parameters)
    optimizer.register_step_post_hook(lambda *_: None)
    return optimizer


def _changed(change):
    model = mlp()
    change(model)
    return model


def _closed_over():
    scale = nn.Parameter(torch.ones(9))
    return {"make": lambda p: sgd([*p, scale]), "loss_fn": lambda out, y: F.cross_entropy(out * scale, y)}


def _share(model):
    model[2].bias.data = model[0].bias.data[:9]


_CASES = {
    "RMSprop is not supported": lambda: {"make": optim.RMSprop},
    "_Custom is not supported": lambda: {"make": _Custom},
    "`differentiable`": lambda: {"make": lambda p: optim.Adam(p, differentiable=True)},
    "register_step_post_hook": lambda: {"make": _hooked},
    "`model.0.bias` has a hook": lambda: {"model": _changed(lambda m: m[0].bias.register_hook(abs))},
    "`model.2.bias` and `model.0.bias` share memory": lambda: {"model": _changed(_share)},
    "is lazy": lambda: {"model": nn.LazyLinear(9)},
    "on the device meta": lambda: {"model": mlp("meta")},
    "none of the model's parameters": lambda: {"make": lambda _: sgd(mlp().parameters())},
    "not as an attribute": _closed_over,
    "`model.weight` has a sparse gradient": lambda: {
        "model": nn.Embedding(9, 9, sparse=True),
        "example": [batch()[1]] * 2,
    },
    "one element, but it gave the shape .16.": lambda: {"loss_fn": nn.CrossEntropyLoss(reduction="none")},
    "module's instance": lambda: {"loss_fn": nn.CrossEntropyLoss},
    "takes a Python value": lambda: {"loss_fn": lambda out, _: out.sum() if out.max() > 0 else out.mean()},
    "momentum=None": lambda: {"model": mlp().append(nn.BatchNorm1d(9, momentum=None))},
    "draws random numbers": lambda: {
        "loss_fn": lambda out, _: checkpoint(lambda z: F.dropout(z).square(), out, use_reentrant=False).sum()
    },
    "a batch of .16, 5. on cpu": lambda: {"example": batch(shape=(5,))},
    "holds a ndarray": lambda: {"example": [part.numpy() for part in batch()]},
    "a pair": lambda: {"example": batch()[0]},
    "`max_grad_norm` is a positive number": lambda: {"max_grad_norm": 0},
    "init_process_group": lambda: {"data_parallel": True},
    "'fast' is not an option": lambda: {"options": {"fast": True}},
}


def _compile(model=None, loss_fn=F.cross_entropy, make=sgd, example=None, **options):
    model = mlp() if model is None else model
    return ricci.train.compile(
        model, loss_fn, make(model.parameters()), batch() if example is None else example, **options
    )


@pytest.mark.parametrize("message", _CASES)
def test_it_is_refused(message):
    with pytest.raises(ricci.Error, match=message):
        _compile(**_CASES[message]())


def test_a_refused_batch_leaves_the_model_and_the_step_usable():
    step = _compile(model := mlp())
    with pytest.raises(ricci.Error, match="cannot trace"):
        step(*batch(shape=(5,)))
    torch.testing.assert_close(model.state_dict(), mlp().state_dict())
    step(*batch())
    with pytest.raises(IndexError, match="a target is out of range"):
        step(batch()[0], torch.full([16], 9))


def test_state_of_another_shape_is_named():
    optimizer = sgd((model := mlp()).parameters())
    optimizer.state[model[0].bias]["momentum_buffer"] = torch.zeros(5)
    with pytest.raises(ricci.Error, match=r"`momentum_buffer` is float32\[5\].*`model.0.bias`"):
        _compile(model, make=lambda _: optimizer)


def test_python_state_in_a_forward_pass_is_reported():
    model = mlp()
    model.calls = 0
    model.register_forward_pre_hook(lambda module, _: setattr(module, "calls", module.calls + 1))
    with pytest.warns(UserWarning, match="assigns `model.calls`"):
        _compile(model)
    assert model.calls == 0
