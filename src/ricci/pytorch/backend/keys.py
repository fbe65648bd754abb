"""All that a compiled graph depends on, as text. What cannot be spelled out is not cached."""

import hashlib
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, fields, is_dataclass
from enum import Enum
from functools import cache
from pathlib import Path
from types import BuiltinFunctionType, EllipsisType, NoneType
from typing import Any

import torch
from torch._functorch._aot_autograd import autograd_cache
from torch.fx import GraphModule, Node

from ricci.cache import PROCESS_START
from ricci.compilation.tracing import is_poisoning, is_tracing
from ricci.errors import Error
from ricci.pytorch.backend.execution import open_device
from ricci.pytorch.backend.options import Options
from ricci.pytorch.backend.plan import leaves
from ricci.tuning import store

_C: Any = torch._C
_LITERALS: set[type] = {NoneType, EllipsisType, bool, int, float, complex, str, bytes}
_LITERALS |= {torch.dtype, torch.device, torch.layout, torch.memory_format}
# The source of these is in the key. Anyone else's operator or function may have changed under its name.
_NAMESPACES = ("aten", "prims", "ricci")
_PACKAGES = ("torch", "ricci", "_operator", "math", "builtins")
_SWITCHES = (
    *(f"{backend}_sdp_enabled" for backend in ("cudnn", "fa3", "flash", "math", "mem_efficient")),
    *("overrideable_sdp_enabled", "sdp_priority_order", "math_sdp_allow_fp16_bf16_reduction"),
    *("cudnn_enabled", "cudnn_deterministic", "mkldnn_enabled", "mkldnn_deterministic"),
    *("deterministic_algorithms", "deterministic_fill_uninitialized_memory"),
)


class _Unspellable(Exception):
    pass


@dataclass(frozen=True)
class Key:
    graph: str
    switches: str
    records: str

    @property
    def parts(self) -> list[str]:
        return ["graph", *astuple(self)]

    def now(self) -> "Key | None":
        """Switches, tuning records and source files may change before the backward graph is compiled."""
        return _completed(self.graph)


def key_of(module: GraphModule, inputs: Sequence[Any], options: Options) -> Key | None:
    """The graph is Dynamo's."""
    try:
        return _completed(hashlib.sha256(repr(list(_lines(module, inputs, options))).encode()).hexdigest())
    except Exception:  # also if this version of PyTorch keeps some of its state under other names
        return None


def _completed(graph: str) -> Key | None:
    try:
        now = time.time()
        if any(PROCESS_START <= path.stat().st_mtime <= now for path in _own_files()):
            return None
        return Key(graph, _spelled(_switches()), repr(store.in_force()))
    except (Error, OSError):
        return None


def _lines(module: GraphModule, inputs: Sequence[Any], options: Options) -> Iterator[str]:
    is_transformed = _C._functorch.peek_interpreter_stack() or torch.autograd.forward_ad._current_level >= 0
    if is_transformed or is_tracing() or is_poisoning() or torch.compiler.config.force_disable_caches:
        raise _Unspellable
    yield _spelled([sys.version, str(torch.__version__), torch.version.git_version, _own_source(), options])
    yield _spelled(_tracing_state())
    yield from _graph(module)
    yield from _inputs(inputs)
    yield from _sizes()
    yield from _targets(module)


def _switches() -> list[Any]:
    """Those that hold for every thread, and so for a backward pass too."""
    places = [(backend, kind) for backend in ("cuda", "mkldnn") for kind in ("matmul", "conv", "rnn")]
    precisions = [_C._get_fp32_precision_getter(*place) for place in places]
    return [precisions, *(getattr(_C, f"_get_{name}")() for name in _SWITCHES)]


def _tracing_state() -> list[Any]:
    return [
        _C._dynamo.guards.GlobalStateGuard().__getstate__(),  # grad mode, autocast, default type, threads
        [torch.is_inference_mode_enabled(), _C._is_view_replay_enabled(), torch.get_default_device()],
        [torch.backends.opt_einsum.enabled, torch.backends.opt_einsum.strategy],
        torch._functorch.config.save_config_portable(),
    ]


@cache
def _own_files() -> list[Path]:
    return sorted(Path(__file__).parents[2].rglob("*.py"))


@cache
def _own_source() -> str:
    if not (files := _own_files()):
        raise _Unspellable
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in files)).hexdigest()


