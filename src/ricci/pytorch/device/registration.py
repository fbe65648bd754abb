"""Makes a target PyTorch's one spare type of device. That cannot be undone, and lasts for the process."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.utils import backend_registration

from ricci.errors import ArgumentError, TargetError
from ricci.pytorch.device import overloads
from ricci.pytorch.device.basics import BASICS
from ricci.pytorch.device.memory import TENSORS
from ricci.pytorch.device.operators import Operator, OverLists, operator_for
from ricci.pytorch.device.recurrent import CELLS
from ricci.runtime.arrays.tensors import LIBRARIES, OWN_DEVICE

_C: Any = torch._C
_KEY = "PrivateUse1"
_lock = threading.Lock()
_libraries: list[Any] = []  # their kernels go when they do


def register(target: str) -> torch.device:
    with _lock:
        if not TENSORS.target:
            _install(target)
    if target != TENSORS.target:
        raise TargetError(
            f"PyTorch has room for one device of Ricci's, and in this process that is {TENSORS.target}."
            f" Use {target} in another process, or through `ricci.asarray`."
        )
    return TENSORS.where


def _install(target: str) -> None:
    if (taken := _C._get_privateuse1_backend_name()) != "privateuseone":
        raise TargetError(f"PyTorch has room for one more type of device, and `{taken}` has taken it")
    TENSORS.open(target)
    backend_registration._setup_privateuseone_for_python_backend(OWN_DEVICE, _Module())
    TENSORS.where, LIBRARIES[OWN_DEVICE] = torch.device(OWN_DEVICE, 0), TENSORS
    _register_kernels()
    _allocate_storages()
    _print_from_the_host()
    # Autograd's threads are counted at its first pass, which may be over. They would only add waits, too.
    torch.autograd.set_multithreading_enabled(False)


def _any_operator(overload: Any, /, *args: Any, **kwargs: Any) -> Any:
    return operator_for(overload)(*args, **kwargs)


def _can_take_data(tensor: torch.Tensor, source: torch.Tensor) -> bool:
    """Else `Module.to` makes new parameters, which unties shared ones and leaves optimizers the old."""
    return all(
        x.device.type in LIBRARIES and x.layout is torch.strided and not x.is_quantized and not x.is_nested
        for x in (tensor, source)
    )


def _register_kernels() -> None:
    _libraries.extend(torch.library.Library(name, "IMPL") for name in ("aten", "_"))  # type: ignore[no-untyped-call]
    named, rest = _libraries
    kernels: dict[Any, Callable[..., Any]] = {op: operator_for(op) for op in overloads.compiled()}
    for overload, kernel in (kernels | BASICS | CELLS).items():
        named.impl(overload, kernel, _KEY)
    for overload, cell in CELLS.items():
        named.impl(overload, cell, f"Autograd{_KEY}")
    for key in (_KEY, f"Autograd{_KEY}"):
        named.impl("_has_compatible_shallow_copy_type", _can_take_data, key)
    # PyTorch now asks this device for pinned memory. Uploads need none, so a data loader gets a plain copy.
    named.impl("_pin_memory", lambda tensor, device=None: tensor.clone(), "CPU")
    rest.fallback(_any_operator, _KEY)
    # Between the graphs of a compiled function, Dynamo would trace these too.
    frames = _C._dynamo.eval_frame
    unseen = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    callers = _any_operator, _can_take_data, Operator.__call__, OverLists.__call__
    for function in (*callers, *BASICS.values(), *CELLS.values()):
        if hasattr(function, "__code__"):
            frames.set_code_exec_strategy(function.__code__, unseen)


def _allocate_storages() -> None:
    """`deepcopy` and `torch.load` ask for storages, and Python cannot give PyTorch an allocator."""
    storage: Any = torch.UntypedStorage
    construct, new_like = storage.__new__, storage.new

    def create(kind: type, *args: Any, **options: Any) -> Any:
        device = options.get("device")
        if device is None or isinstance(device, int) or torch.device(device).type != OWN_DEVICE:
            return construct(kind, *args, **options)
        if args and not isinstance(args[0], int):
            return construct(kind, *args).to(device=TENSORS.where)
        return TENSORS.storage(args[0] if args else 0)

    storage.__new__ = staticmethod(create)
    storage.new = lambda self: TENSORS.storage(0) if self.device == TENSORS.where else new_like(self)


def _print_from_the_host() -> None:
    """Formatting runs a dozen operators, some of them on float64 or with sizes that depend on data."""
    printing: Any = torch._tensor_str
    format_values = printing._tensor_str

    def format_anywhere(tensor: torch.Tensor, indent: int) -> Any:
        return format_values(tensor.cpu() if tensor.device == TENSORS.where else tensor, indent)

    printing._tensor_str = format_anywhere


class _Module:
    """`torch.ricci`, as `torch.cuda` is for CUDA. Seeds come from the CPU's generator."""

    def is_available(self) -> bool:
        return True

    is_initialized = is_available

    def device_count(self) -> int:
        return 1

    def current_device(self) -> int:
        return 0

    def device(self, device: Any) -> AbstractContextManager[None]:
        if (device if isinstance(device, int) else torch.device(device).index or 0) > 0:
            raise ArgumentError(f"there is no device {device}. Ricci has only {TENSORS.where}.")
        return nullcontext()

    def synchronize(self, device: Any = None) -> None:
        TENSORS.device.synchronize()
        TENSORS.check_faults()

    def _is_in_bad_fork(self) -> bool:
        return False

    def manual_seed_all(self, seed: int) -> None:
        """`torch.manual_seed` calls this, and seeds the CPU's generator itself."""

    def get_rng_state(self, device: Any = None) -> torch.Tensor:
        return torch.get_rng_state()

    def set_rng_state(self, state: torch.Tensor, device: Any = None) -> None:
        torch.set_rng_state(state)

    def get_amp_supported_dtype(self) -> list[torch.dtype]:
        """PyTorch's rules for autocast are for its own devices, so it warns and leaves it off."""
        return []
