"""Checks and times a set's instances at some shapes, and makes its table of the winners."""

import statistics
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

import torch

from ricci.cutlass import kernels
from ricci.cutlass.building import Builder
from ricci.cutlass.folder import SWIZZLES, Measurements, Row
from ricci.cutlass.instances import HOPPER, Shape, shown
from ricci.cutlass.registry import Choice, Registry
from ricci.cutlass.workloads import Kind, Workload, kinds_of
from ricci.errors import AllocationError, TargetError

K = TypeVar("K", bound=Hashable)

_FLUSH_BYTES = 256 << 20  # several times the L2 cache
_FIRST_TURNS, _FINAL_TURNS = 5, 15
_LEADERS = 3


def gpu() -> tuple[torch.device, str]:
    if not torch.cuda.is_available():
        raise TargetError("profiling needs an NVIDIA GPU, and a build of PyTorch for CUDA")
    return torch.device("cuda", torch.cuda.current_device()), torch.cuda.get_device_name()


def median_seconds(calls: Mapping[K, Callable[[], object]], turns: int) -> dict[K, float]:
    """They take turns, since a GPU's clock drifts. Two flushes keep the host ahead of the device."""
    flush = torch.empty(_FLUSH_BYTES, dtype=torch.uint8, device="cuda")
    new_event: Callable[[], torch.cuda.Event] = partial(torch.cuda.Event, enable_timing=True)
    spans = {key: [(new_event(), new_event()) for _ in range(turns)] for key in calls}
    for turn in range(turns):
        for key, call in calls.items():
            start, stop = spans[key][turn]
            flush.zero_()
            flush.zero_()
            start.record()
            call()
            stop.record()
    torch.cuda.synchronize()
    return {key: statistics.median(a.elapsed_time(b) for a, b in spans[key]) / 1e3 for key in calls}


@dataclass
class Profile:
    device: str
    rows: list[Row] = field(default_factory=list)
    singles: dict[str, str] = field(
        default_factory=dict
    )  # by kind: the one instance that is best over all shapes
    wrong: dict[str, str] = field(default_factory=dict)
    untaken: list[str] = field(default_factory=list)  # problems that no instance can take
    checked: set[str] = field(default_factory=set)


class Profiler:
    def __init__(self, folder: Path, shapes: Sequence[Shape]) -> None:
        self.folder, self.shapes = folder, shapes
        self.registry, self.measured, self.builder = (
            Registry(folder),
            Measurements.read(folder),
            Builder(folder),
        )
        self.device, model = gpu()
        self.kinds, self.found = kinds_of(self.registry.instances.values()), Profile(model)

    def profile(self, on_each: Callable[[], object] = bool) -> Profile:
        """What is done by the time of an error or of Ctrl-C is kept."""
        found, measured = self.found, self.measured
        try:
            for kind in self.kinds:
                self._profile(kind, on_each)
        except torch.OutOfMemoryError:
            raise AllocationError(
                "the GPU's memory is too small for a shape and its float64 reference"
            ) from None
        finally:
            if found.rows or found.wrong:
                measured.device, measured.wrong = found.device, measured.wrong | found.wrong
                measured.add(found.rows)
                measured.save(self.folder)
                self.builder.link()
        return found

    def _profile(self, kind: Kind, on_each: Callable[[], object]) -> None:
        """What is wrong at one shape must win at none, so all are checked before any is chosen."""
        times = {}
        for shape in self.shapes:
            times[shape] = self._first_times(Workload(kind, shape, self.device), shape)
            on_each()
        times = {s: {n: t for n, t in each.items() if n not in self.found.wrong} for s, each in times.items()}
        self.found.untaken += [f"{shown(shape)} of {kind}" for shape, each in times.items() if not each]
        times = {shape: each for shape, each in times.items() if each}
        everywhere = [
            name for name in self.registry.names if times and all(name in each for each in times.values())
        ]
        single = min(
            everywhere, key=lambda n: statistics.geometric_mean(t[n] for t in times.values()), default=None
        )
        self.found.singles |= {str(kind): single} if single else {}
        for shape in self.shapes:
            if shape in times:
                self.found.rows.append(
                    self._row(Workload(kind, shape, self.device), shape, times[shape], single)
                )
            on_each()

    def _call(self, work: Workload, name: str, swizzle: int = 1) -> Callable[[], None] | None:
        with kernels.entered(self.device) as stream:
            if not isinstance(choice := self.registry.check(work.problem, name, swizzle), Choice):
                return None
            return partial(kernels.launcher(self.registry, work.problem, choice, self.device), stream)

    def _is_right(self, work: Workload, shape: Shape, name: str, call: Callable[[], None]) -> bool:
        place = f"at {shown(shape)} of {work.kind}"
        try:
            if (error := work.error(call)) > 1:
                self.found.wrong[name] = f"its error is {error:.3g} times what is allowed, {place}"
        except TargetError as refusal:
            self.found.wrong[name] = f"{refusal}, {place}"
        except torch.AcceleratorError as crash:  # the device is lost to this process
            self.found.wrong[name] = f"{str(crash).splitlines()[0]}, {place}"
            raise TargetError(f"`{name}` crashed {place}. Profile again: it will be left out.") from None
        self.found.checked.add(name)
        return name not in self.found.wrong

    def _first_times(self, work: Workload, shape: Shape) -> dict[str, float]:
        names = [n for n in self.registry.names if n not in self.found.wrong and n not in self.measured.wrong]
        calls = {
            n: call for n in names if (call := self._call(work, n)) and self._is_right(work, shape, n, call)
        }
        return median_seconds(calls, _FIRST_TURNS)

    def _row(self, work: Workload, shape: Shape, times: dict[str, float], single: str | None) -> Row:
        leaders = sorted(times, key=times.__getitem__)[:_LEADERS]
        swizzles = {
            n: SWIZZLES if self.registry.instances[n].architecture == HOPPER else (1,) for n in leaders
        }
        calls = {(n, s): call for n in leaders for s in swizzles[n] if (call := self._call(work, n, s))}
        raced = median_seconds(calls, _FINAL_TURNS)
        ranked = sorted(raced, key=raced.__getitem__)
        best = next(key for key in ranked if key[1] == 1 or work.error(calls[key]) <= 1)
        # The best of many noisy times is too good, so what is reported is timed afresh.
        peers = {
            "single": single and self._call(work, single),
            "cublas": work.cublas(),
            "ricci": work.ricci(),
        }
        final = median_seconds({"best": calls[best], **{k: c for k, c in peers.items() if c}}, _FINAL_TURNS)
        return Row(
            device=self.found.device,
            kind=str(work.kind),
            shape=list(shape),
            has_c=work.operands.c is not None,
            has_bias=work.kind.bias,
            is_fast=work.kind.is_fast,
            best=best[0],
            swizzle=best[1],
            seconds=final["best"],
            instances=times,
            **{peer: final.get(peer) for peer in peers},
        )
