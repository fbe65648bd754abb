"""The back ends. Each is imported when it is first asked for, since it may load a driver."""

import importlib
import threading
from typing import Protocol, cast

from ricci import forks
from ricci.errors import ArgumentError, UnsupportedError
from ricci.targets.device import Accelerator, Device, Target

REFERENCE = "reference"
_FAMILIES = ("cpu", "cuda", "opencl", "vulkan", "directx", "metal", "hip", "sycl")
BACK_ENDS = {name: f"ricci.targets.{name}" for name in _FAMILIES}

_devices: dict[tuple[str, int], Device] = {}
_opening = threading.Lock()


class BackEnd(Protocol):
    def target(self, architecture: str | None) -> Target:
        """Needs no device. Without an architecture it describes this machine's, if there is one."""

    def open_device(self, architecture: str | None, ordinal: int) -> Device: ...


def check_name(name: object) -> None:
    family = name.partition(":")[0] if isinstance(name, str) else None
    known = ", ".join([*BACK_ENDS, REFERENCE])
    if family == "ipu":
        raise UnsupportedError(f"Ricci does not support Graphcore's IPU. The targets are {known}.")
    if family not in BACK_ENDS and name != REFERENCE:
        raise ArgumentError(f"{name!r} is not a target. The targets are {known}.")


def _back_end(name: str) -> tuple[BackEnd, str | None]:
    check_name(name)
    family, _, architecture = name.partition(":")
    return cast(BackEnd, importlib.import_module(BACK_ENDS[family])), architecture or None


def find_target(name: str) -> Target:
    back_end, architecture = _back_end(name)
    return back_end.target(architecture)


def find_device(name: str, ordinal: int = 0) -> Device:
    if (name, ordinal) not in _devices:
        with forks.held_off(), _opening:
            if (name, ordinal) not in _devices:
                back_end, architecture = _back_end(name)
                _devices[name, ordinal] = back_end.open_device(architecture, ordinal)
    return _devices[name, ordinal]


def open_accelerators() -> list[Accelerator]:
    return [device for device in list(_devices.values()) if isinstance(device, Accelerator)]


@forks.in_child
def _disown_accelerators() -> None:
    for device in open_accelerators():
        device.disown()
