"""What a device can do, measured with Ricci's own kernels, and how near a kernel comes to it."""

import json
import statistics
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np

from ricci import cache
from ricci.compilation.executable import Provenance
from ricci.compilation.pipeline import compile_program
from ricci.errors import AllocationError, LimitError
from ricci.host import host_threads
from ricci.ir.dtypes import BFLOAT16, FLOAT8_E4M3, FLOAT16, FLOAT32, INT8, INT32, TFLOAT32, DType
from ricci.ir.interpreter import Bindings, interpret, value_of
from ricci.ir.work import work_of
from ricci.runtime.measuring.workbench import Workbench
from ricci.runtime.problem import Problem
from ricci.runtime.runner import Sizes, shape_of
from ricci.targets.device import Device

_SHOWN_TYPES = (TFLOAT32, BFLOAT16, FLOAT16, FLOAT8_E4M3, INT8)
_CHAINS, _LINKS = 4, 32
_LONG_ENOUGH = 0.025  # seconds; a shorter time may be mostly a wait for the system to schedule a thread


@dataclass(frozen=True)
class Roofline:
    bytes_per_second: float
    float32_per_second: float

    def floor(self, origin: Provenance, sizes: Sizes, device: Device) -> float:
        """The seconds that a kernel must take. Each instruction counts as a multiply-add."""
        work, count, rate = origin.work, origin.work.instructions, self.float32_per_second
        if origin.matrix_type:
            count, rate = work.terms, matrix_rate(device, origin.matrix_type)
        return float(
            max(value_of(work.bytes, sizes) / self.bytes_per_second, 2 * value_of(count, sizes) / rate)
        )


@dataclass(frozen=True)
class Peaks(Roofline):
    matmul_per_second: float
    launch_seconds: float
    matrix_per_second: dict[str, float]  # by the operands' type


def _copy(scale: int) -> Problem:
    return Problem.declared("y[N] = x[N]", [f"x=float32[{scale << 20}]"])


def _multiply_adds(scale: int) -> Problem:
    """Independent chains, so that no unit waits for a result."""
    chains = [f"(x[N] + {start}" + " + x[N] * w[K]" * _LINKS + ")" for start in range(_CHAINS)]
    # Each starts from a value that depends on K, so that none can be hoisted out of the loop.
    text = "y[N] +=! " + " + ".join(chain.replace("(x[N] +", "(x[N] * w[K] +") for chain in chains)
    return Problem.declared(text, [f"x=float32[{scale << 8}]", "w=float32[256]"])


def _product(scale: int) -> Problem:
    return Problem.declared("c[M, N] +=! a[M, K] * b[K, N]", [f"{n}=float32[{scale}, {scale}]" for n in "ab"])


def _matrix_product(dtype: DType, scale: int) -> Problem:
    operand = FLOAT32 if dtype is TFLOAT32 else dtype
    result = INT32 if dtype.is_integer else BFLOAT16 if dtype.size == 1 else operand
    inputs = [f"{name}={operand}[{scale}, {scale}]" for name in "ab"]
    return Problem.declared(f"c[M, N]: {result} +=! a[M, K] * b[N, K]", inputs, tf32=True)


def _seconds(device: Device | None, problem: Problem) -> float:
    if device is not None:
        with Workbench(device, problem) as bench:
            return sum(
                bench.seconds(
                    bench.load(compile_program(problem.program, device.target)), budget=0.25, pick=min
                )
            )
    arrays: Bindings = {t: np.ones(shape_of(t, {}), t.dtype.numpy) for t in problem.program.inputs}
    return _median_wall(lambda: interpret(problem.program, arrays), 3)


def _median_wall(call: Callable[[], object], count: int) -> float:
    times = []
    for _ in range(count):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _rate(
    device: Device | None, make: Callable[[int], Problem], scales: list[int], counts_bytes: bool
) -> float:
    """Goes through the scales until one takes long enough, or does not fit the device."""
    rate = 0.0
    for scale in scales:
        problem = make(scale)
        try:
            seconds = _seconds(device, problem)
        except (AllocationError, LimitError):
            if not rate:
                raise
            break
        work = work_of(problem.program.statements, problem.program.outputs)
        found = value_of(work.bytes if counts_bytes else 2 * work.instructions, {}) / seconds
        rate = found if counts_bytes else max(rate, found)  # a small copy would measure a cache
        if device is None or seconds > _LONG_ENOUGH:
            break
    return rate


def _launch_seconds(device: Device | None) -> float:
    """Of one small kernel among many, from Python, until the device has finished."""
    problem = Problem.declared("y[N] = x[N] + 1", ["x=float32[8]"])
    if device is None:
        return _seconds(None, problem)
    with Workbench(device, problem) as bench:
        launch = bench.repeater(bench.load(compile_program(problem.program, device.target)))

        def burst() -> None:
            for _ in range(200):
                launch()
            device.synchronize()

        return _median_wall(burst, 7) / 200


def _rates(device: Device | None) -> tuple[Roofline, float]:
    """With the rate of a product. That is float32 arithmetic too, and on some cores the faster kind."""
    memory = _rate(device, _copy, [16, 64, 256][: 3 if device and device.flush_bytes else 2], True)
    chains = _rate(device, _multiply_adds, [1, 32, 1024, 8192], False)
    matmul = _rate(device, _product, [128, 1024, 2048, 4096], False)
    return Roofline(memory, max(chains, matmul)), matmul


def _key(device: Device) -> list[str]:
    return ["roofline", device.target.name, device.target.device, str(host_threads())]


def _measure_matrix_rate(device: Device, dtype: DType) -> bytes:
    return json.dumps(_rate(device, partial(_matrix_product, dtype), [256, 4096, 8192], False)).encode()


def matrix_rate(device: Device, dtype: DType) -> float:
    """Measured once, and kept in the cache."""
    return float(cache.cached([*_key(device), dtype.name], partial(_measure_matrix_rate, device, dtype)))


def measure(device: Device | None) -> Peaks:
    """None is the interpreter. The result becomes the device's roofline."""
    found, matmul = _rates(device)
    matrix = {}
    if device:
        cache.put(_key(device), json.dumps(asdict(found)).encode())
        units = device.target.capabilities.matrix
        for dtype in (dtype for dtype in _SHOWN_TYPES if units and dtype in units.types):
            cache.put([*_key(device), dtype.name], rate := _measure_matrix_rate(device, dtype))
            matrix[dtype.name] = float(rate)
    return Peaks(found.bytes_per_second, found.float32_per_second, matmul, _launch_seconds(device), matrix)


def roofline(device: Device) -> Roofline:
    """Measured once, and kept in the cache."""
    kept = cache.cached(_key(device), lambda: json.dumps(asdict(_rates(device)[0])).encode())
    return Roofline(**json.loads(kept))
