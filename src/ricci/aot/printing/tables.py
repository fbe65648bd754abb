"""Prints routines as the C tables that the runtime walks. `c/package.h` declares their types."""

from collections.abc import Mapping, Sequence

from ricci import errors
from ricci.aot import architectures
from ricci.aot.families import FAMILIES
from ricci.aot.guards import Guards
from ricci.aot.listing import Argument, Listed, Listing
from ricci.aot.manifest import family_of
from ricci.aot.printing.arithmetic import Arithmetic
from ricci.aot.printing.c_text import array, commented, string
from ricci.aot.printing.header import prefix
from ricci.aot.printing.kernel_files import KernelFile, host_numbers_file
from ricci.aot.routine import Parameter, Routine
from ricci.errors import InternalError, LimitError
from ricci.ir import ops
from ricci.ir.kernel import View
from ricci.ir.tensor import Fault, Requirement
from ricci.notation.limits import HIGHEST_RANK
from ricci.targets.cuda import tensor_maps
from ricci.targets.device import Entry

_STATUSES: dict[type[errors.Error], str] = {
    errors.RangeError: "RICCI_ERROR_RANGE",
    errors.DivisionError: "RICCI_ERROR_DIVISION",
    errors.LimitError: "RICCI_ERROR_LIMIT",
    errors.ArgumentTypeError: "RICCI_ERROR_TYPE",
}


class Tables:
    """For one library. `routines` has those of each target, and the best target first."""

    def __init__(self, name: str, routines: Mapping[str, Sequence[Routine]]) -> None:
        self.kernels: dict[KernelFile, str] = {}  # with their symbols
        self.initial_values: dict[str, bytes] = {}  # by the name of the file that the text embeds
        self._name, self._parts = name, ['/* Printed by Ricci. */\n#include "package.h"']
        general = _common_signature(routines)
        targets = [self._target(number, *pair) for number, pair in enumerate(routines.items())]
        held = [self._held(parameter) for parameter in general.held]
        description = _structure(
            "  ",
            interface_version="RICCI_INTERFACE_VERSION",
            argument_count=len(general.arguments),
            held_count=len(held),
            target_count=len(targets),
            name=string(name),
            parameters=array(
                "const ricci_parameter", map(_parameter, general.arguments + general.held), "    "
            ),
            targets=array("const char* const", map(string, routines)),
        )
        package = _structure(
            "",
            description=description,
            held=array("const Held", held, "  "),
            targets=array("const Target", targets, "  "),
        )
        self._parts.append(f"const Package NAMED(package) = {package};")
        self.text = "\n\n".join(self._parts) + "\n"

    def _held(self, parameter: Parameter) -> str:
        initial = "NULL"
        if parameter.initial:
            if len(parameter.initial) != parameter.size_in_bytes.attr:
                raise InternalError(f"the initial value of `{parameter.name}` does not have its size")
            initial = f"initial_{len(self.initial_values)}"
            self.initial_values[f"{initial}.bin"] = parameter.initial
            self._parts.append(f'EMBED({initial}, ".rodata", "{initial}.bin");')
        names = array("const char* const", [*map(string, (parameter.name, *parameter.aliases)), "NULL"])
        return _braced(
            parameter.size_in_bytes, array("const int64_t", parameter.strides or ()), names, initial
        )

    def _target(self, number: int, target: str, routines: Sequence[Routine]) -> str:
        kernels: dict[Entry, int] = {}
        sites: list[str] = []
        printed, family = [], family_of(target)
        for variant, routine in enumerate(routines):
            printer = _RoutinePrinter(routine, Listing(routine, len(sites)), kernels)
            sites += printer.fault_sites(knows_sizes=family == "cpu")
            printed.append(printer.table(f"sizes_{number}_{variant}"))
            self._parts.append(printer.arithmetic.function(f"sizes_{number}_{variant}"))
        oldest, newest = architectures.gpu_range(target) if family == "cuda" else (0, 0)
        features = map(string, architectures.features_of(target, kernels))
        join = FAMILIES[family].join
        joined = KernelFile(target, join([entry.source for entry in kernels])) if join else None
        files = [None if joined else KernelFile(target, entry.source) for entry in kernels]
        return _structure(
            "    ",
            name=string(target),
            family=string(family),
            features=array("const char* const", [*features, "NULL"]),
            oldest_gpu=oldest,
            newest_gpu=newest,
            most_shared_bytes=max((entry.shared_bytes for entry in kernels), default=0),
            most_threads=max((entry.threads for entry in kernels), default=0),
            code=self._code(joined),
            kernel_count=len(kernels),
            routine_count=len(routines),
            fault_site_count=len(sites),
            kernels=array("const Kernel", map(self._kernel, kernels, files), "      "),
            routines=array("const Routine", printed, "      "),
            fault_sites=array("const FaultSite", sites, "      "),
        )

    def _kernel(self, entry: Entry, file: KernelFile | None) -> str:
        is_linked = file and not file.family.embedded_suffix
        return _braced(
            self._symbol(file) if file and is_linked else "NULL",
            self._code(None if is_linked else file),
            *(entry.threads, entry.shared_bytes, _flag(entry.is_pooled), _flag(entry.waits)),
            *(entry.buffers, len(entry.numbers), array("const uint8_t", (n.size for n in entry.numbers))),
            self._symbol(host_numbers_file(entry.host_numbers)) if entry.host_numbers else "NULL",
        )

    def _code(self, file: KernelFile | None) -> str:
        return _braced(symbol := self._symbol(file), f"{symbol}_end") if file else "{0}"

    def _symbol(self, file: KernelFile) -> str:
        """Its first use declares it."""
        if file not in self.kernels:
            self.kernels[file] = symbol = prefix(self._name) + file.stem
            embedded = f'EMBED({symbol}, "{file.family.section}", "{file.embedded}");'
            self._parts.append(embedded if file.family.embedded_suffix else f"Blocks {symbol};")
        return self.kernels[file]


