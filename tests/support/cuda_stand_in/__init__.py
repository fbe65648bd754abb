"""A back end that runs Ricci's CUDA text on the host, one fibre for each thread.

It proves the kernels' logic: indices, barriers, shuffles, alignment, the layouts of matrix fragments,
swizzles, asynchronous pipelines and graphs. It does not check memory fences. To support another inline PTX
instruction, add a line to `ptx.h`; one that involves other threads belongs in `units.h`.

`cuda_stand_in:sm_80` and the like have few cores, so that a persistent block takes several tiles even in
a small test.
"""

from dataclasses import replace

from ricci.targets.cuda import machine
from ricci.targets.cuda.dialect import Cuda
from ricci.targets.device import Device, Target
from tests.support.cuda_stand_in.device import HostMemoryStandIn, StandIn
from tests.support.toolchains import STAND_IN

_FEW_CORES = 4


def target(architecture: str | None) -> Target:
    if architecture is None or architecture == "host":
        return Target(STAND_IN, machine.capabilities(machine.DEFAULT), Cuda(machine.version(machine.DEFAULT)))
    capabilities = replace(machine.capabilities(architecture), cores=_FEW_CORES)
    return Target(f"{STAND_IN}:{architecture}", capabilities, Cuda(machine.version(architecture)))


def open_device(architecture: str | None, ordinal: int) -> Device:
    return (HostMemoryStandIn if architecture == "host" else StandIn)(target(architecture))
