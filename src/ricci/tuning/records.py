"""What tuning found, and how a later compilation uses it.

Any choice of parameters is right for its kernel. So a record that is stale, or that meets a kernel which
merely resembles its own, can cost speed but never a result.
"""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import MISSING, asdict, fields, replace
from typing import Any

from ricci.ir import index, ops
from ricci.ir.expr import walk
from ricci.ir.interpreter import value_of
from ricci.ir.prims import Prim
from ricci.ir.tensor import length
from ricci.schedules.schedule import Parameters, Schedule
from ricci.targets.device import Target
from ricci.tuning import store
from ricci.tuning.store import Record

_NEARBY = 2.0  # the largest ratio between a size and the one that was tuned
_MODEL_SLACK = 1.1  # at other sizes, the model must not find the borrowed parameters worse than this


def kernel_key(schedule: Schedule[Any]) -> str:
    """The same at every size: what the kernel computes with, and the way that it walks each array."""
    nest = schedule.nest
    walks = sorted(
        (
            a.buffer.dtype.name,
            a.is_store,
            a.buffer.aligned,
            [min(2, math.ceil(a.stride(axis))) for axis in nest.axes],
        )
        for a in nest.accesses
    )
    varying = [e for e in walk(nest.exprs) if any(symbol.op is Prim.AXIS for symbol in e.free)]
    operations = sorted({f"{e.op} {e.dtype}" for e in varying if e.dtype.kind not in ("index", "bool")})
    described = [len(nest.rows), [fold.monoid.name for fold in nest.folds], walks, operations]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:32]


def _sizes(schedule: Schedule[Any]) -> tuple[list[int], list[int]]:
    """Each axis' extent; and 0 if that is fixed, else the factor that it is known to have."""
    extents = list(map(ops.extent, schedule.nest.axes))
    return list(map(length, schedule.nest.axes)), [
        0 if e.is_const else index.known_factor(e) for e in extents
    ]


def record_of(
    schedule: Schedule[Any], target: Target, parameters: Parameters, seconds: float, default_seconds: float
) -> Record:
    place = kernel_key(schedule), schedule.name, target.name, target.device, *_sizes(schedule)
    return Record(*place, asdict(parameters), asdict(schedule.default()), seconds, default_seconds)


def for_sizes(record: Record, schedule: Schedule[Any], sizes: Mapping[Any, int]) -> list[Record]:
    """A kernel of variable sizes is known by those it was planned for; the measured ones get a copy."""
    measured = [int(value_of(ops.extent(axis), sizes)) for axis in schedule.nest.axes]
    return [record] if measured == record.sizes else [record, replace(record, sizes=measured)]


def recorded(schedule: Schedule[Any], target: Target) -> Parameters | None:
    """The parameters of the nearest record that this schedule can still use."""
    if not store.may_have_records():
        return None
    sizes, factors = _sizes(schedule)

    def distance(record: Record) -> float:
        if len(record.sizes) != len(sizes):
            return math.inf
        ratios = [max(a, b, 1) / max(1, min(a, b)) for a, b in zip(sizes, record.sizes)]
        return (
            math.prod(ratios) + 0.01 * (record.factors != factors)
            if max(ratios, default=1) <= _NEARBY
            else math.inf
        )

    device = None if target.is_for_any_device else target.device
    known = store.find(kernel_key(schedule), schedule.name, target.name, device)
    for record in sorted(known, key=lambda record: (distance(record), record.device != target.device)):
        if distance(record) < math.inf and (found := _applied(record, schedule, distance(record) == 1)):
            return found
    return None


def _applied(record: Record, schedule: Schedule[Any], exact: bool) -> Parameters | None:
    default: Parameters = schedule.default()
    choices, wanted = schedule.every_choice(), record.parameters
    if not wanted.keys() <= choices.keys():
        return None
    if exact:  # a parameter that is newer than the record has a value that gives the older kernel
        wanted = {f.name: f.default for f in fields(default) if f.default is not MISSING} | dict(wanted)
    else:  # the default follows the sizes, so only what tuning changed carries over
        wanted = {
            name: value for name, value in wanted.items() if _plain(value) != _plain(record.default.get(name))
        }
    offered = _offered(wanted, choices)
    if exact and len(offered) < len(wanted):
        return None
    parameters = replace(default, **offered)
    limit = math.inf if exact else _MODEL_SLACK * schedule.estimate(default)
    return parameters if parameters == default or schedule.estimate(parameters) < limit else None


def _plain(value: Any) -> str:
    return json.dumps(value)


def _offered(wanted: Mapping[str, Any], choices: Mapping[str, list[Any]]) -> dict[str, Any]:
    """The schedule's own values, so that nothing from a file reaches a kernel."""
    return {name: c for name, value in wanted.items() for c in choices[name] if _plain(c) == _plain(value)}
