"""A back end that runs Ricci's CUDA text on the host, one fibre for each thread.

It proves the kernels' logic: indices, barriers, shuffles and alignment. To support another inline PTX
instruction, add a line to `ptx.h`.
"""

from dataclasses import replace

from ricci.targets import cuda
from ricci.targets.device import Device, Target
from tests.support.cuda_stand_in.device import HostMemoryStandIn, StandIn
from tests.support.toolchains import STAND_IN


def target(architecture: str | None) -> Target:
    return replace(cuda.target("sm_90a"), name=STAND_IN)


def open_device(architecture: str | None, ordinal: int) -> Device:
    return (HostMemoryStandIn if architecture == "host" else StandIn)(target(architecture))
