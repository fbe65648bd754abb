"""One way to run one model, and what is measured of it. Each has a process to itself."""

import gc
import itertools
import math
import time
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import ricci
from benchmarks import measure
from benchmarks.extra import dequantised
from benchmarks.workloads import Compile, Training, Workload, workload
from examples.llama import Int4Linear, quantise

_INT4_GROUP = 128
_STEPS_TO_SETTLE = 4  # by then every side has recorded its CUDA graphs, and replays them
_SECONDS_A_TURN = 0.15
# A ReLU whose input rounds to the other side of zero moves a gradient by up to 1% of its norm.
_GRADIENT_SLACK = 0.02


def _options(side: str) -> dict[str, Any]:
    return {"vendor": False} if side == "no-vendor" else {}


def _compiler(side: str, device: str) -> Compile:
    if side in ("eager", "graphed"):
        return lambda function: function
    if side == "compile":
        return partial(torch.compile, dynamic=False, mode="reduce-overhead" if device == "cuda" else None)
    return partial(torch.compile, dynamic=False, backend="ricci", options=_options(side))


def gradient_error(eager: Tensor, exact: Tensor, result: Tensor | None) -> float:
    """The error's norm as a share of what is allowed."""
    if result is None or (result.shape, result.dtype) != (eager.shape, eager.dtype):
        return math.inf
    allowed = 2 * (eager - exact).norm() + _GRADIENT_SLACK * exact.norm() + torch.finfo(exact.dtype).tiny
    return ((result - exact).norm() / allowed).nan_to_num(math.inf).item()


def _live_host_bytes() -> int:
    plain = [x for x in gc.get_objects() if type(x) in (Tensor, nn.Parameter) and x.is_cpu]
    storages = [x.untyped_storage() for x in plain if not torch._is_functional_tensor(x)]
    return sum({storage._cdata: storage.nbytes() for storage in storages}.values())


class Side:
    def __init__(self, side: str, model: str, size: str, device: str, depth: int = 1) -> None:
        self.side, self.device = side, device
        self.compile, self.build = _compiler(side, device), partial(workload, model, size, device)
        self._start_up()
        self.workload = self.build(depth=depth)
        if side == "int4":
            quantise(self.workload.model, _INT4_GROUP)
        self.bytes_at_rest = self._held_bytes()

    def _start_up(self) -> None:
        """Pays the process's one-off costs: those of the vendor's libraries, and the compiler's own."""
        self.build().step()
        x = torch.ones(3, 5, device=self.device)
        function = self.compile(lambda x: (x.cos() @ x.sin().T).sum())
        function(x)
        function(x.requires_grad_()).backward()
        if (self.side, self.device) == ("compile", "cuda"):
            from torch._inductor.async_compile import AsyncCompile

            AsyncCompile.wait_pool_ready()  # until then, Inductor compiles on one core

    def _timed_step(self) -> float:
        start = time.perf_counter()
        self.workload.step()
        measure.wait(self.device)
        return time.perf_counter() - start

    def first_call(self) -> float:
        self.workload.compile(self.compile)
        measure.wait(self.device)
        start = time.perf_counter()
        if self.side == "step":
            self.workload.compile_whole()
        if self.side == "graphed":
            self.workload.capture_whole()
        return time.perf_counter() - start + self._timed_step()

    def settle(self) -> int:
        """Returns how often Inductor gave up CUDA graphs, without which it is no fair peer."""
        for _ in range(_STEPS_TO_SETTLE):
            self._timed_step()
        return torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]

    def turn(self) -> list[float]:
        self._timed_step()  # the other sides have emptied the processor's caches
        times: list[float] = []
        while len(times) < 2 or sum(times) < _SECONDS_A_TURN:
            times.append(self._timed_step())
        return times

    def _held_bytes(self) -> int:
        gc.collect()
        if self.device == "cpu":
            return _live_host_bytes()
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        return torch.cuda.memory_reserved()

    def peak_bytes(self) -> int:
        """Beyond the weights and the inputs. What is kept between steps counts: arenas and graph pools."""
        self.workload.model.zero_grad()
        held = self._held_bytes()
        if self.device == "cuda":
            torch.cuda.reset_peak_memory_stats()
            self._timed_step()
            return torch.cuda.max_memory_reserved() - self.bytes_at_rest
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            self.workload.step()
        events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
        changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
        return max(itertools.accumulate(changes, initial=held)) - self.bytes_at_rest

    def _reference(self, is_exact: bool) -> Workload:
        reference = self.build()
        if is_exact:
            reference.to_float64()
        for name, layer in self.workload.model.named_modules():
            if isinstance(layer, Int4Linear):
                linear = reference.model.get_submodule(name)
                linear.weight = nn.Parameter(dequantised(layer.packed, layer.scales).T.to(linear.weight))
        return reference

    def _error(self) -> float:
        sides = eager, _, own = self._reference(False), self._reference(True), self.workload
        own.restart(eager)
        before = [p.detach().clone() for p in own.model.parameters()] if isinstance(own, Training) else []
        errors = list(map(measure.error_beside, *([side.step(), *side.state()] for side in sides)))
        if isinstance(own, Training):
            errors += map(gradient_error, *(side.velocities() for side in sides))
            moves = ([p.detach() - old for p, old in zip(side.model.parameters(), before)] for side in sides)
            errors += map(gradient_error, *moves)
        return max(errors)

    def error(self) -> float:
        """Of one step's result, state, gradients and updates: the largest, as a share of what is allowed."""
        error = self._error()
        self._held_bytes()  # leaves the references' memory to the other sides
        return error

    def _report(self) -> Any:
        self.workload.restart(self.build())  # so that a cache has room for the call
        with torch.set_grad_enabled(isinstance(self.workload, Training)):
            return ricci.explain(self.workload.function, *self.workload.inputs, options=_options(self.side))

    def counts(self) -> dict[str, int]:
        report = self.workload.whole.explain() if self.side == "step" else self._report()
        return {kind: len(getattr(report, kind)) for kind in ("kernels", "vendor_calls", "fallbacks")}
