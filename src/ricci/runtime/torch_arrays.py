"""PyTorch tensors as arguments. Imported only once a tensor has been passed."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import torch
from numpy.typing import NDArray

from ricci.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from ricci.ir.dtypes import SIGNED, DType
from ricci.ir.tensor import ALIGNMENT
from ricci.runtime.arrays import HOST, Layout, Library, Place, element_type

# These skip the dispatcher, which takes most of the time of a call on a small tensor.
_guards: Any = torch._C._dynamo.guards


class _Torch(Library):
    address = staticmethod(torch.Tensor.data_ptr)

    @staticmethod
    def key(array: torch.Tensor) -> Hashable:
        place = array.is_cpu or (array.device, array.data_ptr() % ALIGNMENT)
        return (
            array.dtype,
            array.shape,
            array.stride(),
            place,
            array.is_neg(),
            array.requires_grad and torch.is_grad_enabled(),
        )

    def plain(self, name: str, array: Any) -> Any:
        if array.layout is not torch.strided or array.is_nested:
            raise ArgumentTypeError(f"`{name}` is not a dense tensor. Pass `{name}.to_dense()`.")
        if array.device.type not in ("cpu", "cuda") or (array.is_cuda and torch.version.hip):
            raise ArgumentError(f"`{name}` is on the device {array.device}, for which Ricci has no target")
        if type(array).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ or _is_transformed(array):
            raise UnsupportedError(
                f"`{name}` is traced, transformed or a wrapper subclass; ops take tensors that hold data"
            )
        return array.resolve_neg()

    def layout(self, name: str, array: Any) -> Layout:
        dtype = element_type(name, str(array.dtype).removeprefix("torch."))
        if array.is_cpu:  # its kernels need no alignment
            return Layout(dtype, tuple(array.shape), array.stride())
        aligned = array.data_ptr() % ALIGNMENT == 0
        return Layout(dtype, tuple(array.shape), array.stride(), aligned, Place("cuda", array.device.index))

    def allocator(self, dtype: DType, shape: tuple[int, ...], place: Place) -> Callable[[], Any]:
        arguments = (
            shape,
            Layout.dense(dtype, tuple(max(1, n) for n in shape)).strides,
            getattr(torch, dtype.name),
        )
        if place == HOST:
            return partial(_guards._empty_strided_cpu, *arguments)
        if torch.cuda.device_count() == 1:
            return partial(_guards._empty_strided_cuda, *arguments)
        return partial(torch.empty, shape, dtype=arguments[2], device=torch.device(*place))

    def queue(self, place: Place) -> Callable[[], Any]:
        if place == HOST:
            return lambda: torch.get_num_threads
        return partial(torch._C._cuda_getCurrentRawStream, place.ordinal)

    def as_numpy(self, array: Any) -> NDArray[Any]:
        dtype = (
            element_type("", name) if (name := str(array.dtype).removeprefix("torch."))[0] in "bf" else None
        )
        if dtype is None or not dtype.is_narrow:
            return array.detach().numpy()  # type: ignore[no-any-return]
        return array.detach().view(getattr(torch, SIGNED[dtype.bits].name)).numpy().view(dtype.numpy)  # type: ignore[no-any-return]

    def copy(self, array: Any) -> Any:
        return array.detach().clone(memory_format=torch.contiguous_format)

    def assign(self, target: Any, source: Any) -> None:
        if isinstance(source, torch.Tensor):
            target.detach().copy_(source)
        else:
            self.as_numpy(target)[...] = source

    def check_writable(self, name: str, array: Any) -> None:
        if self.wants_gradient(array):
            raise UnsupportedError(
                f"`{name}` is written, but it requires a gradient. Call under `torch.no_grad()`."
            )

    def wants_gradient(self, array: Any) -> bool:
        return bool(array.requires_grad and torch.is_grad_enabled())

    def mark_changed(self, array: Any) -> None:
        if not array.is_inference():
            torch.autograd.graph.increment_version(array)


def _is_transformed(array: torch.Tensor) -> bool:
    """Under vmap, grad or jvp. Computing on its data alone would silently drop the transform."""
    has_tangent = torch.autograd.forward_ad.unpack_dual(array).tangent is not None
    return has_tangent or torch._C._functorch.is_functorch_wrapped_tensor(array)


class _NoGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, result: list[torch.Tensor], *inputs: torch.Tensor) -> torch.Tensor:
        return result[0]

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        raise UnsupportedError("a Ricci op has no gradient. Detach its inputs, or its result.")


def refuse_backward(result: torch.Tensor, inputs: list[torch.Tensor]) -> torch.Tensor:
    """Ties the result to its inputs, so that a backward pass raises instead of leaving their gradients out."""
    tied: torch.Tensor = _NoGradient.apply([result], *inputs)  # type: ignore[no-untyped-call]
    return tied


TORCH = _Torch()
