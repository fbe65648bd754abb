"""Runs a plan. What depends on sizes is worked out once for each set of them."""

import ctypes
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce
from typing import Any, TypeAlias

import torch

from ricci import targets
from ricci.errors import Error
from ricci.ir.dtypes import UINT8
from ricci.ir.expr import Expr
from ricci.pytorch.backend.ownership import make_private
from ricci.pytorch.backend.plan import Call, Kernels, Measure, Plan, Promised, Strided, leaves, slots_in
from ricci.pytorch.backend.promises import setter_of
from ricci.pytorch.backend.slots import (
    Action,
    Sizes,
    Slots,
    exprs_in,
    getter_of,
    strided_copy,
)
from ricci.runtime.arrays.layouts import HOST
from ricci.runtime.arrays.tensors import LIBRARIES, OWN_DEVICE, TORCH
from ricci.runtime.fault_words import FaultWord
from ricci.runtime.runner import Bound
from ricci.runtime.shortcuts import remember
from ricci.targets.device import Accelerator, Device

Homes: TypeAlias = Mapping[int, Mapping[int, torch.Tensor]]  # by step and slot: memory that is not allocated
KeeperOf: TypeAlias = Callable[..., Callable[[Slots, Any], None]]

ARENA = -1  # stands for a slot
_address = torch.Tensor.data_ptr


def open_device(device: torch.device) -> Device:
    return targets.find_device(target_of(device), device.index or 0)


def target_of(device: torch.device) -> str:
    return LIBRARIES[OWN_DEVICE].place_of(device).target if device.type == OWN_DEVICE else device.type


def require(holds: bool, error: type[Error], *text: object) -> None:
    if not holds:
        raise error("".join(map(str, text)))


class Runner:
    """Takes the arguments as a list, and empties it, so that each is freed after its last use."""

    def __init__(self, plan: Plan, homes: Homes | None = None) -> None:
        self._boxed_call = True  # on the instance, since Dynamo's wrappers copy only those
        self.plan, self._words = plan, list[FaultWord]()
        self._check = LIBRARIES[plan.device.type].defer_check or FaultWord.check
        self._initial = [plan.constants.get(slot) for slot in range(plan.slots)]
        last = {slot: number for number, step in enumerate(plan.steps) for slot in _slots_of(step)}
        last |= dict.fromkeys(slots_in(plan.outputs), len(plan.steps))
        dying: list[list[int]] = [[] for _ in range(len(plan.steps) + 1)]
        for slot, number in last.items():
            dying[number].append(slot)
        read = _read_by_address(plan)
        self._keeper_of: KeeperOf = partial(setter_of, device=plan.device, read=read)
        self._steps: list[tuple[_Sized, Sequence[Measure], Sequence[int]]] = []
        if unguarded := [tensor for tensor in plan.unguarded if tensor.number in read]:
            self._check_next(unguarded, "autograd or a hook", ())
        for number, (step, dead) in enumerate(zip(plan.steps, dying)):
            sized = self._sized(step, (homes or {}).get(number, {}))
            if isinstance(step, Call) and step.measures:
                # Its results can be checked only once they are measured.
                self._steps.append((sized, step.measures, ()))
                promised = [leaf for leaf in leaves(step.results) if isinstance(leaf, Promised)]
                self._check_next(promised, step.operator, dead)
            else:
                self._steps.append((sized, (), dead))
        self._outputs = _Sized(partial(getter_of, plan.outputs, shared=_shared(plan)), exprs_in(plan.outputs))

    def _check_next(self, promised: list[Promised], giver: object, dead: Sequence[int]) -> None:
        checking = partial(_checking, promised, giver, self._keeper_of)
        self._steps.append((_Sized(checking, exprs_in(promised)), (), dead))

    def _sized(self, step: Kernels | Call, homes: Mapping[int, torch.Tensor]) -> "_Sized":
        if isinstance(step, Call):
            return _Sized(
                partial(_calling, step, self._keeper_of), exprs_in([step.args, step.kwargs, step.results])
            )
        device, executable, word = open_device(self.plan.device), step.executable, None
        if executable.faults and isinstance(device, Accelerator):
            self._words.append(word := FaultWord(device, executable.faults))
        tensors = executable.inputs + executable.results
        exprs = [size for t in tensors for size in (*t.shape, *t.strides)] + [executable.arena_bytes]
        exprs += [expr for launch in executable.launches for expr in (launch.blocks, *launch.numbers)]
        return _Sized(partial(_launching, step, self.plan.device, word, homes), exprs)

    def __call__(self, arguments: list[Any]) -> Any:
        for word in self._words:
            self._check(word)
        slots, sizes = self._initial.copy(), Sizes()
        slots[: len(arguments)] = arguments
        arguments.clear()
        _measure(self.plan.measures, slots, sizes)
        for step, measures, dead in self._steps:
            step.at(sizes)(slots)
            if measures:
                _measure(measures, slots, sizes)
            for slot in dead:
                slots[slot] = None
        return self._outputs.at(sizes)(slots)


