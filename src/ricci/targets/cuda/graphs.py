"""Replays a chain of kernels as a CUDA graph, on the caller's own memory.

A graph holds its kernels' arguments, so one serves one set of addresses. Allocators soon repeat themselves,
and a few graphs cover that. For any other call, only the nodes whose arguments differ are patched.
"""

import ctypes
import struct
import threading
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from ctypes import c_size_t, c_uint, c_uint64, c_void_p
from itertools import compress, count, pairwise
from operator import ne
from typing import Any, Protocol

from ricci.errors import Error, TargetError
from ricci.targets.cuda.tensor_maps import TensorMap
from ricci.targets.device import Chain, Entry, slots

_MOST_GRAPHS = 8
_REMEMBERED_CALLS = 64
_VERSION = 12030  # the first whose edges carry data
_SIGNATURES = {
    "cuGraphCreate": (c_void_p, c_uint),
    "cuGraphAddKernelNode": (c_void_p, c_void_p, c_void_p, c_size_t, c_void_p),
    "cuGraphAddDependencies": (c_void_p, c_void_p, c_void_p, c_void_p, c_size_t),
    "cuGraphInstantiateWithFlags": (c_void_p, c_void_p, c_uint64),
    "cuGraphExecKernelNodeSetParams": (c_void_p, c_void_p, c_void_p),
    "cuGraphLaunch": (c_void_p, c_void_p),
    "cuGraphExecDestroy": (c_void_p,),
    "cuGraphDestroy": (c_void_p,),
}
# CUDA_KERNEL_NODE_PARAMS: function, grid, block, shared bytes, table of arguments, and three unused pointers.
_NODE = struct.Struct("<Q7I4xQ24x")
# CUgraphEdgeData: the port that it leaves, the port that it enters, and its type.
_FULL_EDGE, _PROGRAMMATIC_EDGE = struct.pack("3B5x", 0, 0, 0), struct.pack("3B5x", 1, 0, 1)


class Driver(Protocol):
    """What graphs need of a device."""

    overlaps_kernels: bool

    def address_of(self, name: str, version: int = ...) -> int: ...
    def entered(self) -> AbstractContextManager[object]: ...
    def is_capturing(self, queue: Any) -> bool: ...
    def load(self, entry: Entry) -> Any: ...
    def tensor_maps(self, entry: Entry) -> list[TensorMap]: ...


class Replayer:
    """A `ChainLauncher`. It declines the first call, since many sizes are never seen again."""

    def __init__(self, driver: Driver, chain: Chain) -> None:
        self._driver, self._chain = driver, chain
        self._pack = struct.Struct(slots(chain.wiring.handles, chain.wiring.numbers)).pack
        self._address_bytes = 8 * chain.wiring.handles
        self._lock = threading.Lock()  # a graph must not be patched between another call's patch and launch
        self._has_run = self._has_failed = False
        self._nodes: _Nodes | None = None
        # Both are by addresses, the latest last.
        self._graphs: OrderedDict[bytes, _Graph] = OrderedDict()
        self._displaced: OrderedDict[bytes, None] = OrderedDict()

    def __call__(self, values: Sequence[Any], stream: int) -> bool:
        if self._has_failed or self._driver.is_capturing(stream):
            return False
        if not self._has_run:
            self._has_run = True
            return False
        given = self._pack(*values)
        with self._lock, self._driver.entered():
            try:
                self._graph_for(given).launch(given, stream)
            except TargetError as error:  # nothing has run, and plain launches will report a broken device
                self._has_failed = True
                self._graphs.clear()
                warnings.warn(f"{error}. These kernels are launched one by one.", stacklevel=2)
                return False
        return True

    def _graph_for(self, given: bytes) -> "_Graph":
        """Addresses earn a graph of their own by coming back. New ones take over the stalest."""
        graphs, addresses = self._graphs, given[: self._address_bytes]
        if addresses in graphs:
            graphs.move_to_end(addresses)
        elif not graphs or (addresses in self._displaced and len(graphs) < _MOST_GRAPHS):
            self._nodes = self._nodes or _Nodes(self._driver, self._chain)
            graphs[addresses] = _Graph(self._nodes, given)
        else:
            stale, graphs[addresses] = graphs.popitem(last=False)
            self._displaced[stale] = None
            if len(self._displaced) > _REMEMBERED_CALLS:
                self._displaced.popitem(last=False)
        return graphs[addresses]


