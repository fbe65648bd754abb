"""The only imports that run upwards: from ops to `ricci.pytorch`, which loads when a call needs it."""

import importlib.util
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from ricci.errors import MissingPackageError

if TYPE_CHECKING:
    import torch

    from ricci.pytorch.backend.explanation import ModelReport
    from ricci.runtime.op import Detour, Op

F = TypeVar("F", bound=Callable[..., Any])


def require_torch(name: str) -> None:
    if not (sys.modules.get("torch") or importlib.util.find_spec("torch")):
        raise MissingPackageError(
            f"`{name}` needs PyTorch. Install Ricci's `torch` extra: pip install 'ricci[torch]'."
        )


def untraced(method: Callable[..., Any]) -> Any:
    """Inside torch.compile, Dynamo would trace the compiler itself."""
    return sys.modules["torch"].compiler.disable(method) if "torch._dynamo" in sys.modules else method


def find_detour(op: "Op", args: Sequence[Any], out: Any) -> "Detour | None":
    from ricci.pytorch import detours

    return detours.find_detour(op, args, out)


def _call_in_dynamo(op: "Op", /, *args: Any, out: Any = None, **by_name: Any) -> Any:
    from ricci.pytorch.dynamo import call_in_graph

    return call_in_graph(op, args, out, by_name)


def traced_as_op(method: F) -> F:
    """Dynamo traces another function in its place, so an ordinary call need not ask whether it is traced."""
    method._torchdynamo_inline = _call_in_dynamo  # type: ignore[attr-defined]
    return method


def traced_as_library_call(function: F) -> F:
    name = function.__name__

    def call(*args: Any, **options: Any) -> Any:
        from ricci.pytorch.dynamo_library import call_in_graph

        return call_in_graph(name, args, options)

    function._torchdynamo_inline = call  # type: ignore[attr-defined]
    return function


def device(target: str | None = None) -> "torch.device":
    """The torch device whose tensors lie in the target's memory.

    That is PyTorch's own where it has one. For ``vulkan``, ``directx`` and ``opencl`` this call registers
    one, whose operators are Ricci's kernels. The default is ``RICCI_TARGET``, else the best device present.
    """
    require_torch("ricci.device")
    from ricci.pytorch.device import choose

    return choose(target)


def explain(
    model: Callable[..., Any],
    /,
    *inputs: Any,
    options: Mapping[str, Any] | None = None,
    dynamic: bool | None = None,
    **named_inputs: Any,
) -> "ModelReport":
    """What `torch.compile(model, backend="ricci")` runs for these inputs, the backward pass included.

    The report has `.kernels`, `.vendor_calls` and `.fallbacks`, and prints as a table. The model is called
    once, since only that shows all its graphs. `options` and `dynamic` are those of `torch.compile`.
    """
    require_torch("ricci.explain")
    from ricci.pytorch.backend import explanation

    return explanation.explain(model, inputs, named_inputs, {"options": options, "dynamic": dynamic})
