"""One call of an operator as a graph, which the compile backend then takes like any other."""

import logging
import threading
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch._subclasses.functional_tensor import (
    FunctionalTensorMode,
    disable_functional_mode,
)
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP, DimDynamic, ShapeEnv

from ricci.pytorch.backend.decompositions import decompositions
from ricci.pytorch.backend.lowerings.table import aten
from ricci.pytorch.backend.plan import leaves, mapped
from ricci.pytorch.device.overloads import traceable
from ricci.pytorch.device.patterns import Call, Number
from ricci.pytorch.tracing import from_functional, to_functional

_BOUNDS = (2**12, 2**16, 2**24, 2**31)  # a variable is compiled for one, which proves most offsets small
_TRACER = "ricci-tracer"
# They never end: in PyTorch 2.11, a process may go on using the device guard of a thread that made fakes.
_tracers = ThreadPoolExecutor(8, _TRACER)
_turn = threading.Lock()  # PyTorch's tracer has global state
_assume: Any = torch._check


class Traced(NamedTuple):
    """The graph takes the variable numbers, then the tensors. It returns the new results."""

    module: GraphModule
    results: Any  # nested as the operator's, with the place of a written tensor, or None for a new one
    holds: Callable[[Sequence[Any]], bool] | None  # of the variables' values, if they cannot be any
    guards_floats: bool


def _is_tracer(thread: str) -> bool:
    return thread.startswith(_TRACER)


# Fake tensors log wrong arguments at length, before the CPU raises the error that the user should see.
logging.getLogger(FakeTensorMode.__module__).addFilter(lambda record: not _is_tracer(record.threadName or ""))


def trace(overload: Any, call: Call, variable: Collection[int]) -> Traced:
    """The numbers in the `variable` places become symbols.

    It runs on a thread of its own, since the caller's has the dispatcher's state of the middle of a call.
    """
    # A fake tensor with a known value runs real operators, so one trace can lead to another.
    with nullcontext() if _is_tracer(threading.current_thread().name) else _turn:
        return _tracers.submit(_trace, overload, call, sorted(variable)).result()


def _trace(overload: Any, call: Call, variable: Sequence[int]) -> Traced:
    function, is_mutable = traceable(overload), overload._schema.is_mutable
    shapes = ShapeEnv(duck_shape=False, allow_scalar_outputs=False, allow_dynamic_output_shape_ops=False)
    numbers: list[Any] = [number.value for number in call.numbers]
    sizes: dict[Number, Any] = {}
    for place in variable:
        number = call.numbers[place]
        numbers[place] = sizes[number] if number in sizes else _symbol(shapes, number, f"n{place}")
        if number.is_size:  # equal ones share a symbol, so that their axes can be matched
            sizes[number] = numbers[place]
    symbols, nesting = [numbers[place] for place in variable], []
    with FakeTensorMode(allow_non_fake_inputs=True, shape_env=shapes, allow_fallback_kernels=False):
        arguments = call.filled(numbers)
        tensors = [leaf for leaf in leaves(arguments) if isinstance(leaf, Tensor)]

        def functional(*given: Any) -> list[Any]:
            wrapped = {id(tensor): to_functional(tensor) for tensor in tensors}
            args, kwargs = mapped(lambda leaf: wrapped.get(id(leaf), leaf), arguments)
            results = function(*args, **kwargs)
            places = {id(wrapped[id(tensor)]): place for place, tensor in enumerate(tensors)}
            nesting.append(mapped(lambda leaf: places.get(id(leaf)) if is_mutable else None, results))
            changes = [(tensor, from_functional(wrapped[id(tensor)])) for tensor in tensors]
            new = [leaf for leaf, place in zip(leaves(results), leaves(nesting[0])) if place is None]
            made = [from_functional(leaf) if isinstance(leaf, Tensor) else leaf for leaf in new]
            with disable_functional_mode():
                made = [aten.clone(x) if _is_part_of(x, tensors) else x for x in made]
                for tensor, changed in changes:
                    if changed is not tensor:
                        aten.copy_.default(tensor, changed)
            return made

        with torch.no_grad(), enable_python_dispatcher(), FunctionalTensorMode():
            module = make_fx(functional, decompositions())(*symbols, *tensors)
    module.graph.eliminate_dead_code()
    guards_floats = any(
        symbol.is_real and not symbol.is_integer
        for guard in shapes.guards
        for symbol in guard.expr.free_symbols
    )
    return Traced(module, nesting[0], _test(shapes, symbols), guards_floats)


def _is_part_of(result: Any, tensors: Sequence[Tensor]) -> bool:
    """A decomposition may hand back its argument, where the operator gives a copy."""
    storages = {tensor.untyped_storage()._cdata for tensor in tensors}
    return isinstance(result, Tensor) and result.untyped_storage()._cdata in storages


def _symbol(shapes: ShapeEnv, number: Number, name: str) -> Any:
    value, source = number.value, ConstantSource(name)
    if isinstance(value, float):
        symbol = shapes.create_unspecified_symbol(value, source, DimDynamic.DYNAMIC)
        return shapes.create_symfloatnode(symbol, hint=value, source=source)
    create: Any = shapes.create_symbol if number.is_size else shapes.create_unspecified_symbol
    integer = shapes.create_symintnode(create(value, source, DimDynamic.DYNAMIC), hint=value, source=source)
    bound = next((bound for bound in _BOUNDS if abs(value) <= bound), abs(value))
    _assume(integer <= bound)
    _assume(integer >= -bound)
    return integer


def _test(shapes: ShapeEnv, symbols: Sequence[Any]) -> Callable[[Sequence[Any]], bool] | None:
    """PyTorch's guards, which it writes as a Python expression of `t0`, `t1` and so on."""
    if not symbols or not (text := shapes.produce_guards_expression(symbols, ignore_static=False)):
        return None
    code = compile(text, "<guards>", "eval")
    return lambda values: bool(eval(code, SYMPY_INTERP, {"L": {f"t{n}": x for n, x in enumerate(values)}}))
