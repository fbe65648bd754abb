"""Multiplies a configuration's lists out, and notes why each combination is dropped that is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import product
from typing import NamedTuple

from ricci.cutlass.config import Config, Family
from ricci.cutlass.descriptions import name_of
from ricci.cutlass.instances import Instance, shown
from ricci.cutlass.names import instance_named, nearest_name
from ricci.cutlass.rules import objection, waste
from ricci.errors import ArgumentError


class Dropped(NamedTuple):
    family: str
    combination: str  # the values that tell it from the rest of its family
    reason: str


@dataclass
class Expansion:
    instances: dict[str, Instance] = field(default_factory=dict)
    dropped: list[Dropped] = field(default_factory=list)


def expand(config: Config) -> Expansion:
    found = Expansion({name: _exactly(name, instance) for name, instance in config.kernels.items()})
    for family in config.families:
        for combination, instance in _combinations(family):
            if (
                reason := objection(instance)
                or waste(instance)
                or _unwanted(name_of(instance), family, found)
            ):
                found.dropped.append(Dropped(family.label, combination, reason))
            else:
                found.instances[name_of(instance)] = instance
    return found


def _combinations(family: Family) -> Iterator[tuple[str, Instance]]:
    for values in product(*family.choices.values()):
        chosen = dict(zip(family.choices, values))
        varied = (f"{key}={shown(value)}" for key, value in chosen.items() if len(family.choices[key]) > 1)
        yield " ".join(varied), Instance(**chosen).settled()


def _matches(name: str, pattern: str) -> bool:
    """Anywhere in the name, as in CUTLASS's own filters."""
    return fnmatchcase(name, f"*{pattern}*")


def _unwanted(name: str, family: Family, found: Expansion) -> str | None:
    if family.include and not any(_matches(name, pattern) for pattern in family.include):
        return f"no `include` pattern matches {name}"
    if (pattern := next((p for p in family.exclude if _matches(name, p)), None)) is not None:
        return f"the `exclude` pattern `{pattern}` matches {name}"
    return f"it repeats {name}" if name in found.instances else None


def _exactly(name: str, instance: Instance) -> Instance:
    if reason := objection(instance := instance.settled()):
        raise ArgumentError(f"`{name}` cannot be built: {reason}")
    if name_of(instance) != name:
        raise ArgumentError(f"CUTLASS has no kernel `{name}`. The nearest is `{name_of(instance)}`.")
    return instance


def only(names: Sequence[str], found: Expansion) -> Expansion:
    """These alone. A name need not be among those found, since it tells all of its kernel."""
    chosen = {}
    for name in names:
        if not (instance := found.instances.get(name) or instance_named(name)):
            nearest = nearest_name(name, found.instances)
            raise ArgumentError(
                f"`{name}` is no name of a dense GEMM for sm_80 or sm_90a. The nearest is `{nearest}`."
            )
        chosen[name] = _exactly(name, instance)
    return Expansion(chosen)