def _spelled(value: Any) -> str:
    """The same in every process, and different for values that differ."""
    if type(value) in _LITERALS or isinstance(value, Enum):
        return repr(value)
    if isinstance(value, Node):
        return f"%{value.name}"
    if isinstance(value, (set, frozenset)):
        return f"{{{', '.join(sorted(map(_spelled, value)))}}}"
    if isinstance(value, (list, tuple)):
        parts = value
    elif isinstance(value, Mapping):
        parts = list(value.items())
    elif isinstance(value, slice):
        parts = [value.start, value.stop, value.step]
    elif is_dataclass(value) and type(value).__module__.startswith("ricci."):
        parts = [getattr(value, field.name) for field in fields(value)]
    else:
        raise _Unspellable
    return f"{type(value).__name__}({', '.join(map(_spelled, parts))})"


def _graph(module: GraphModule) -> Iterator[str]:
    """A `ricci.op` is a call with its definition as an argument."""
    if next(module.children(), None) is not None:  # subgraphs, or hooks for saved tensors
        raise _Unspellable
    for node in module.graph.nodes:
        if node.op in ("get_attr", "call_module"):
            raise _Unspellable
        target = _function(node) if node.op == "call_function" else node.target
        notes = node.meta.get("custom"), node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
        yield _spelled([node, node.op, target, node.args, node.kwargs, notes])
        if node.op == "placeholder" and isinstance(x := node.meta.get("example_value"), torch.Tensor):
            yield str(
                [x.shape, x.stride(), x.storage_offset()] if x.layout is torch.strided else None
            )  # symbols


def _function(node: Node) -> str:
    function = node.target
    if isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        if str(function).partition(".")[0] not in _NAMESPACES:
            raise _Unspellable
        return str(function)
    home, name = (getattr(function, field, None) or "" for field in ("__module__", "__qualname__"))
    package = home.partition(".")[0]
    if package not in _PACKAGES or not name:
        raise _Unspellable
    if package != "ricci":
        autograd_cache.check_node_safe(node)
    if not isinstance(function, BuiltinFunctionType | type):  # a wrapper may have taken its name
        code = getattr(function, "__code__", None)
        if code is None or not code.co_filename.startswith(sys.modules[package].__path__[0]):
            raise _Unspellable
    return f"{home}.{name}.{getattr(function, '__name__', '')}"


def _inputs(inputs: Sequence[Any]) -> Iterator[str]:
    storages = set()
    for x in inputs:
        if isinstance(x, torch.SymInt) and x.node.hint is not None:
            yield f"{x} = {x.node.hint}"
            continue
        if type(x) not in (torch.Tensor, torch.nn.Parameter) or x.layout is not torch.strided:
            raise _Unspellable
        # For inputs that share memory, tracing adds guards that an entry does not hold.
        if x.is_nested or x.is_quantized or x.untyped_storage()._cdata in storages:
            raise _Unspellable
        storages.add(x.untyped_storage()._cdata)
        place = x.dtype, x.device, x.shape, x.stride(), x.storage_offset(), x.is_conj(), x.is_neg()
        role = x.requires_grad, x.is_leaf, x._is_view(), x.is_inference(), x.is_leaf and x.grad_dtype
        yield _spelled([type(x).__name__, place, role, x._is_zerotensor()])


def _sizes() -> Iterator[str]:
    """With equal examples and equal knowledge, tracing would add the very guards that the entry holds."""
    shapes = _shapes()
    for symbol, bounds in shapes.var_to_range.items():
        if not (sources := shapes.var_to_sources.get(symbol)):  # it depends on data
            raise _Unspellable
        yield f"{symbol} = {shapes.replace(symbol)} in {bounds}, of {[source.name for source in sources]}"
    yield from sorted(str(guard.expr) for guard in shapes.guards)


def unrestorable_guards(arguments: Sequence[torch.SymInt]) -> list[Any]:
    """An entry holds only the guards on integer arguments: not those on a float, or on a tensor's element."""
    shapes, given = _shapes(), {x.node.expr for x in arguments}
    others = [(s, shapes.replace(s), bounds) for s, bounds in shapes.var_to_range.items() if s not in given]
    return others + [guard.expr for guard in shapes.guards if not guard.expr.free_symbols <= given]


def _shapes() -> Any:
    mode: Any = torch._guards.TracingContext.get().fake_mode
    return mode.shape_env


def _targets(module: GraphModule) -> Iterator[str]:
    values = leaves([node.meta.get("example_value") for node in module.graph.nodes])
    for device in sorted({x.device for x in values if isinstance(x, torch.Tensor)}, key=str):
        target = open_device(device).target
        yield _spelled([device, target.name, target.device, target.capabilities])
        if device.type == "cuda":
            yield _spelled([torch.version.cuda, torch.backends.cudnn.version()])  # type: ignore[no-untyped-call]
