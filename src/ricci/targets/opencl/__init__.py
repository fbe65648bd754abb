"""The OpenCL back end: OpenCL C 1.2, built and run through pyopencl."""

from ricci.errors import ArgumentError, TargetError
from ricci.targets.device import Target
from ricci.targets.opencl.runtime import OpenCLDevice, target_for


def target(architecture: str | None) -> Target:
    try:
        return open_device(architecture, 0).target
    except TargetError:
        return target_for()


def open_device(architecture: str | None, ordinal: int) -> OpenCLDevice:
    if architecture:
        raise ArgumentError("the opencl target has no architectures. PYOPENCL_CTX chooses among devices.")
    return OpenCLDevice()
