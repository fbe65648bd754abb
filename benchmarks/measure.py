"""Checks one operator, then times it beside its peers."""

import json
import math
import platform
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

import ricci
from benchmarks.extra import Extra
from benchmarks.operators import Operator

PEERS: dict[str, Callable[[Any], Any]] = {
    "eager": lambda function: function,
    "compile": lambda function: torch.compile(function, dynamic=False),
    "max-autotune": lambda function: torch.compile(
        function, dynamic=False, mode="max-autotune-no-cudagraphs"
    ),
}
_FLUSH_BYTES = 256 << 20  # several times the L2 cache
_SECONDS_A_TURN = {"cpu": 0.06, "cuda": 0.01}


def machine(device: str) -> str:
    if device == "cuda":
        return f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    vectors, threads = torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()
    name = model[1] if model else platform.machine()
    return f"{name} ({vectors}), {threads} threads, PyTorch {torch.__version__}"


def wait(device: str) -> None:
    if device == "cuda":
        torch.cuda.synchronize()


def error_share(operator: Operator, inputs: list[torch.Tensor], result: torch.Tensor) -> float:
    """The result's largest error as a share of what is allowed. Integers must be exact."""
    eager = exact = operator.torch_fn(*inputs)
    if eager.is_floating_point():
        exact = operator.torch_fn(*(x.double() if x.is_floating_point() else x for x in inputs)).double()
    return error_beside(eager, exact, result)


def error_beside(eager: torch.Tensor, exact: torch.Tensor, result: torch.Tensor) -> float:
    if (result.shape, result.dtype) != (eager.shape, eager.dtype):
        return math.inf
    if not result.is_floating_point():
        return 0.0 if torch.equal(result, eager) else math.inf
    ulp = torch.finfo(result.dtype).eps * 2.0 ** math.floor(math.log2(exact.abs().max().item()))
    allowed = 2 * (eager - exact).abs().max().item() + (4 if result.element_size() < 4 else 16) * ulp
    error = (result - exact).abs().max().item()
    return math.inf if math.isnan(error + allowed) else error / allowed


def _sample_on_host(call: Callable[[], Any], count: int) -> list[float]:
    times = []
    for _ in range(count):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def _sample_on_gpu(call: Callable[[], Any], count: int, flushes: int = 2) -> list[float]:
    flush = torch.empty(_FLUSH_BYTES, dtype=torch.uint8, device="cuda")
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
    for start, stop in events:
        for _ in range(
            flushes
        ):  # several keep the host ahead of the device, even for a peer with a slow call
            flush.zero_()
        start.record()
        call()
        stop.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(stop) / 1e3 for start, stop in events]


def median_times(
    calls: dict[str, Callable[[], Any]], device: str, flushes: int = 2, rounds: int = 7
) -> dict[str, float]:
    """The sides take turns, since a machine's speed drifts."""
    sample = partial(_sample_on_gpu, flushes=flushes) if device == "cuda" else _sample_on_host
    turn = _SECONDS_A_TURN[device]
    counts = {side: max(1, min(50, round(turn / min(sample(call, 2))))) for side, call in calls.items()}
    times: dict[str, list[float]] = {side: [] for side in calls}
    for _ in range(rounds):
        for side, call in calls.items():
            times[side] += sample(call, counts[side])
    return {side: statistics.median(samples) for side, samples in times.items()}


def measure(operator: Operator, device: str, peers: list[str], trials: int) -> dict[str, Any]:
    inputs = operator.draw(device)
    makers = {"ricci": lambda: ricci.op(operator.ir, operator.specs())}
    makers |= {peer: partial(PEERS[peer], operator.torch_fn) for peer in peers}
    calls, first = {}, {}
    for side, make in makers.items():
        wait(device)
        start = time.perf_counter()
        calls[side] = partial(make(), *inputs)
        calls[side]()
        wait(device)
        first[side] = time.perf_counter() - start
    error, tuning = error_share(operator, inputs, calls["ricci"]()), None
    if trials:
        torch.cuda.empty_cache()  # trials run in another process, which needs memory too
        start = time.perf_counter()
        calls["tuned"] = partial(makers["ricci"]().tune(*inputs, trials=trials), *inputs)
        tuning = time.perf_counter() - start
        error = max(error, error_share(operator, inputs, calls["tuned"]()))
    times = median_times(calls, device)
    named = {"name": operator.name, "family": operator.family}
    return named | {"error": error, "times": times, "first": first, "tuning": tuning}


def _peak_bytes(call: Callable[[], Any]) -> int:
    """What one call takes from PyTorch's allocator, its result included."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return torch.cuda.max_memory_allocated() - before


def measure_extra(extra: Extra, device: str, trials: int) -> dict[str, Any]:
    inputs = extra.draw(device)
    peers = {f"peer {number}": call for number, call in enumerate(extra.prepare(*inputs))}
    error_of = partial(error_beside, peers["peer 0"](), extra.torch_fn(*inputs))
    op = ricci.op(extra.ir, extra.specs())
    calls, tuning = {"ricci": partial(op, *inputs)}, None
    error = error_of(calls["ricci"]())
    if trials:
        torch.cuda.empty_cache()
        start = time.perf_counter()
        op = ricci.op(extra.ir, extra.specs()).tune(*inputs, trials=trials)
        calls["tuned"], tuning = partial(op, *inputs), time.perf_counter() - start
        error = max(error, error_of(calls["tuned"]()))
    times = median_times(calls | peers, device)
    times["peer"] = min(times.pop(side) for side in peers)
    memory = {"arena": op.explain(*inputs).arena_bytes} if extra.reports_memory else {}
    if memory and device == "cuda":
        memory |= {"ricci": _peak_bytes(partial(op, *inputs)), "peer": _peak_bytes(peers["peer 0"])}
    named = {"name": extra.name, "family": extra.family, "peer": extra.peer}
    return named | {"error": error, "times": times, "tuning": tuning, "memory": memory}


def bandwidths(device: str) -> dict[str, float]:
    """Bytes a second, read and written: by `ricci bench`, and by torch's copy."""
    report = subprocess.check_output([sys.executable, "-m", "ricci", "bench", "--json", "--target", device])
    source = torch.randn(256 << 20 if device == "cuda" else 64 << 20, device=device)
    copy = partial(torch.empty_like(source).copy_, source)
    eager = 2 * source.nbytes / median_times({"eager": copy}, device)["eager"]
    return {"ricci": json.loads(report)["measured"]["bytes_per_second"], "eager": eager}


def start_up(device: str, peers: list[str]) -> None:
    """Pays each side's one-off costs, on an operator that is not measured."""
    # torch.matmul and its like share one compiled frame. Past this limit Dynamo would run them eagerly.
    torch._dynamo.config.recompile_limit = 100
    x = torch.ones(3, 5, device=device)
    ricci.op("y[N] +=! cos(x[N, C])")(x)
    for peer in peers:
        PEERS[peer](lambda x: x.cos().sum(1))(x)


def call_costs(device: str) -> dict[str, float]:
    """Seconds for one call on a tiny tensor."""
    a, b = torch.ones(8, device=device), torch.ones(8, device=device)
    calls = {"ricci": ricci.op("c[N] = a[N] + b[N]"), "eager": torch.add}
    times: dict[str, list[float]] = {side: [] for side in calls}
    for _ in range(30):
        for side, call in calls.items():
            start = time.perf_counter()
            for _ in range(500):
                call(a, b)
            wait(device)
            times[side].append((time.perf_counter() - start) / 500)
    return {side: statistics.median(samples) for side, samples in times.items()}
