"""`ricci.device`: which torch device stands for a target. See docs/architecture.md for Ricci's own."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress

import torch

from ricci import targets
from ricci.errors import TargetError
from ricci.targets.device import Accelerator

# For each target that PyTorch has a device for: its type, and whether one is present. The best is first.
_TORCH_DEVICES: dict[str, tuple[str, Callable[[], bool]]] = {
    "cuda": ("cuda", lambda: not torch.version.hip and torch.cuda.is_available()),
    "hip": ("cuda", lambda: bool(torch.version.hip) and torch.cuda.is_available()),
    "metal": ("mps", lambda: torch.backends.mps.is_available()),
    "sycl": ("xpu", lambda: torch.xpu.is_available()),
}
_REGISTERED = ("directx", "vulkan", "opencl") if sys.platform == "win32" else ("vulkan", "opencl", "directx")


def choose(target: str | None) -> torch.device:
    name = (os.environ.get("RICCI_TARGET") or _best()) if target is None else target
    targets.check_name(name)
    if ":" in name:
        targets.find_target(name)  # which refuses an unknown architecture
    family = name.partition(":")[0]
    if family in _REGISTERED:
        from ricci.pytorch.device.registration import register

        return register(family)
    if family not in _TORCH_DEVICES:
        return torch.device("cpu")
    kind, is_present = _TORCH_DEVICES[family]
    if not is_present():
        raise TargetError(
            f"the {family} target needs PyTorch's `{kind}` device, and PyTorch {torch.__version__} finds none"
            f" of that kind. Install a build of PyTorch for it, or use one of {', '.join(_REGISTERED)}."
        )
    return torch.device(kind)


def _best() -> str:
    """A driver that computes on the CPU is slower than PyTorch is there."""
    for family, (_, is_present) in _TORCH_DEVICES.items():
        if is_present():
            return family
    from ricci.pytorch.device.memory import TENSORS

    if TENSORS.target:  # a process can have no other
        return TENSORS.target
    for family in _REGISTERED:
        with suppress(TargetError):
            if isinstance(device := targets.find_device(family), Accelerator) and device.is_gpu:
                return family
    return "cpu"
