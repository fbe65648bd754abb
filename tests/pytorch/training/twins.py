"""A compiled step beside an eager loop on a copy of its model."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

import ricci


def mlp(device="cpu"):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(12, 24), nn.ReLU(), nn.Linear(24, 9)).to(device)


def batch(device="cpu", size=16, shape=(12,)):
    return torch.randn(size, *shape, device=device), torch.randint(9, (size,), device=device)


def sgd(parameters):
    return torch.optim.SGD(parameters, lr=0.1, momentum=0.9)


def adam(parameters):
    return torch.optim.Adam(parameters, lr=0.01, eps=1e-4)  # a smaller one magnifies rounding


class Twins:
    def __init__(self, model, make_optimizer, example, loss_fn=F.cross_entropy, tolerance=2e-5, **options):
        self.models = self.model, self.eager = model, copy.deepcopy(model)
        self.optimizers = self.optimizer, self.reference = [
            make_optimizer(m.parameters()) for m in self.models
        ]
        self.loss_fn, self.tolerance = loss_fn, {"atol": tolerance, "rtol": 5 * tolerance}
        self.step = ricci.train.compile(model, loss_fn, self.optimizer, example, **options)

    def eager_step(self, x, y, which=1):
        model, optimizer = self.models[which], self.optimizers[which]
        optimizer.zero_grad()
        loss = self.loss_fn(model(x), y)
        loss.backward()
        if self.step.max_grad_norm:
            nn.utils.clip_grad_norm_(model.parameters(), self.step.max_grad_norm)
        optimizer.step()
        return loss.detach()

    def train(self, x, y, steps=1):
        """The losses, the models and the optimizers must agree."""
        for _ in range(steps):
            torch.testing.assert_close(self.step(x, y), self.eager_step(x, y), **self.tolerance)
        torch.testing.assert_close(self.model.state_dict(), self.eager.state_dict(), **self.tolerance)
        states = (optimizer.state_dict()["state"] for optimizer in self.optimizers)
        torch.testing.assert_close(*states, **self.tolerance)
