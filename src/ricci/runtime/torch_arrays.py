"""PyTorch tensors as arguments. Imported only once a tensor has been passed."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import torch
from numpy.typing import NDArray
from torch.autograd import forward_ad

from ricci.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from ricci.ir.dtypes import SIGNED, DType
from ricci.ir.tensor import ALIGNMENT
from ricci.runtime.arrays import HOST, Layout, Library, Place, element_type

# These skip the dispatcher, which takes most of the time of a call on a small tensor.
_guards: Any = torch._C._dynamo.guards
_modes, _jit_state = torch._C._len_torch_dispatch_stack, torch._C._get_tracing_state


class _Torch(Library):
    address = staticmethod(torch.Tensor.data_ptr)

    @staticmethod
    def key(array: torch.Tensor) -> Hashable:
        address = array.data_ptr()  # raises, or is null, for a tensor that holds no data
        return (
            array.dtype,
            array.shape,
            array.stride(),
            array.is_cpu or (array.device, address % ALIGNMENT),
            not address or array.is_neg(),
            array.requires_grad and torch.is_grad_enabled(),
            (forward_ad._current_level >= 0 or _modes() or _jit_state()) and _is_transformed(array),
        )

    def recognizer(self, arrays: Sequence[Any]) -> Callable[[Sequence[Any]], bool] | None:
        alignment, address, count = 1 if arrays[0].is_cpu else ALIGNMENT, self.address, len(arrays)
        if any(array.requires_grad or not address(array) or address(array) % alignment for array in arrays):
            return None
        # Dynamo's guard compares class, dispatch keys, type, device, sizes and strides in one call.
        sizes, strides = [list(a.shape) for a in arrays], [list(a.stride()) for a in arrays]
        alike = _guards.TensorGuards(*arrays, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides).check

        def recognizes(others: Sequence[Any]) -> bool:
            if len(others) != count or not alike(*others) or forward_ad._current_level >= 0 or _modes():
                return False
            for other in others:  # noqa: SIM110  (a generator would double the cost)
                if not (start := address(other)) or start % alignment:
                    return False
            return True

        return recognizes

    def plain(self, name: str, array: Any) -> Any:
        if array.layout is not torch.strided or array.is_nested:
            raise ArgumentTypeError(f"`{name}` is not a dense tensor. Pass `{name}.to_dense()`.")
        if array.device.type not in ("cpu", "cuda") or (array.is_cuda and torch.version.hip):
            raise ArgumentError(f"`{name}` is on the device {array.device}, for which Ricci has no target")
        if type(array).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ or _is_transformed(array):
            raise UnsupportedError(
                f"`{name}` is traced, transformed or a wrapper subclass; ops take tensors that hold data"
            )
        if array.numel() and not array.data_ptr():
            raise ArgumentError(f"`{name}` has no memory: its storage was freed, or never made")
        return array.resolve_neg()

    def layout(self, name: str, array: Any) -> Layout:
        dtype = element_type(name, _type_name(array))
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
        dtype = element_type("", _type_name(array))
        stored = array.detach()
        if dtype.is_narrow:  # torch gives NumPy neither bfloat16 nor float8
            stored = stored.view(getattr(torch, SIGNED[dtype.bits].name))
        view: NDArray[Any] = stored.numpy().view(dtype.numpy)
        return view

    def copy(self, array: Any) -> Any:
        return array.detach().clone(memory_format=torch.contiguous_format)

    def assign(self, target: Any, source: Any) -> None:
        if not isinstance(source, torch.Tensor):
            values, source = source, torch.empty(target.shape, dtype=target.dtype, device="cpu")
            self.as_numpy(source)[...] = values
        if source.untyped_storage().data_ptr() == target.untyped_storage().data_ptr():
            source = source.clone()  # torch refuses to copy between views that overlap
        target.detach().copy_(source)

    def check_writable(self, name: str, array: Any) -> None:
        if self.wants_gradient(array):
            raise UnsupportedError(
                f"`{name}` is written, but it requires a gradient. Call under `torch.no_grad()`."
            )
        if array.is_inference() and not torch.is_inference_mode_enabled():
            raise ArgumentError(f"`{name}` is written, but it is an inference tensor. Pass a clone.")

    def wants_gradient(self, array: Any) -> bool:
        return bool(array.requires_grad and torch.is_grad_enabled())

    def mark_changed(self, array: Any) -> None:
        if not array.is_inference():
            torch.autograd.graph.increment_version(array)


def _type_name(array: torch.Tensor) -> str:
    return str(array.dtype).removeprefix("torch.")


def _is_transformed(array: torch.Tensor) -> bool:
    """Under vmap, grad, jvp or a tracer. Computing on its data alone would silently escape them."""
    traced = _jit_state() or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY)
    if traced or torch._C._functorch.is_functorch_wrapped_tensor(array):
        return True
    return forward_ad.unpack_dual(array).tangent is not None  # type: ignore[no-untyped-call]


class _NoGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, result: list[torch.Tensor], *inputs: torch.Tensor) -> torch.Tensor:
        return result[0]

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        raise UnsupportedError("a Ricci op has no gradient. Detach its inputs, or its result.")


def refuse_backward(result: torch.Tensor, inputs: list[torch.Tensor]) -> torch.Tensor:
    """Ties the result to its inputs, so that a backward pass raises instead of leaving them out."""
    tied: torch.Tensor = _NoGradient.apply([result], *inputs)  # type: ignore[no-untyped-call]
    return tied


TORCH = _Torch()
