"""A whole training step as one compiled program."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ricci.torch_hooks import require_torch

if TYPE_CHECKING:
    import torch

    from ricci.pytorch.training.step import Step

__all__ = ["compile"]


def compile(
    model: "torch.nn.Module",
    loss_fn: "Callable[[Any, Any], torch.Tensor]",
    optimizer: "torch.optim.Optimizer",
    example: Sequence[Any],
    *,
    max_grad_norm: float | None = None,
    data_parallel: "bool | torch.distributed.ProcessGroup | None" = None,
    options: Mapping[str, Any] | None = None,
) -> "Step":
    """A `step(x, y)` that updates the model's own parameters once, and returns `loss_fn(model(x), y)`.

    The optimizer is torch.optim's SGD, Adam or AdamW. `example` is a pair `(x, y)`, and is not trained on.
    `max_grad_norm` clips as `torch.nn.utils.clip_grad_norm_` does. Gradients are averaged over the ranks of
    torch.distributed, or over those of `data_parallel`, unless that is False. `options` are those of
    `torch.compile(backend="ricci")`.
    """
    require_torch("ricci.train.compile")
    from ricci.pytorch.backend.options import Options
    from ricci.pytorch.training.step import Step

    return Step(model, loss_fn, optimizer, example, max_grad_norm, data_parallel, Options.of(options))
