"""Walks a graph of ATen operators once, and turns it into programs and the calls between them."""

import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from ricci.errors import InternalError, UnsupportedError
from ricci.ir import ops
from ricci.ir.dtypes import FLOAT32, FLOAT64, INT64, DType
from ricci.ir.expr import Expr
from ricci.ir.prims import Prim
from ricci.ir.tensor import Program, Tensor, Write
from ricci.pytorch.backend import storing
from ricci.pytorch.backend.arrays import Array, converted, dense_strides, has_gaps
from ricci.pytorch.backend.choices import (
    DTYPES,
    HOST,
    VENDOR,
    choose,
    has_float64,
    is_host_number,
    objection,
    tensors_of,
)
from ricci.pytorch.backend.context import Context, Expected, Update
from ricci.pytorch.backend.execution import require
from ricci.pytorch.backend.lowerings.table import Kind, Lowering, aten
from ricci.pytorch.backend.options import Options
from ricci.pytorch.backend.plan import Call, Measure, Promised, Slot, Strided, leaves, mapped
from ricci.pytorch.backend.sizes import Sizes
from ricci.pytorch.backend.stages import Stages
from ricci.runtime.arrays.tensors import LIBRARIES, OWN_DEVICE

# They see the memory around their operand, though their results share none of it.
_SEEING_STORAGE = {aten.as_strided_scatter.default, aten.as_strided_copy.default}
_SIZE_QUERIES = {aten.sym_size.int, aten.sym_stride.int, aten.sym_numel.default}
# Keys of a node's `meta`, for those who build a graph themselves.
BARRIER = "ricci_barrier"  # a call that no statement may pass, since it touches arguments behind their back
STORED = "ricci_stored"  # a value that is stored where it stands
CHANGING = "ricci_changing"  # a constant whose elements may change between calls


class Translated(NamedTuple):
    stages: list[Call | Program]
    outputs: tuple[Any, ...]


