"""The CUDA back end: CUDA C++ compiled by NVRTC, launched through the driver."""

from ricci.errors import TargetError
from ricci.targets.cuda import machine
from ricci.targets.cuda.dialect import Cuda
from ricci.targets.cuda.runtime import CudaDevice
from ricci.targets.device import Target


def target(architecture: str | None) -> Target:
    try:
        return open_device(architecture, 0).target
    except TargetError:
        chosen = architecture or machine.DEFAULT
        return Target(f"cuda:{chosen}", machine.capabilities(chosen), Cuda(machine.version(chosen)))


def open_device(architecture: str | None, ordinal: int) -> CudaDevice:
    return CudaDevice(architecture, ordinal)
