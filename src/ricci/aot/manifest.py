"""What a package says about itself. It is enough to choose a variant without running any of its code."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ricci.aot import schema
from ricci.aot.nesting import Nesting

WEIGHTS = "weights.safetensors"


def family_of(target: str) -> str:
    return target.partition(":")[0]


class Declared(NamedTuple):
    name: str
    role: str  # as in `Routine`
    type: str
    shape: list[int | str]  # a variable size is a formula
    aliases: Sequence[str] = ()  # the other names of a tied weight

    def __str__(self) -> str:
        shape = "" if self.role in ("scalar", "size") else f"[{', '.join(map(str, self.shape))}]"
        return f"{self.name}={self.type}{shape}"


class Variant(NamedTuple):
    """The kernels for one target."""

    target: str
    features: list[str]  # that the device must have; for SYCL, also its runtime's file
    shared_bytes: int  # that a GPU must give one block
    cases: list[dict[str, Any]]  # for reports: each with its sizes, kernels and arena
    threads: int = 0  # the most in one block
    buffers: int = 0  # the most that one kernel binds

    @property
    def family(self) -> str:
        return family_of(self.target)


class Library(NamedTuple):
    system: str
    machine: str
    path: str
    targets: list[str]
    trainer: str | None


class Manifest(NamedTuple):
    producer: str
    name: str
    kind: str
    header: str
    weights: str | None
    parameters: list[Declared]
    takes: dict[str, Nesting]
    returns: Nesting
    has_memory: bool  # whether a call changes what an instance holds
    libraries: list[Library]
    variants: list[Variant]

    @staticmethod
    def parse(fields: Mapping[str, Any]) -> "Manifest":
        schema.check(fields)
        known: dict[str, Any] = {name: fields[name] for name in Manifest._fields}
        known |= {name: [kind(**x) for x in known[name]] for name, kind in _LISTS.items()}
        return Manifest(**known)

    def as_dict(self) -> dict[str, Any]:
        return self._asdict() | {name: [x._asdict() for x in getattr(self, name)] for name in _LISTS}

    @property
    def arguments(self) -> list[Declared]:
        """Of a call in C, in order."""
        return [parameter for parameter in self.parameters if parameter.role not in ("weight", "state")]

    @property
    def held(self) -> list[Declared]:
        return [parameter for parameter in self.parameters if parameter.role in ("weight", "state")]

    @property
    def signature(self) -> str:
        inputs = ", ".join(str(argument) for argument in self.arguments if argument.role != "output")
        outputs = ", ".join(str(argument) for argument in self.arguments if argument.role == "output")
        return f"{self.name}({inputs})" + f" -> {outputs}" * bool(outputs)


_LISTS: dict[str, Any] = {"parameters": Declared, "libraries": Library, "variants": Variant}