class Translation:
    """A node's value is an array, an expression of sizes, a slot with anything else, or a list of those."""

    def __init__(self, module: GraphModule, options: Options) -> None:
        self.module = module
        self.device, self.lowered, self.reasons = choose(module.graph, options)
        widest_float = FLOAT64 if has_float64(self.device) else FLOAT32
        self.context = Context(self._may_overwrite, cache(self._draw_seed), widest_float)
        self.stages, self.sizes = Stages(self.context.statements), Sizes()
        self.constants: dict[int, Any] = {}
        self.measures: list[Measure] = []
        self._values: dict[Node, Any] = {}
        self._references: dict[Node, Any] = {}  # how calls and the output name a value
        self._outputs: dict[Node, Any] = {}
        self._numbers: dict[Slot, Expr] = {}
        self._waiting: dict[Node, set[Node]] = {}  # the readers that are still to come
        self._readers: dict[Tensor, set[Node]] = defaultdict(set)  # by storage: the values that read it
        self._newest: dict[Tensor, Tensor] = {}
        self._shared: set[Tensor] = set()  # whose memory someone outside the kernels holds
        self._settled_alone: set[Node] = set()  # whose values have such memory, which no other value has
        self._borrowed: set[Tensor] = set()  # results of calls, which may lie in another tensor's memory
        self._updated: dict[Node, Array] = {}  # the arguments that the graph ends by changing
        self._free: set[Tensor] = set()  # and their tensors, which may hold anything until then
        self._node: Node

    def run(self) -> Translated:
        nodes = list(self.module.graph.nodes)
        arguments = [node for node in nodes if node.op == "placeholder"]
        self._take_arguments(arguments)
        for node in nodes:
            if node.op in ("get_attr", "call_function"):
                self._node = node
                self._define(node, self._constant(node) if node.op == "get_attr" else self._apply(node))
        outputs = tuple(map_arg(nodes[-1].args[0], self._outputs.__getitem__))
        slots = [leaf.number for leaf in leaves(outputs) if isinstance(leaf, Slot)]
        return Translated(self.stages.finish(slots, len(arguments)), outputs)

    # Values from outside the kernels.

    def _take_arguments(self, arguments: Sequence[Node]) -> None:
        """Numbers first, since the sizes of tensors may be expressions of them."""
        given = [(node, node.meta.get("val"), self.stages.new_slot()) for node in arguments]
        sizes: list[Any] = [
            size for node in arguments for tensor in tensors_of(node) for size in tensor.shape
        ]
        extents = {size.node.expr for size in sizes if isinstance(size, torch.SymInt)}
        for _, value, slot in given:
            if isinstance(value, torch.SymInt):
                self._measure(value, slot, self.measures, value.node.expr in extents)
        for node, value, slot in given:
            self._references[node] = Slot(slot)
            self._define(node, self._held(node.name, value, slot, self.measures))
            if any(_is_update(user) and user.args[0] is node for user in node.users):
                self._updated[node] = self._values[node]
                self._free |= _storages(self._values[node])

    def _measure(self, number: torch.SymInt, slot: int, measures: list[Measure], is_extent: bool) -> None:
        if (symbol := self.sizes.declare(number, is_extent)) is not None:
            measures.append(Measure(symbol, slot, "value"))

    def _held(self, name: str, value: Any, slot: int, measures: list[Measure]) -> Any:
        """The value of a slot that will hold something like `value`."""
        if isinstance(value, torch.SymInt):
            self._measure(value, slot, measures, is_extent=False)
            return self.sizes.of(value)
        if not isinstance(value, torch.Tensor) or value.layout is not torch.strided or value.is_nested:
            return Slot(slot)
        for of, numbers in (("size", value.shape), ("stride", value.stride())):
            for dimension, number in enumerate(numbers):
                if (symbol := self.sizes.declare(number, is_extent=True)) is not None:
                    measures.append(Measure(symbol, slot, of, dimension))  # type: ignore[arg-type]
        expected = self.expected(value)
        if expected is None:
            return Slot(slot)
        start, alignment = value.storage_offset(), LIBRARIES[self.device.type].alignment
        is_aligned = value.is_cpu or (
            isinstance(start, int) and start * value.element_size() % alignment == 0
        )
        pairs = zip(expected.shape, expected.strides, dense_strides(expected.shape, range(value.dim())))
        layout = None if all(n is ops.ONE or a is b for n, a, b in pairs) else expected.strides
        tensor = Tensor(name, expected.dtype, expected.shape, layout, is_aligned)
        self.stages.place(tensor, slot)
        self._shared.add(tensor)
        return Array.reading(tensor)

    def expected(self, value: Any) -> Expected | None:
        if not isinstance(value, torch.Tensor) or objection(value, self.device):
            return None
        shape, strides = (tuple(map(self.sizes.of, numbers)) for numbers in (value.shape, value.stride()))
        return Expected(shape, DTYPES[value.dtype], strides)

    def _constant(self, node: Node) -> Any:
        value, slot = operator.attrgetter(str(node.target))(self.module), self.stages.new_slot()
        self.constants[slot], self._references[node] = value, Slot(slot)
        if (expected := self.expected(value)) and value.numel() == 1 and not node.meta.get(CHANGING):
            return Array.full(expected.shape, expected.dtype, value.item())
        return self._held(node.name, value, slot, [])

    def _draw_seed(self) -> Expr:
        is_number = self.device.type == OWN_DEVICE  # which has no generator but the CPU's
        slot, options = self.stages.new_slot(), {"device": HOST if is_number else self.device}
        self.stages.add(Call(aten.randint.low, (*INT64.limits, []), options, Slot(slot), (), "host", "seed"))
        if is_number:
            return self._number(Slot(slot), INT64)
        tensor = Tensor("seed", INT64, ())
        self.stages.place(tensor, slot)
        return tensor.read(())

    def _number(self, held: Slot, dtype: DType) -> Expr:
        """A slot's number, or its tensor's one element, as an argument of the kernels."""
        if held not in self._numbers:
            slot, name = self.stages.new_slot(), f"number{len(self._numbers)}"
            self.stages.add(Call(float if dtype.is_float else int, (held,), {}, Slot(slot), (), "host", name))
            self.stages.scalars[name] = slot
            self._numbers[held] = ops.symbol(Prim.SCALAR, name, FLOAT64 if dtype.is_float else INT64)
        return self._numbers[held]

    # Operators.

    def _apply(self, node: Node) -> Any:
        value, statements = node.meta.get("val"), self.context.statements
        if node.target is operator.getitem and node not in self.lowered:
            parts, references = (known[node.all_input_nodes[0]] for known in (self._values, self._references))
            if not isinstance(parts, Slot):
                self._references[node] = references[node.args[1]]
                return parts[node.args[1]]
        before = len(statements)
        try:
            if isinstance(value, torch.SymInt) and not _reads_data(node):
                return self.sizes.of(value)
            if node in self.lowered:
                result = self._lower(node, self.lowered[node])
                for write in (s for s in statements[before:] if isinstance(s, Write)):
                    self._newest[write.target.storage] = write.results[0]
                return result
        except UnsupportedError as error:
            self.stages.discard(before)
            self.reasons[node] = str(error)
            if self.lowered.pop(node, None):
                for item in (user for user in node.users if user.target is operator.getitem):
                    del self.lowered[item]
        return self._call(node)

    def _describe(self, node: Node) -> None:
        context = self.context
        context.name, context.operator = node.name, str(getattr(node.target, "overloadpacket", node.target))
        context.given = map_arg(node.args, lambda source: source.meta.get("val"))
        context.results = list(map(self.expected, leaves(node.meta["val"])))

    def _lower(self, node: Node, lowering: Lowering) -> Any:
        self._describe(node)
        if _is_update(node):
            return self._update(node)

        def operand(source: Node) -> Any:
            is_unread = lowering.kind is Kind.SHAPE_ONLY and tensors_of(source)
            return self._values[source] if is_unread else self._operand(source)

        args, kwargs = map_arg((node.args, node.kwargs), operand)
        expected = iter(self.context.results)
        result = mapped(
            lambda part: _conformed(part, next(expected), node),
            lowering.function(self.context, *args, **kwargs),
        )
        while self.context.requirements:
            condition = self.context.requirements.pop(0)
            parts = condition.holds, condition.fault.error, *condition.fault.text
            self.stages.add(Call(require, parts, {}, Slot(self.stages.new_slot()), (), "host", node.name))
        if result is None and tensors_of(node):  # a result that says nothing, such as the state of no dropout
            (like,) = tensors_of(node)
            slot, options = self.stages.new_slot(), {"dtype": like.dtype, "device": like.device}
            shape = list(map(self.sizes.of, like.shape))
            self.stages.add(Call(torch.empty, (shape,), options, Slot(slot), (), "host", node.name))
            return self._held(node.name, like, slot, [])
        return self._settled(node, result) if isinstance(result, Array) and not lowering.is_view else result

    def _operand(self, node: Node) -> Any:
        value, like = self._values[node], node.meta.get("val")
        if isinstance(value, Slot) and isinstance(like, torch.SymFloat | torch.SymBool | float | int):
            return self._number(value, FLOAT64 if isinstance(like, torch.SymFloat | float) else INT64)
        if isinstance(value, Slot) and is_host_number(like):
            dtype = DTYPES[node.meta["val"].dtype]
            return Array((), dtype, converted(self._number(value, dtype), dtype))
        return value

    def _settled(self, node: Node, array: Array) -> Array:
        """The array, stored if that is needed or pays."""
        readers = [use for use in storing.uses(node, self.lowered) if use.reader.target not in _SIZE_QUERIES]
        expected = self.context.result
        leaving = [use.reader for use in readers if use.lowering is None]
        if not leaving:
            is_stored = node.meta.get(STORED) or storing.is_worth_storing(array, readers, self.context)
            return self.context.store(array) if is_stored else array
        if node.target is not operator.getitem and has_gaps(expected.shape, expected.strides):
            raise UnsupportedError("its result is not dense")
        window = array.window
        is_ready = window and window.has_strides(expected.strides) and window.is_whole
        if not any(map(_may_keep, leaving)):
            return array if is_ready else self.context.store(array)
        if not (window and is_ready) or window.tensor.storage in self._shared:
            array = self.context.store(array)
        self._shared |= _storages(array)
        self._settled_alone.add(node)
        return array

    def _call(self, node: Node) -> Any:
        schema = getattr(node.target, "_schema", None)
        changes = schema is not None and schema.is_mutable
        if changes:
            self._detach_readers(
                _storages([self._values[source] for source in _changed(node)]) | self._borrowed
            )
        is_aliasing = _may_keep(node)
        for source in node.all_input_nodes if is_aliasing and not changes else ():
            self._give_memory(source)
        args, kwargs = map_arg((node.args, node.kwargs), self._reference)
        if is_aliasing:
            aliased = _storages([self._values[source] for source in node.all_input_nodes])
            self._shared |= aliased
            self._free -= aliased
        measures: list[Measure] = []
        like = node.meta.get("val")
        slots = mapped(lambda _: Slot(self.stages.new_slot()), like)
        found = iter(leaves(slots))
        values = mapped(lambda part: self._held(node.name, part, next(found).number, measures), like)
        arrays = iter(leaves(values))
        results = mapped(lambda slot: _promised(slot, next(arrays)), slots)
        reason = self.reasons.get(node, "")
        is_higher = isinstance(node.target, torch._ops.HigherOrderOperator)
        computes = is_higher or (node.target is not operator.getitem and tensors_of(node))
        # Beside a GPU, PyTorch keeps its numbers in tensors on the host.
        touched = (tensor for source in (node, *node.all_input_nodes) for tensor in tensors_of(source))
        computes = computes and (
            is_higher or self.device.type == "cpu" or not all(map(is_host_number, touched))
        )
        role: Any = "vendor" if reason == VENDOR else "fallback" if computes else "host"
        target: Callable[..., Any] = node.target  # type: ignore[assignment]
        call = Call(target, args, kwargs, results, tuple(measures), role, node.name, reason)
        self.stages.add(call, changes or BARRIER in node.meta)
        self._references[node] = slots
        if is_aliasing:
            self._borrowed |= _storages(values)
        return values

    def _base(self, node: Node) -> Node:
        """What it is a view of."""
        while node in self.lowered and self.lowered[node].is_view:
            node = node.all_input_nodes[0]
        return node

    def _give_memory(self, node: Node) -> None:
        """As in eager mode. `_settled` could not foresee a lowering that refuses."""
        base = self._base(node)
        if base in self.lowered and base not in self._settled_alone and isinstance(self._values[node], Array):
            self._describe(base)
            stored = self.context.store(self._values[base])
            self._values[base] = stored
            self._shared |= _storages(stored)
            self._settled_alone.add(base)
            self._references.pop(base, None)
        if base in self._settled_alone:
            self._references.pop(node, None)

    def _reference(self, node: Node) -> Any:
        if node not in self._references:
            value = self._values[node]
            if isinstance(value, Array):
                value = self._within_base(node) or self._strided(node)
            self._references[node] = value
        return self._references[node]

    def _within_base(self, node: Node) -> Strided | None:
        """A view lies where eager mode puts it, if its base does."""
        base = self._base(node)
        whole, like = self._values[base], [part.meta["val"] for part in (node, base)]
        view, expected = map(self.expected, like)
        if base is node or not (view and expected and isinstance(whole, Array) and whole.window):
            return None
        is_current = base in self._settled_alone or _storages(whole) == _storages(self._values[node])
        if not (is_current and whole.window.has_strides(expected.strides)):
            return None
        try:
            start = whole.window.start + self.sizes.of(like[0].storage_offset() - like[1].storage_offset())
        except UnsupportedError:
            return None
        return Strided(self.stages.slot(whole.window.tensor), view.shape, view.strides, start)

    def _strided(self, node: Node) -> Strided:
        self._describe(node)
        array, wanted = self._values[node], self.context.result.strides
        window = array.window
        if not (window and (window.has_strides(wanted) or self._base(node) in self._settled_alone)):
            window = self.context.store(array).window
        slot = self.stages.slot(window.tensor)
        if window.has_strides(wanted):
            return Strided(slot, window.shape, wanted, window.start)
        return Strided(slot, window.shape, window.strides, window.start, wanted)

    # Changes in place.

    def _define(self, node: Node, value: Any) -> None:
        self._values[node] = value
        waiting = {user for user in node.users if not (_is_update(user) and user.args[1] is not node)}
        if output := next((user for user in waiting if user.op == "output"), None):
            self._outputs[node] = self._reference(node)
            waiting.remove(output)
        self._waiting[node] = waiting
        for tensor in _storages(value) if waiting else ():
            self._readers[tensor].add(node)
        for source in node.all_input_nodes:
            self._waiting[source].discard(node)
            for tensor in () if self._waiting[source] else _storages(self._values[source]):
                self._readers[tensor].discard(source)

    def _later_readers(self, tensor: Tensor) -> list[Node]:
        return [node for node in self._readers[tensor.storage] if self._waiting[node] != {self._node}]

    def _may_overwrite(self, tensor: Tensor) -> bool:
        is_own = tensor.storage not in self._shared or tensor.storage in self._free
        return is_own and not self._later_readers(tensor)

    def _detach_readers(self, tensors: set[Tensor]) -> None:
        """Stores the values that are still needed, and that would read them after they have changed."""
        for node in sorted({node for tensor in tensors for node in self._later_readers(tensor)}):
            for other in _storages(self._values[node]):
                self._readers[other].discard(node)
            self._values[node] = mapped(self._stored, self._values[node])
            self._references.pop(node, None)

    def _stored(self, value: Any) -> Any:
        return self.context.store(value) if isinstance(value, Array) else value

    def _update(self, node: Node) -> Array:
        """`argument.copy_(value)`, which is how a graph changes its arguments."""
        argument, source = node.args[:2]
        assert isinstance(argument, Node) and isinstance(source, Node)
        target = self._updated[argument]
        for tensor in _storages(target):
            target = Array.reading(self._newest.get(tensor, tensor))
            value = self._operand(source).expanded(target.shape).to(target.dtype)
            if value.value is not target.value:
                aliases = set() if tensor in self._free else self._borrowed
                self._detach_readers({tensor} | aliases)
                if aliases:  # the passes take two tensors for two places, and may reorder their statements
                    value = self.context.store(value)
                    self.stages.cut()
                return self.context.write(target, target.shape, lambda *i: Update(i, value[i]))  # noqa: B023
        return target