class _Kernel:
    """The description of a node. The driver copies it, so one serves all the nodes that run a kernel."""

    def __init__(self, driver: Driver, entry: Entry, blocks: int) -> None:
        self.waits, self._maps = entry.waits, driver.tensor_maps(entry)
        arguments = entry.buffers + len(entry.numbers)
        self._arguments = (c_uint64 * arguments)()
        first = ctypes.addressof(self._arguments)
        pointers = [*range(first, first + 8 * arguments, 8), *(m.address for m in self._maps)]
        self._table = (c_uint64 * len(pointers))(*pointers)
        shape = blocks, 1, 1, entry.threads, 1, 1, entry.shared_bytes * entry.is_pooled
        packed = _NODE.pack(int(driver.load(entry)), *shape, ctypes.addressof(self._table))
        self._description = (c_uint64 * (_NODE.size // 8)).from_buffer_copy(packed)

    def described(self, words: list[int]) -> int:
        self._arguments[:] = words  # type: ignore[assignment]
        for tensor_map in self._maps:
            _check(tensor_map.aim(words), "cuTensorMapEncodeTiled")
        return ctypes.addressof(self._description)


class _Nodes:
    """What all the graphs of a chain share. An argument is a word that the call gives, plus an offset."""

    def __init__(self, driver: Driver, chain: Chain) -> None:
        self.driver, wiring = driver, chain.wiring
        self._functions: dict[str, Callable[..., int]] = {
            name: ctypes.CFUNCTYPE(ctypes.c_int, *types)(driver.address_of(name, _VERSION))
            for name, types in _SIGNATURES.items()
        }
        given = wiring.handles + len(wiring.numbers)
        sources = [*((word, 0) for word in range(given)), *zip(wiring.hosts, chain.offsets)]
        kernels = [_Kernel(driver, entry, blocks) if blocks > 0 else None for entry, blocks in chain.kernels]
        self.steps = [
            (kernel, [sources[place] for place in places])
            for number, places in wiring.steps
            if (kernel := kernels[number])
        ]
        self.users: list[set[int]] = [set() for _ in range(given)]  # the steps that depend on each word
        for step, (_, arguments) in enumerate(self.steps):
            for word, _ in arguments:
                self.users[word].add(step)

    def described(self, step: int, words: Sequence[int]) -> int:
        kernel, arguments = self.steps[step]
        return kernel.described([words[word] + offset for word, offset in arguments])

    def call(self, name: str, *arguments: object) -> None:
        _check(self._functions[name](*arguments), name)

    def created(self, name: str, *arguments: object) -> int | None:
        handle = c_void_p()
        self.call(name, ctypes.byref(handle), *arguments)
        return handle.value

    def destroy(self, name: str, handle: int | None) -> None:
        """A graph that is still running is freed when it ends."""
        with suppress(Error), self.driver.entered():
            self.call(name, handle)


class _Graph:
    def __init__(self, nodes: _Nodes, given: bytes) -> None:
        self._nodes, self._given, words = nodes, given, _words(given)
        graph = nodes.created("cuGraphCreate", 0)  # it stays, since its nodes name those of the instance
        weakref.finalize(self, nodes.destroy, "cuGraphDestroy", graph).atexit = False
        self._handles = [
            nodes.created("cuGraphAddKernelNode", graph, None, 0, nodes.described(step, words))
            for step in range(len(nodes.steps))
        ]
        # One at a time: of several, driver 580 gives each the kind of the first.
        for ends, (kernel, _) in zip(pairwise(map(c_void_p, self._handles)), nodes.steps[1:]):
            edge = _PROGRAMMATIC_EDGE if nodes.driver.overlaps_kernels and kernel.waits else _FULL_EDGE
            nodes.call("cuGraphAddDependencies", graph, *map(ctypes.byref, ends), edge, 1)
        self._instance = nodes.created("cuGraphInstantiateWithFlags", graph, 0)
        weakref.finalize(self, nodes.destroy, "cuGraphExecDestroy", self._instance).atexit = False

    def launch(self, given: bytes, stream: int) -> None:
        if given != self._given:
            self._patch(given)
        self._nodes.call("cuGraphLaunch", self._instance, stream)

    def _patch(self, given: bytes) -> None:
        """Launches that are under way keep their arguments."""
        nodes, words = self._nodes, _words(given)
        changed = compress(count(), map(ne, words, _words(self._given))) if self._given else range(len(words))
        steps = set().union(*(nodes.users[word] for word in changed))
        self._given = b""  # if this is interrupted, the next call patches everything
        for step in steps:
            description = nodes.described(step, words)
            nodes.call("cuGraphExecKernelNodeSetParams", self._instance, self._handles[step], description)
        self._given = given


def _words(packed: bytes) -> list[int]:
    return memoryview(packed).cast("Q").tolist()


def _check(status: int, name: str) -> None:
    if status:
        raise TargetError(f"CUDA cannot replay a graph: {name} gave error {status}")
