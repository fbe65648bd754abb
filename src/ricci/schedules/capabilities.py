"""What schedules may know about a device."""

from dataclasses import dataclass

from ricci.ir.dtypes import DType
from ricci.transforms import Machine


@dataclass(frozen=True)
class MatrixUnits:
    """Tensor cores, and what feeds them."""

    types: tuple[DType, ...]  # of operands
    shared_bytes: int  # for a block that asks for all of it
    group: int = 32  # threads that multiply together; more than a subgroup do so asynchronously
    box_copies: bool = False  # an engine that moves whole tiles, also to the other blocks of a cluster
    moves_registers: bool = False  # whether threads can give registers to others of their block


@dataclass(frozen=True)
class Capabilities:
    cores: int  # CPU cores, or multiprocessors
    registers: int  # for one thread: vector registers, or 32-bit ones where there are no vectors
    vector_bytes: int = 0  # of a SIMD register; 0 where the parallelism is in threads instead
    block_threads: int = 1  # the most in a block
    core_threads: int = 1  # resident on one core
    subgroup: int = 1  # threads that can swap values without shared memory
    shared_bytes: int = 0  # for one block; unlimited if 0
    buffers: int = 0  # that one kernel can take; unlimited if 0
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    matrix: MatrixUnits | None = None
    delays_loads: bool = False  # whether its compiler moves a load down to its use, to save registers
    overlaps_kernels: bool = False  # whether a kernel can be started while the one before it still runs
    max_passes_nan: bool = False  # whether one instruction gives the larger float, or else the NaN
    cuts_loops: bool = False  # whether its driver silently ends loops that run for long
    has_float64: bool | None = True  # None where the device is not known yet

    @property
    def resident_row(self) -> int:
        """The most elements that one block can visit twice, from registers or a cache."""
        # For a SIMD core even the shared cache is quicker than computing a row's exponentials again.
        return 1 << 18 if self.vector_bytes else self.block_threads * 32

    @property
    def state_bytes(self) -> int:
        """The most that a block keeps from one step to the next."""
        return (self.shared_bytes or self.l2_bytes) // 2

    @property
    def for_passes(self) -> Machine:
        types = self.matrix.types if self.matrix else ()
        if self.vector_bytes:
            return Machine(self.resident_row, types, self.cores * self.vector_bytes // 2, cores=self.cores)
        threads = self.cores * self.core_threads
        return Machine(self.resident_row, types, threads // 2, blocks=threads // 256)

    @property
    def summed_row(self) -> int:
        """The most columns whose sums a block can keep while it works on a row."""
        return 0 if self.vector_bytes else self.block_threads * 8
