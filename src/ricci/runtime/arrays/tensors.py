"""PyTorch tensors as arguments. Imported only once a tensor has been passed."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import torch
from numpy.typing import NDArray
from torch.autograd import forward_ad

from ricci.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from ricci.ir.dtypes import SIGNED, DType
from ricci.ir.tensor import ALIGNMENT, BOUNDARY
from ricci.runtime.arrays.layouts import HOST, Layout, Place
from ricci.runtime.arrays.libraries import Library, element_type
from ricci.targets.metal.mps import Binding

# These skip the dispatcher, which takes most of the time of a call on a small tensor.
_guards: Any = torch._C._dynamo.guards
_modes, _jit_state = torch._C._len_torch_dispatch_stack, torch._C._get_tracing_state
_transforms, _autocast = torch._C._are_functorch_transforms_active, torch._C._is_any_autocast_enabled

OWN_DEVICE = "ricci"  # the type of the device that `ricci.device` registers


class Torch(Library):
    address = staticmethod(torch.Tensor.data_ptr)
    alignment = ALIGNMENT  # bytes, of a tensor that counts as aligned

    @staticmethod
    def key(array: torch.Tensor) -> Hashable:
        address = array.data_ptr()  # raises, or is null, for a tensor that holds no data
        return (
            array.dtype,
            array.shape,
            array.stride(),
            array.is_cpu or (array.device, address % ALIGNMENT, not address % BOUNDARY),
            not address or array.is_neg(),
            array.requires_grad and torch.is_grad_enabled(),
        )

    @staticmethod
    def context() -> Hashable:
        if forward_ad._current_level >= 0 or _modes() or _jit_state() or _transforms():  # `is_watched`
            return True
        return _autocast() and tuple(map(autocast_type, LIBRARIES))

    def recognizer(self, arrays: Sequence[Any]) -> Callable[[Sequence[Any]], bool] | None:
        alignment, address, count = 1 if arrays[0].is_cpu else self.alignment, self.address, len(arrays)
        if self.context() or any(not address(array) or address(array) % alignment for array in arrays):
            return None
        # Dynamo's guard compares class, type, device, sizes, strides and `requires_grad` in one call.
        # It compares dispatch keys too, which show autocast, torch.func and torch.jit.trace.
        sizes, strides = [list(a.shape) for a in arrays], [list(a.stride()) for a in arrays]
        alike = _guards.TensorGuards(*arrays, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides).check

        def recognizes(others: Sequence[Any]) -> bool:
            if len(others) != count or not alike(*others) or forward_ad._current_level >= 0 or _modes():
                return False
            for other in others:  # noqa: SIM110  (a generator would double the cost)
                if not (start := address(other)) or start % alignment:
                    return False
            return True

        if not any(array.requires_grad for array in arrays):
            return recognizes
        is_recording, was_recording = torch.is_grad_enabled, torch.is_grad_enabled()
        return lambda others: is_recording() is was_recording and recognizes(others)

    def plain(self, name: str, array: Any) -> Any:
        check_dense(name, array)
        if array.device.type not in LIBRARIES:
            raise ArgumentError(f"`{name}` is on the device {array.device}, for which Ricci has no target")
        if is_wrapper(array):
            raise UnsupportedError(
                f"`{name}` is fake, transformed or a wrapper. Pass a tensor that holds data."
            )
        if array.numel() and not array.data_ptr():
            raise ArgumentError(f"`{name}` has no memory: its storage was freed, or never made")
        return array.resolve_neg()

    def layout(self, name: str, array: Any) -> Layout:
        dtype = dtype_of(name, array)
        if array.is_cpu:  # its kernels need no alignment
            return Layout(dtype, tuple(array.shape), array.stride())
        aligned = array.data_ptr() % self.alignment == 0
        return Layout(dtype, tuple(array.shape), array.stride(), aligned, self.place_of(array.device))

    def place_of(self, device: torch.device) -> Place:
        """ROCm's builds of PyTorch call their devices cuda too."""
        kind = "hip" if device.type == "cuda" and torch.version.hip else device.type
        return Place(kind, device.index or 0)

    def allocator(self, dtype: DType, shape: tuple[int, ...], place: Place) -> Callable[[], Any]:
        arguments = (
            shape,
            Layout.dense(dtype, tuple(max(1, n) for n in shape)).strides,
            getattr(torch, dtype.name),
        )
        if place == HOST:
            return partial(_guards._empty_strided_cpu, *arguments)
        device = torch.device("cuda" if place.kind == "hip" else place.kind, place.ordinal)
        if device.type == "cuda" and torch.cuda.device_count() == 1:
            return partial(_guards._empty_strided_cuda, *arguments)
        return partial(torch.empty, shape, dtype=arguments[2], device=device)

    def queue(self, place: Place) -> Callable[[], Any]:
        if place == HOST:
            return lambda: torch.get_num_threads
        if place.kind == "xpu":
            return partial(torch._C._xpu_getCurrentRawStream, place.ordinal)
        return partial(torch._C._cuda_getCurrentRawStream, place.ordinal)

    def as_numpy(self, array: Any) -> NDArray[Any]:
        dtype = dtype_of("", array)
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
        if wants_gradient(array):
            raise UnsupportedError(
                f"`{name}` is written, but it requires a gradient. Call under `torch.no_grad()`."
            )
        if array.is_inference() and not torch.is_inference_mode_enabled():
            raise ArgumentError(f"`{name}` is written, but it is an inference tensor. Pass a clone.")

    def mark_changed(self, array: Any) -> None:
        if not array.is_inference():
            torch.autograd.graph.increment_version(array)


class _Mps(Torch):
    """Here `data_ptr` is that of a buffer's object plus an offset, so distinct buffers seem to meet."""

    @property
    def handle(self) -> Callable[[Any], Any]:
        return Binding

    @staticmethod
    def address(array: torch.Tensor) -> int:  # type: ignore[override]
        return (array.untyped_storage().data_ptr() << 64) + array.data_ptr()

    def queue(self, place: Place) -> Callable[[], Any]:
        return lambda: 0  # PyTorch chooses it


def check_dense(name: str, array: torch.Tensor) -> None:
    if array.layout is not torch.strided or array.is_nested:
        raise ArgumentTypeError(f"`{name}` is not a dense tensor. Pass `{name}.to_dense()`.")


def dtype_of(name: str, array: torch.Tensor) -> DType:
    return element_type(name, str(array.dtype).removeprefix("torch."))


def wants_gradient(array: torch.Tensor) -> bool:
    return array.requires_grad and torch.is_grad_enabled()


def is_wrapper(array: torch.Tensor) -> bool:
    """Whether only PyTorch's dispatcher knows what the tensor stands for."""
    functorch = torch._C._functorch
    return (
        type(array).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        or functorch.is_functorch_wrapped_tensor(array)
        or functorch.is_legacy_batchedtensor(array)
    )


def is_watched() -> bool:
    """Under a tracer, a mode or a transform. Computing on the data alone would silently escape them."""
    return bool(forward_ad._current_level >= 0 or _modes() or _jit_state() or _transforms())


def autocast_type(device: str) -> torch.dtype | None:
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None


TORCH, MPS = Torch(), _Mps()
# By the type of a device. `ricci.device` adds its own.
LIBRARIES: dict[str, Torch] = {"cpu": TORCH, "cuda": TORCH, "mps": MPS, "xpu": TORCH}
