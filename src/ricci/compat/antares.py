"""Stands in for Antares' plugin for PyTorch: write `from ricci.compat.antares import CustomOp`."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from ricci.compat.computation import Computation
from ricci.compilation.pipeline import schedules_of
from ricci.errors import ArgumentError, ArgumentTypeError, RangeError, TargetError
from ricci.runtime.op import op_of
from ricci.runtime.runner import shape_of
from ricci.torch_hooks import require_torch
from ricci.tuning import records

require_torch("ricci.compat.antares")
import torch  # noqa: E402

__all__ = ["CustomOp"]

Description = tuple[str, torch.dtype, list[int]]


class CustomOp(torch.nn.Module):
    """An op as a module, for inputs of fixed types and shapes.

    Args:
        ir: The program.
        input_orders: By name, in the order of a call: a tensor, or the `output(i)` of another op.
        extra_outputs: Results to return besides the last statement's. All come sorted by name.
        device: Where it runs; arguments are moved there. The default is the CPU.
    """

    def __init__(
        self,
        ir: str,
        input_orders: Mapping[str, torch.Tensor | Description],
        extra_outputs: Sequence[str] = (),
        device: torch.device | str | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(input_orders, Mapping):
            raise ArgumentTypeError(
                f"`input_orders` maps names to tensors, and is a {type(input_orders).__name__}"
            )
        self._device = _present("cpu" if device is None else device)
        inputs = {name: _described(name, given) for name, given in input_orders.items()}
        computation = Computation.checked(ir, inputs, extra_outputs)
        self.output_names = computation.outputs
        self._inputs = computation.inputs
        self._op = op_of(ir, computation.declarations, computation.outputs, quiet_division=True)
        script = self._op._script
        self._sizes = [script.hints[name] for name in script.parameters if name not in inputs]
        preview = self._op._variants.preview((), {}, checked=True)
        self._outputs = [
            (
                name,
                _returned(getattr(torch, tensor.dtype.name)),
                list(shape_of(tensor, preview.signature.sizes)),
            )
            for name, tensor in zip(self.output_names, preview.variant.program.outputs)
        ]

    def tune(self, step: int = 100, use_cache: bool = False, timeout: float | None = -1) -> Self:
        """`step` trials, none begun after `timeout` seconds. `use_cache` trusts an earlier search."""
        if type(step) is not int or not isinstance(timeout, int | float | None):
            raise ArgumentTypeError("`step` takes a whole number, and `timeout` a number of seconds")
        if step <= 0:
            return self
        arguments = [
            *(
                torch.empty(x["shape"], dtype=getattr(torch, x["dtype"]), device=self._device)
                for x in self._inputs.values()
            ),
            *self._sizes,
        ]
        if not (use_cache and self._is_tuned(arguments)):
            self._op.tune(*arguments, trials=step, seconds=timeout if timeout and timeout > 0 else None)
        return self

    def _is_tuned(self, arguments: Sequence[Any]) -> bool:
        preview = self._op._variants.preview(arguments, {})
        target = preview.device().target
        return all(
            records.recorded(s, target) is not None for s in schedules_of(preview.variant.program, target)
        )

    def emit(self) -> Self:
        """Nothing is left to do: the first call compiles."""
        return self

    def output(self, index: int = 0) -> Description:
        """The name, type and shape of a result."""
        if not hasattr(index, "__index__") or index not in range(-len(self._outputs), len(self._outputs)):
            raise RangeError(f"there is no output {index!r}: the outputs are {', '.join(self.output_names)}")
        name, dtype, shape = self._outputs[index]
        return name, dtype, list(shape)

    def forward(self, *inputs: torch.Tensor) -> Any:
        if len(inputs) != len(self._inputs) or not all(isinstance(x, torch.Tensor) for x in inputs):
            raise ArgumentTypeError(f"the op takes {len(self._inputs)} tensors: ({', '.join(self._inputs)})")
        results = self._op(*[x.to(self._device) for x in inputs], *self._sizes)
        return (
            tuple(map(self._delivered, results)) if isinstance(results, tuple) else self._delivered(results)
        )

    def _delivered(self, result: Any) -> torch.Tensor:
        # An op without inputs has no device to follow, and gives NumPy's arrays.
        tensor: torch.Tensor = result if self._inputs else _from_numpy(result).to(self._device)
        return tensor.view(torch.int8) if tensor.dtype == torch.bool else tensor

    def extra_repr(self) -> str:
        return f"({', '.join(self._inputs)}) -> {', '.join(self.output_names)}, device={self._device}"


def _present(given: Any) -> torch.device:
    try:
        device = torch.device(given)
    except (RuntimeError, TypeError):
        raise ArgumentError(f"`device` takes a torch device, not {given!r}") from None
    try:
        torch.empty(0, device=device)
    except (AssertionError, ImportError, RuntimeError):  # by the kind of device that PyTorch lacks
        raise TargetError(f"PyTorch has no device `{device}` here. Get one from `ricci.device`.") from None
    return device


def _described(name: str, given: Any) -> dict[str, Any]:
    match given:
        case torch.Tensor(dtype=dtype, shape=shape) | (_, torch.dtype() as dtype, [*shape]):
            if all(isinstance(size, int) for size in shape):
                return {"dtype": str(dtype).removeprefix("torch."), "shape": list(shape)}
    raise ArgumentTypeError(f"the input `{name}` takes a tensor, or a tuple (name, torch dtype, shape)")


def _returned(dtype: torch.dtype) -> torch.dtype:
    return torch.int8 if dtype == torch.bool else dtype


def _from_numpy(array: Any) -> torch.Tensor:
    """By way of integers, since torch cannot take NumPy's bfloat16."""
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))
