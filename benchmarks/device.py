"""Checks and times `mlp_train` on `ricci.device(TARGET)`, against eager PyTorch on two CPU threads."""

import argparse
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

import ricci
from benchmarks.workloads import SIZES, Training, mlp_train

_PEER = "CPU, eager"
_TURNS, _CHECKED_STEPS, _WARM_STEPS = 7, 3, 5


class Side(NamedTuple):
    work: Training
    wait: Callable[[], None]


def _built(size: str, device: torch.device, way: str) -> Training:
    """The weights and the batch are drawn on the CPU, so that all sides have the same."""
    torch.manual_seed(0)
    work = mlp_train(size, 1)
    work.model.to(device)
    work.inputs = tuple(x.to(device) for x in work.inputs)
    work.compile(torch.compile(backend="ricci") if way == "torch.compile" else lambda function: function)
    if way == "ricci.train.compile":
        work.compile_whole()
    return work


def _outcome(work: Training) -> list[Tensor]:
    losses = [work.step().cpu() for _ in range(_CHECKED_STEPS)]
    return [x.cpu().double() for x in (torch.stack(losses), *work.velocities())]


def _check(name: str, found: list[Tensor], eager: list[Tensor], exact: list[Tensor]) -> None:
    """As in docs/models.md: one ReLU that rounds to the other side of zero moves a gradient by up to 1%."""
    for number, (own, peer, truth) in enumerate(zip(found, eager, exact, strict=True)):
        allowed = 2 * (peer - truth).norm() + (0.02 if number else 1e-5) * truth.norm()
        if not (own - truth).norm() <= allowed:
            sys.exit(f"{name} is wrong in {f'gradient {number}' if number else 'its losses'}")


def _turn(side: Side, seconds: float) -> list[tuple[float, float]]:
    """For each step: the time until the host has issued it, and until it is done."""
    times, end = [], time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        side.work.step()
        issued = time.perf_counter()
        side.wait()
        times.append((issued - start, time.perf_counter() - start))
    return times


def measure(target: str, size: str, seconds: float) -> dict[str, tuple[float, float]]:
    """By side, the medians of `_turn`'s times."""
    device, host = ricci.device(target), torch.device("cpu")
    wait = torch.get_device_module(device).synchronize
    sides = {_PEER: Side(_built(size, host, "eager"), lambda: None)}
    for way in ("eager", "torch.compile", "ricci.train.compile"):
        sides[f"{target}, {way}"] = Side(_built(size, device, way), wait)
    reference = _built(size, host, "eager")
    reference.to_float64()
    outcomes, exact = {name: _outcome(side.work) for name, side in sides.items()}, _outcome(reference)
    for name, side in sides.items():
        _check(name, outcomes[name], outcomes[_PEER], exact)
        for _ in range(_WARM_STEPS):
            side.work.step()
        side.wait()
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in sides}
    for _ in range(_TURNS):
        for name, side in sides.items():
            times[name] += _turn(side, seconds)
    return {name: tuple(map(statistics.median, zip(*steps))) for name, steps in times.items()}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.device", description=__doc__)
    parser.add_argument("target", nargs="?", default="vulkan")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=["cuda", "cpu"], help="batch 2,048; 256")
    parser.add_argument("--seconds", type=float, default=0.3, help="of each side's turn")
    options = parser.parse_args(arguments)
    torch.set_num_threads(2)
    warnings.filterwarnings("error", ".* runs on the CPU")
    print("| Batch | Side | Step, ms | Until issued, ms | Speed-up |\n|---:|---|---:|---:|---:|")
    for size in options.sizes:
        torch.compiler.reset()  # or the second size would be compiled as a variable one
        times, batch = measure(options.target, size, options.seconds), len(mlp_train(size, 1).inputs[0])
        for name, (issued, done) in times.items():
            ratio = times[_PEER][1] / done
            print(
                f"| {batch:,} | {name} | {done * 1e3:.2f} | {issued * 1e3:.2f} | {ratio:.2f}x |", flush=True
            )


if __name__ == "__main__":
    main()
