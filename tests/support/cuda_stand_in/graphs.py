"""The driver's functions for graphs, with its structures and its rules, as C function pointers."""

import ctypes
from collections.abc import Callable
from ctypes import c_size_t, c_uint, c_uint64, c_void_p
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import count, pairwise
from typing import Any

from tests.support.cuda_stand_in.functions import Function, Launch
from tests.support.cuda_stand_in.tensor_maps import MAP_BYTES

_EDGES_WITH_DATA = 12030  # in earlier versions cuGraphAddDependencies has one parameter less
_FULL, _PROGRAMMATIC = bytes(8), bytes([1, 0, 1]) + bytes(5)
_INVALID_VALUE = 1


class _NodeParameters(ctypes.Structure):
    """CUDA_KERNEL_NODE_PARAMS_v2"""

    _fields_ = (
        ("function", c_void_p),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("arguments", ctypes.POINTER(c_void_p)),
        ("extra", c_void_p),
        ("kernel", c_void_p),
        ("context", c_void_p),
    )


@dataclass
class _Graph:
    nodes: dict[int, Launch] = field(default_factory=dict)
    before: dict[int, set[int]] = field(default_factory=dict)


class Graphs:
    """An exception cannot cross C, so it waits in `problems`."""

    def __init__(self) -> None:
        self.problems: list[BaseException] = []
        self.failing: set[str] = set()  # functions that give an error, in place of running
        self.graphs: dict[int, _Graph] = {}
        self.instances: dict[int, tuple[int, dict[int, Launch]]] = {}  # its graph, and its nodes in order
        self._handles = count(1)
        out, many = ctypes.POINTER(c_void_p), ctypes.POINTER(c_void_p)
        parameters = ctypes.POINTER(_NodeParameters)
        table: dict[str, tuple[Any, ...]] = {
            "cuGraphCreate": (self._create, out, c_uint),
            "cuGraphAddKernelNode": (self._add_node, out, c_void_p, many, c_size_t, parameters),
            "cuGraphAddDependencies": (self._add_edges, c_void_p, many, many, c_void_p, c_size_t),
            "cuGraphInstantiateWithFlags": (self._instantiate, out, c_void_p, c_uint64),
            "cuGraphExecKernelNodeSetParams": (self._set_node, c_void_p, c_void_p, parameters),
            "cuGraphLaunch": (self._launch, c_void_p, c_void_p),
            "cuGraphExecDestroy": (self.instances.pop, c_void_p),
            "cuGraphDestroy": (self.graphs.pop, c_void_p),
        }
        self._pointers = {name: self._pointer(name, *row) for name, row in table.items()}

    def _pointer(self, name: str, method: Callable[..., object], *types: Any) -> Any:
        def call(*arguments: Any) -> int:
            if name in self.failing:
                return _INVALID_VALUE
            try:
                method(*arguments)
            except BaseException as problem:
                self.problems.append(problem)
                return _INVALID_VALUE
            return 0

        return ctypes.CFUNCTYPE(ctypes.c_int, *types)(call)

    def address_of(self, name: str, version: int) -> int:
        assert version >= _EDGES_WITH_DATA or name != "cuGraphAddDependencies"
        return ctypes.cast(self._pointers[name], c_void_p).value

    def _create(self, out: Any, flags: int) -> None:
        assert not flags
        out[0] = handle = next(self._handles)
        self.graphs[handle] = _Graph()

    def _add_node(self, out: Any, graph: int, before: Any, length: int, parameters: Any) -> None:
        out[0] = node = next(self._handles)
        self.graphs[graph].nodes[node] = _copied(parameters.contents)
        self.graphs[graph].before[node] = {before[i] for i in range(length)}

    def _add_edges(self, handle: int, starts: Any, ends: Any, data: int | None, length: int) -> None:
        graph = self.graphs[handle]
        for i in range(length):
            kind = ctypes.string_at(data, 8) if data else _FULL  # driver 580 reads only the first
            assert kind in (_FULL, _PROGRAMMATIC) and starts[i] in graph.nodes
            assert kind == _FULL or graph.nodes[ends[i]].function.waits, "a kernel starts early, unawares"
            graph.before[ends[i]].add(starts[i])

    def _instantiate(self, out: Any, handle: int, flags: int) -> None:
        graph = self.graphs[handle]
        order = list(TopologicalSorter(graph.before).static_order())
        assert all(a in graph.before[b] for a, b in pairwise(order)), "kernels may run at once"
        out[0] = instance = next(self._handles)
        self.instances[instance] = handle, {node: graph.nodes[node] for node in order}

    def _set_node(self, instance: int, node: int, parameters: Any) -> None:
        graph, nodes = self.instances[instance]
        assert node in self.graphs[graph].nodes
        nodes[node] = _copied(parameters.contents)

    def _launch(self, instance: int, stream: int | None) -> None:
        for launch in self.instances[instance][1].values():
            launch.run()


def _copied(parameters: _NodeParameters) -> Launch:
    function = Function.every[parameters.function]
    assert not (parameters.extra or parameters.kernel or parameters.context)
    assert parameters.grid[0] and parameters.grid[1:] == parameters.block[1:] == [1, 1]
    sizes = [8] * function.words + [MAP_BYTES] * function.maps
    arguments = b"".join(ctypes.string_at(parameters.arguments[i], size) for i, size in enumerate(sizes))
    return Launch(function, arguments, parameters.grid[0], parameters.block[0], parameters.shared_bytes)