def _is_update(node: Node) -> bool:
    return node.target is aten.copy_.default


def _reads_data(node: Node) -> bool:
    """PyTorch may equate such a number with a size, and assert that. The assertion needs the real one."""
    return node.target is aten._local_scalar_dense.default


def _may_keep(reader: Node) -> bool:
    """Whether the memory of its operands can be seen after it has run, or through it."""
    schema = getattr(reader.target, "_schema", None)
    if schema is None or reader.target in _SEEING_STORAGE:
        return True
    return not _is_update(reader) and any(result.alias_info for result in schema.returns)


def _changed(node: Node) -> list[Node]:
    arguments = node.target._schema.arguments  # type: ignore[union-attr]
    given = [*zip(arguments, node.args), *((a, node.kwargs.get(a.name)) for a in arguments)]
    written = [value for argument, value in given if argument.is_write]
    return [leaf for leaf in leaves(written) if isinstance(leaf, Node)]


def _storages(value: Any) -> set[Tensor]:
    return {read.attr.storage for part in leaves(value) if isinstance(part, Array) for read in part.reads}


def _conformed(part: Any, expected: Expected | None, node: Node) -> Any:
    """PyTorch may know more about a size than the lowering could derive, and write it another way."""
    if not isinstance(part, Array) or expected is None:
        return None if expected is None and isinstance(part, Array) else part
    pairs = list(zip(part.shape, expected.shape))
    if part.rank != len(expected.shape) or any(a is not b and a.is_const and b.is_const for a, b in pairs):
        raise InternalError(f"{node.target} was lowered to the shape {part.shape}, not {expected.shape}")
    if ops.product(expected.shape) is ops.ZERO:
        return Array.full(expected.shape, expected.dtype, 0)
    part = part if part.shape == expected.shape else part.expanded(expected.shape)
    return (
        part if part.dtype is expected.dtype else Array.of(part.shape, expected.dtype, lambda *_: part.value)
    )


def _promised(slot: Slot, value: Any) -> Slot:
    """Kernels are compiled for the strides that tracing foretold, which an operator may not keep to."""
    if isinstance(value, Array) and value.reads:
        return Promised(
            slot.number, getattr(torch, value.dtype.name), value.shape, value.reads[0].attr.strides
        )
    return slot
