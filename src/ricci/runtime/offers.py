"""Kernels that Ricci did not generate, offered as rivals to a whole program.

A record names only the winner. It counts only in a process where that is offered, so no record loads code.
"""

import hashlib
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple, Protocol

from ricci.compilation.executable import Executable, Launch, Provenance, Region
from ricci.ir import ops
from ricci.ir.dtypes import INDEX
from ricci.ir.tensor import Program, Reduce
from ricci.ir.work import work_of
from ricci.runtime.problem import Problem
from ricci.targets.device import Device, Entry, Foreign, Target
from ricci.tuning import store


class Rivals(NamedTuple):
    identity: str  # of the work, whatever the program calls things
    sizes: list[int]
    routines: Mapping[str, Foreign]


class Offer(Protocol):
    @property
    def schedule(self) -> str:
        """What reports and records call it."""

    def rivals(self, problem: Problem, device: Device) -> Rivals | None: ...


_offers: dict[Hashable, Offer] = {}


def add(origin: Hashable, offer: Offer) -> None:
    """It replaces an earlier one of the same origin."""
    _offers[origin] = offer


def are_any() -> bool:
    return bool(_offers)


class Contest(NamedTuple):
    """All the rivals of one kind for one problem."""

    schedule: str
    key: str
    sizes: list[int]
    executables: dict[str, Executable]

    def record(self, target: Target, winner: str | None, seconds: float, own_seconds: float) -> store.Record:
        place = self.key, self.schedule, target.name, target.device, self.sizes, [0] * len(self.sizes)
        return store.Record(*place, {"kernel": winner} if winner else {}, {}, seconds, own_seconds)


def contests(problem: Problem, device: Device) -> Iterator[Contest]:
    found: dict[str, Contest] = {}
    for offer in list(_offers.values()):
        if (rivals := offer.rivals(problem, device)) and rivals.routines:
            key = hashlib.sha256(rivals.identity.encode()).hexdigest()[:32]
            contest = found.setdefault(key, Contest(offer.schedule, key, rivals.sizes, {}))
            for name, routine in rivals.routines.items():
                contest.executables[name] = _executable(problem.program, device.target, offer, name, routine)
    yield from found.values()


def winner(problem: Problem, device: Device) -> Executable | None:
    """At exactly these sizes."""
    for contest in contests(problem, device):
        for record in store.find(contest.key, contest.schedule, device.target.name, device.target.device):
            if record.sizes == contest.sizes:
                return contest.executables.get(str(record.parameters.get("kernel")))
    return None


def _executable(program: Program, target: Target, offer: Offer, name: str, routine: Foreign) -> Executable:
    reductions = [statement for statement in program.statements if isinstance(statement, Reduce)]
    narrowest = min((tensor.dtype for tensor in reductions[0].sources), key=lambda dtype: dtype.bits)
    provenance = Provenance(
        statements=tuple(dict.fromkeys(origin for s in program.statements for origin in s.origins)),
        schedule=offer.schedule,
        parameters=name,
        reductions=tuple(statement.monoid.name for statement in reductions),
        reduced=tuple(axis for statement in reductions for axis in statement.reduced),
        missed=(),
        work=work_of(program.statements, program.outputs),
        matrix_type=narrowest,
        site=0,
    )
    given, workspace = len(program.inputs), ops.const(routine.workspace_bytes, INDEX)
    buffers = given + len(program.outputs) + 1
    entry = Entry(f"// {name}", buffers, (), threads=0, shared_bytes=0, foreign=routine)
    return Executable(
        target=target.name,
        inputs=program.inputs,
        requirements=program.requirements,
        results=program.outputs,
        regions=(Region(ops.ZERO, workspace),),
        arena_bytes=workspace,
        launches=(Launch(entry, ops.ONE, tuple(range(buffers)), (), provenance),),
        faults=(),
        outputs=tuple(range(given, buffers - 1)),
        written=(),
    )
