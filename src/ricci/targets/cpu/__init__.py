"""The CPU back end: C with explicit vectors, compiled by the system's compiler, threaded by OpenMP."""

from functools import partial

from ricci.errors import TargetError
from ricci.targets.cpu import machine
from ricci.targets.cpu.dialect import C
from ricci.targets.cpu.runtime import CpuDevice, compile_kernel
from ricci.targets.device import Target


def target(architecture: str | None) -> Target:
    chosen = machine.architecture_named(architecture)
    return Target(
        f"cpu:{chosen.name}",
        machine.capabilities(chosen),
        C(chosen),
        machine.model(),
        partial(compile_kernel, architecture=chosen),
    )


def open_device(architecture: str | None, ordinal: int) -> CpuDevice:
    chosen = machine.architecture_named(architecture)
    if chosen not in machine.supported():
        runs = ", ".join(f"cpu:{a.name}" for a in machine.supported())
        raise TargetError(
            f"this processor cannot run cpu:{chosen.name}; it runs {runs}. `source` works for any."
        )
    return CpuDevice(target(architecture))
