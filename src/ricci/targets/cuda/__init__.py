"""The CUDA back end: CUDA C++ compiled by NVRTC, launched through the driver."""

from ricci.errors import TargetError
from ricci.targets.cuda import machine
from ricci.targets.cuda.dialect import Cuda
from ricci.targets.cuda.runtime import CudaDevice
from ricci.targets.device import Target


def target(architecture: str | None) -> Target:
    if architecture is None:
        try:
            return open_device(None, 0).target
        except TargetError:
            architecture = machine.DEFAULT
    return Target(
        f"cuda:{architecture}", machine.capabilities(architecture), Cuda(machine.version(architecture))
    )


def open_device(architecture: str | None, ordinal: int) -> CudaDevice:
    return CudaDevice(architecture, ordinal)