class _Sized:
    """An action, prepared once for each set of sizes."""

    def __init__(self, prepare: Callable[[Sizes], Action], exprs: Iterable[Expr]) -> None:
        self._prepare, self._prepared = prepare, dict[Any, Action]()
        self._is_fixed = not any(expr.free for expr in exprs)

    def at(self, sizes: Sizes) -> Action:
        key = None if self._is_fixed else tuple(sizes.values())
        return self._prepared.get(key) or remember(self._prepared, key, self._prepare(dict(sizes)))


def _slots_of(step: Kernels | Call) -> list[int]:
    if isinstance(step, Call):
        return slots_in([step.args, step.kwargs, step.results])
    return [*step.slots, *step.scalars.values()]


def _read_by_address(plan: Plan) -> set[int]:
    given = [plan.outputs, *([step.args, step.kwargs] for step in plan.steps if isinstance(step, Call))]
    viewed = {leaf.number for leaf in leaves(given) if isinstance(leaf, Strided)}
    return viewed.union(*(step.slots for step in plan.steps if isinstance(step, Kernels)))


def _shared(plan: Plan) -> set[int]:
    """The slots whose memory the caller can reach in more ways than through one output."""
    made = {slot for step in plan.steps if isinstance(step, Kernels) for slot in step.results}
    return {slot for slot, count in Counter(slots_in(plan.outputs)).items() if count > 1 or slot not in made}


def _measure(measures: Sequence[Measure], slots: Slots, sizes: Sizes) -> None:
    for measure in measures:
        held = slots[measure.slot]
        sizes[measure.symbol] = (
            held if measure.of == "value" else getattr(held, measure.of)(measure.dimension)
        )


def _calling(call: Call, keeper_of: KeeperOf, sizes: Sizes) -> Action:
    function = getattr(call.operator, "_op", call.operator)
    args, kwargs = getter_of(call.args, sizes), getter_of(dict(call.kwargs), sizes)
    if call.measures:
        return lambda slots: _keep(call.results, slots, function(*args(slots), **kwargs(slots)))
    keep = keeper_of(call.results, call.operator, sizes=sizes)
    return lambda slots: keep(slots, function(*args(slots), **kwargs(slots)))


def _checking(promised: list[Promised], giver: object, keeper_of: KeeperOf, sizes: Sizes) -> Action:
    keep = keeper_of(promised, giver, sizes=sizes)
    return lambda slots: keep(slots, [slots[result.number] for result in promised])


def _keep(template: Any, slots: Slots, values: Any) -> None:
    for slot, value in zip(leaves(template), leaves(values)):
        slots[slot.number] = value


def _launching(
    step: Kernels,
    where: torch.device,
    word: FaultWord | None,
    homes: Mapping[int, torch.Tensor],
    sizes: Sizes,
) -> Action:
    executable, library = step.executable, LIBRARIES[where.type]
    place, alignment = HOST if where.type == "cpu" else library.place_of(where), library.alignment
    handle, has_addresses = library.handle, library is TORCH
    inputs, results = step.slots[: len(executable.inputs)], step.results
    positions = {tensor.name: slot for tensor, slot in zip(executable.inputs, inputs)} | dict(step.scalars)
    bound = Bound(executable, open_device(where), sizes, positions)
    makers = dict(zip(results, bound.allocators(library, place)))
    if bound.arena_bytes:
        makers[ARENA] = library.allocator(UINT8, (bound.arena_bytes,), place)
    makers |= {slot: partial(homes.__getitem__, slot) for slot in homes}
    allocate_arena, allocators = makers.pop(ARENA, None), list(makers.items())
    queue, aligned = library.queue(place), [i for i, t in enumerate(executable.inputs) if t.aligned]

    def launch(slots: Slots) -> None:
        for slot in step.overwritten:
            make_private(slots, slot)
        for slot, allocate in allocators:
            slots[slot] = allocate()
        addresses = [_address(slots[slot]) for slot in step.slots]
        if place is not HOST and reduce(operator.or_, map(addresses.__getitem__, aligned), 0) % alignment:
            return launch_on_copies(slots)
        if not has_addresses:
            addresses = [handle(slots[slot]) for slot in step.slots]
        arena = allocate_arena and allocate_arena()
        arena_address = 0 if arena is None else handle(arena)
        if word or not executable.faults:
            return bound.launch(addresses, arena_address, word.handle if word else 0, slots, queue())
        fault = ctypes.c_int32()
        bound.launch(addresses, arena_address, ctypes.addressof(fault), slots, queue())
        if fault.value:
            raise bound.fault(fault.value)

    def launch_on_copies(slots: Slots) -> None:
        """Dynamo does not guard where a tensor starts."""
        originals = {i: slots[inputs[i]] for i in aligned if _address(slots[inputs[i]]) % alignment}
        for i, tensor in originals.items():
            slots[inputs[i]] = strided_copy(tensor.detach(), tensor.stride())
        launch(slots)
        for i, tensor in originals.items():
            if i in executable.written:
                tensor.detach().copy_(slots[inputs[i]])  # it may be a parameter
            slots[inputs[i]] = tensor

    return launch
