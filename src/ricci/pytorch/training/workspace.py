"""Gives all that a plan's kernels make, except its outputs, a place in memory that is kept between steps."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ricci.errors import AllocationError
from ricci.ir import ops
from ricci.memory import arena
from ricci.memory.arena import Lifetime
from ricci.pytorch.backend.execution import ARENA, Homes, Runner
from ricci.pytorch.backend.lowerings.table import aten
from ricci.pytorch.backend.plan import Call, Kernels, Plan, slots_in


class Workspace:
    """A step's plans share it, since only one runs at a time."""

    def __init__(self) -> None:
        self._memory = torch.empty(0, dtype=torch.uint8, device="cpu")
        self._runners: dict[int, Runner] = {}  # by the identity of the plan, which each holds

    def runner(self, plan: Plan) -> Runner:
        """It is good until another plan needs more memory."""
        if id(plan) not in self._runners:
            # PyTorch allocates what its own operators make. Kept memory would only add to that.
            is_closed = all(isinstance(step, Kernels) or step.role == "host" for step in plan.steps)
            runner = Runner(plan, self._homes(plan)) if is_closed else Runner(plan)
            self._runners[id(plan)] = runner
        return self._runners[id(plan)]

    def _homes(self, plan: Plan) -> Homes:
        lives = _lifetimes(plan)
        places, size = arena.plan(list(lives.values()))
        if ops.hint(size) > len(self._memory) or plan.device != self._memory.device:
            self._runners.clear()
            self._memory = self._memory.new_empty(0)
            try:
                self._memory = torch.empty(ops.hint(size), dtype=torch.uint8, device=plan.device)
            except RuntimeError as error:
                raise AllocationError(f"cannot allocate {ops.hint(size):,} bytes for a step") from error
        homes: dict[int, dict[int, Tensor]] = {}
        for ((number, slot), life), place in zip(lives.items(), places):
            start = ops.hint(place.offset)
            homes.setdefault(number, {})[slot] = self._memory[start : start + ops.hint(life.size)]
        return homes


def _lifetimes(plan: Plan) -> dict[tuple[int, int], Lifetime]:
    """By step and slot. What the host looks at stays an ordinary tensor."""
    calls = [[step.args, step.kwargs] for step in plan.steps if isinstance(step, Call)]
    seen = set(slots_in([plan.outputs, calls]))
    steps = {number: step for number, step in enumerate(plan.steps) if isinstance(step, Kernels)}
    last = {slot: number for number, step in steps.items() for slot in step.slots}
    lives = {}
    for number, step in steps.items():
        lives[number, ARENA] = Lifetime(step.executable.arena_bytes, number, number)
        for slot, tensor in zip(step.results, step.executable.results):
            if slot not in seen:
                lives[number, slot] = Lifetime(tensor.count * tensor.dtype.size, number, last[slot])
    return {key: life for key, life in lives.items() if life.size.is_const and life.size is not ops.ZERO}


def with_kept_seed(plan: Plan) -> Plan:
    """The seed is then drawn into one tensor, so no node of a CUDA graph is patched for it."""

    def kept(step: Any) -> Any:
        if not (isinstance(step, Call) and step.role == "host" and step.operator is aten.randint.low):
            return step
        if step.kwargs["device"] != plan.device:  # it is passed as a number
            return step
        seed = torch.empty((), dtype=torch.int64, device=plan.device)
        return replace(step, operator=aten.randint.low_out, kwargs={"out": seed})

    return replace(plan, steps=tuple(map(kept, plan.steps)))
