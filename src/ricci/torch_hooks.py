"""Connects ops to `ricci.pytorch`, which stands above them and is not loaded until a call needs it."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ricci import tropical
from ricci.library.einsum import einsum
from ricci.runtime.op import Detour, Op

if TYPE_CHECKING:
    from ricci.pytorch.backend.explanation import ModelReport


def _find_detour(op: Op, args: Sequence[Any], out: Any) -> Detour | None:
    from ricci.pytorch.detours import find_detour

    return find_detour(op, args, out)


def _call_in_dynamo(op: Op, /, *args: Any, out: Any = None, **by_name: Any) -> Any:
    from ricci.pytorch.dynamo import call_in_graph

    return call_in_graph(op, args, out, by_name)


def _in_dynamo(name: str) -> Callable[..., Any]:
    def call(*args: Any, **options: Any) -> Any:
        from ricci.pytorch.dynamo_library import call_in_graph

        return call_in_graph(name, args, options)

    return call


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
    from ricci.pytorch.backend import explanation

    return explanation.explain(model, inputs, named_inputs, {"options": options, "dynamic": dynamic})


def install() -> None:
    Op._find_detour = _find_detour
    # Dynamo traces this in place of the method, so an ordinary call need not ask whether it is traced.
    Op.__call__._torchdynamo_inline = _call_in_dynamo  # type: ignore[attr-defined]
    for function in (einsum, tropical.matmul):
        function._torchdynamo_inline = _in_dynamo(function.__name__)  # type: ignore[union-attr]