class _RoutinePrinter:
    def __init__(self, routine: Routine, listing: Listing, kernels: dict[Entry, int]) -> None:
        self.routine, self.listing, self.kernels, self.guards = routine, listing, kernels, Guards(routine)
        self.arithmetic = Arithmetic(self.guards)
        self.value = self.arithmetic.value

    def table(self, function: str) -> str:
        routine, indent = self.routine, " " * 10
        requirements = dict.fromkeys(r for step in routine.steps for r in step.executable.requirements)
        extents = [size for p in routine.arguments for size in (p.size_in_bytes, *p.shape)]
        return _structure(
            " " * 8,
            evaluate=function,
            guard_count=len(self.guards.checks),
            requirement_count=len(requirements),
            launch_count=len(self.listing.listed),
            guards=array("const Check", map(self._check, self.guards.checks), indent),
            requirements=array("const Check", map(self._check, requirements), indent),
            extents=array("const Value", map(self.value, extents)),
            arena_bytes=self.value(self.listing.arena_bytes),
            launches=array("const Launch", map(self._launch, self.listing.listed), indent),
            value_count=self.arithmetic.count,  # last, since the others add to it
        )

    def fault_sites(self, knows_sizes: bool) -> list[str]:
        """On a GPU the call that failed is gone by the time that its fault is seen, so sizes go by name."""
        sites = self.listing.fault_sites
        if not knows_sizes:
            sites = [tuple(Fault(f.error, tuple(map(str, f.text))) for f in faults) for faults in sites]
        return [_braced(array("const Message", map(self._message, faults), " " * 8)) for faults in sites]

    def _check(self, requirement: Requirement) -> str:
        return _braced(self.value(requirement.holds), self._message(requirement.fault))

    def _message(self, fault: Fault) -> str:
        texts, numbers = [""], []
        for part in fault.text:
            if isinstance(part, str) or part.is_const:
                texts[-1] += str(part)
            else:
                numbers.append(self.value(part))
                texts.append("")
        status = _STATUSES.get(fault.error, "RICCI_ERROR_ARGUMENT")
        listed = array("const char* const", map(string, texts)), array("const Value", numbers)
        return _braced(status, len(numbers), *listed)

    def _launch(self, listed: Listed) -> str:
        launch, has_buffers = listed.launch, FAMILIES[family_of(self.routine.target)].has_buffers
        bound = listed.arguments[: launch.entry.buffers] if has_buffers else ()
        fields = (
            self.kernels.setdefault(launch.entry, len(self.kernels)),
            self.value(launch.blocks),
            len(listed.arguments),
            len(launch.views),
            array("const Argument", map(self._argument, listed.arguments)),
            array("const View", (self._view(*view) for view in launch.views)),
            array("const Value", (self.value(argument.size) for argument in bound)),
        )
        remark = commented(f"{launch.provenance.schedule}: {', '.join(launch.provenance.statements)}"[:80])
        return f"/* {remark} */ {_braced(*fields)}"

    def _argument(self, argument: Argument) -> str:
        word = argument.word.upper() if isinstance(argument.word, str) else f"P({argument.word})"
        conversion = [f"{argument.narrowed_from.name.upper()}_TO_FLOAT32"] if argument.narrowed_from else []
        return _braced(word, self.value(argument.offset), *conversion)

    def _view(self, argument: int, view: View) -> str:
        start, *strides = (self.value(step * view.dtype.size) for step in (view.start, *view.strides))
        kind = argument, tensor_maps.element_type(view.dtype), tensor_maps.swizzle(view.dtype, view.box)
        return _braced(
            *kind, start, _braced(*map(self.value, view.extents)), _braced(*strides), _braced(*view.box)
        )


def _common_signature(routines: Mapping[str, Sequence[Routine]]) -> Routine:
    """The most general routine, whose parameters stand for all."""
    every = [routine for variants in routines.values() for routine in variants]
    kinds = {
        tuple(p if p.is_held else (p.name, p.role, p.dtype, len(p.shape)) for p in r.parameters)
        for r in every
    }
    if len(kinds) != 1:
        raise InternalError("a package's routines differ in their parameters")
    for parameter in every[-1].parameters:
        if len(parameter.shape) > HIGHEST_RANK:
            raise LimitError(
                f"`{parameter.name}` has rank {len(parameter.shape)}, above the limit of {HIGHEST_RANK}"
            )
        if parameter.is_held and not ops.product(parameter.shape).is_const:
            raise InternalError(f"`{parameter.name}` is held, but its size varies")
    return every[-1]


def _parameter(parameter: Parameter) -> str:
    shape = array("const int64_t", (size.attr if size.is_const else -1 for size in parameter.shape))
    role, dtype = f"RICCI_{parameter.role.upper()}", f"RICCI_{parameter.dtype.name.upper()}"
    return _braced(
        string(parameter.name), string(parameter.declaration), role, dtype, len(parameter.shape), shape
    )


def _braced(*fields: object) -> str:
    return "{" + ", ".join(map(str, fields)) + "}"


def _structure(indent: str, **fields: object) -> str:
    return "{\n" + "".join(f"{indent}  .{name} = {value},\n" for name, value in fields.items()) + indent + "}"


def _flag(value: bool) -> str:
    return str(value).lower()
