"""A parsed program and what it takes: all that can be known before the types of its arguments."""

import ast
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from ricci.errors import LimitError, NotationError
from ricci.ir.dtypes import DType
from ricci.ir.expr import Expr
from ricci.ir.tensor import Program, Tensor
from ricci.notation import syntax
from ricci.notation.axes import check_constant_extents
from ricci.notation.characters import remark_on
from ricci.notation.declarations import Declaration, parse_declarations
from ricci.notation.limits import LARGEST_SIZE
from ricci.notation.source import Source, nearest
from ricci.notation.statements import elaborate
from ricci.notation.syntax import Assignment, is_axis_name
from ricci.notation.values import Value

Role = Literal["tensor", "scalar", "size"]
BUILT_IN_NAMES = ("inf", "nan")


@dataclass(frozen=True)
class Parameter:
    name: str
    role: Role
    declaration: Declaration | None
    first_use: ast.Name | None


class Script:
    def __init__(
        self,
        text: str,
        inputs: Sequence[str] | None,
        outputs: Sequence[str] | None,
        constants: Mapping[str, float],
        tf32: bool = False,
        quiet_division: bool = False,
    ) -> None:
        self.tf32 = tf32
        self.quiet_division = quiet_division  # in Antares' programs, `/` between integers is no slip
        self.constants = dict(constants)
        self.declared = parse_declarations(inputs or (), constants)
        self.source: Source
        self.source, self.statements = syntax.parse(text, check_constant_extents)
        self.all_declared = inputs is not None
        dimensions = [d for declared in self.declared.values() for d in declared.shape or () if d.name]
        self.carried_sizes = {d.name for d in dimensions}
        self.hints = {d.name: d.size for d in reversed(dimensions) if d.size}
        self.parameters = {
            name: Parameter(name, "scalar" if declared.shape is None else "tensor", declared, None)
            for name, declared in self.declared.items()
        }
        if both := self.declared.keys() & self.constants:
            raise NotationError(f"`{min(both)}` is both an input and a constant")
        for name in self.parameters:
            if name in self.carried_sizes and self.parameters[name].role == "scalar":
                raise NotationError(f"`{name}` is both a scalar and a size of a tensor. Remove the scalar.")
        self.defined: set[str] = set()
        for statement in self.statements:
            self._read_names(statement)
        self.written = {s.name for s in self.statements if s.name in self.parameters}
        self.outputs = self._outputs(outputs)

    @property
    def examples(self) -> Mapping[str, tuple[DType, tuple[int, ...]]]:
        """Types and shapes for tensors that have no declaration, but follow from those of the others."""
        return {}

    def elaborate(
        self,
        tensors: Mapping[str, Tensor],
        numbers: Mapping[str, Value],
        sizes: Mapping[Expr, int] | None = None,
    ) -> Program:
        return elaborate(self, tensors, numbers, sizes)

    def writes(self, statement: Assignment) -> bool:
        return statement.writes or (statement.operator == "=" and statement.name in self.declared)

    def _read_names(self, statement: Assignment) -> None:
        recurring = set() if self.writes(statement) else {read.value for read in statement.own_reads}
        for read in statement.own_reads if recurring else ():
            if ast.dump(read.slice) == ast.dump(statement.left.slice):
                problem = f"`{self.source.quote(read)}` is the element being made"
                cure = f"Give the result another name, or write into `{statement.name}` with `=.` or `+=.`."
                raise self.source.error(read, problem, cure)
        for use, role in _uses(statement, self.writes(statement)):
            if use not in recurring:
                self._note(use, role)
        for extent in statement.extents:
            if extent.size:
                if not isinstance(extent.value, ast.Constant) or type(extent.value.value) is not int:
                    raise self.source.error(extent.value, "a hint is a whole number", "Write `W in n:30`.")
                if extent.value.value > LARGEST_SIZE:
                    raise self.source.error(
                        extent.value, "the hint is above the limit of 2**40", kind=LimitError
                    )
                self.hints.setdefault(extent.size.id, extent.value.value)
        name = statement.name
        if self.writes(statement):
            return
        if is_axis_name(name):
            raise self._capital_tensor(statement.left.value, name)
        for index in syntax.subscripts(statement.left):
            if isinstance(index, ast.Name) and not is_axis_name(index.id):
                cure = f"Axes start with a capital: `{index.id.capitalize()}`."
                raise self.source.error(index, "a new tensor is indexed by distinct, bare axes", cure)
        taken: dict[str, Container[str]] = {
            "defined already": self.defined,
            "a constant": self.constants,
            "an input": self.declared,
            "read before this": self.parameters,
        }
        if was := next((what for what, names in taken.items() if name in names), None):
            cure = f"Give the result another name, or write into `{name}` with `=.` or `+=.`."
            raise self.source.error(statement.left.value, f"`{name}` is {was}", cure)
        self.defined.add(name)

    def _capital_tensor(self, place: ast.expr, name: str) -> Exception:
        cure = f"Tensors start with a small letter: `{name[0].lower()}{name[1:]}`."
        return self.source.error(place, f"`{name}` would be an axis", cure)

    def _note(self, use: ast.Name, role: Role | None) -> None:
        name = use.id
        known = self.parameters.get(name)
        if role == "tensor" and is_axis_name(name):
            raise self._capital_tensor(use, name)
        if name in self.defined or (known and known.role == "tensor"):
            if role not in ("tensor", None):
                cure = f"Index it: `{name}[N]`, or `{name}[]` if its rank is 0."
                raise self.source.error(use, f"the tensor `{name}` has no subscript", cure)
        elif role == "tensor" and (known or name in self.constants):
            raise self.source.error(use, f"`{name}` is a scalar", f"Write it bare: `{name}`.")
        elif role == "tensor" and self.all_declared:
            cure = nearest(
                name, [*self.declared, *self.defined], "Declare it in `inputs`, or define it earlier."
            )
            raise self.source.error(use, f"nothing defines the tensor `{name}`", cure)
        elif known:
            role = "size" if role == "size" else known.role
            self.parameters[name] = Parameter(name, role, known.declaration, known.first_use or use)
        elif role == "tensor" or not self._is_bound_elsewhere(name, role):
            self.parameters[name] = Parameter(name, role or self._first_roles.get(name, "tensor"), None, use)

    def _is_bound_elsewhere(self, name: str, role: Role | None) -> bool:
        is_axis = is_axis_name(name) and role != "size"
        return is_axis or name in self.constants or name in self.carried_sizes or name in BUILT_IN_NAMES

    @cached_property
    def _first_roles(self) -> dict[str, Role]:
        """For names first met in `name.dtype()`, which suits tensors and scalars alike."""
        uses = [use for statement in self.statements for use in _uses(statement, True)]
        return {use.id: role for use, role in reversed(uses) if role}

    def _outputs(self, names: Sequence[str] | None) -> tuple[str, ...]:
        results = list(dict.fromkeys(statement.name for statement in self.statements))
        for name in names or ():
            if name not in results:
                cure = nearest(str(name), results, f"The statements give {', '.join(results)}.")
                raise NotationError(f"no statement gives the output `{name}`.{remark_on(str(name))} {cure}")
        if names is not None and not 0 < len(set(names)) == len(names):
            raise NotationError(f"`outputs` must name at least one result, and each once: got {list(names)}")
        return tuple(names or [self.statements[-1].name])


def _uses(statement: Assignment, writes: bool) -> Iterator[tuple[ast.Name, Role | None]]:
    """Each name in the order of the text, with the role that its place gives it."""
    body = [statement.left] if writes else syntax.subscripts(statement.left)
    yield from _names_in(
        [*body, statement.right, *([statement.range.call] if statement.range else [])], "scalar"
    )
    yield from _names_in([extent.size or extent.value for extent in statement.extents], "size")


def _names_in(roots: list[ast.expr], bare_role: Role) -> Iterator[tuple[ast.Name, Role | None]]:
    nodes = syntax.in_text_order(*roots)
    roles: dict[ast.expr, Role | None] = {}
    ignored: set[ast.expr] = set()
    for node in nodes:
        match node:
            case ast.Subscript(value=name) | ast.Attribute(value=name, attr="size"):
                roles[name] = "tensor"
            case ast.Attribute(value=name, attr="dtype"):
                roles[name] = None
            case ast.Attribute(value=ast.Name(id="strs") as name) | ast.Attribute(value=name, attr="val"):
                ignored.add(name)
            case ast.Call(func=name):
                ignored.add(name)
    for node in nodes:
        if isinstance(node, ast.Name) and node not in ignored:
            yield node, roles.get(node, bare_role)
