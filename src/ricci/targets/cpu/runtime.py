"""Loads and calls compiled kernels."""

import ctypes
import os
import struct
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ricci import forks
from ricci.errors import TargetError
from ricci.host import cores
from ricci.ir.kernel import CACHE_LINE
from ricci.native import load_library
from ricci.targets.cpu import chains, machine
from ricci.targets.cpu.compiler import find_compiler
from ricci.targets.device import Chain, ChainLauncher, Device, Entry, Launcher, Target, slots
from ricci.targets.dialect import ENTRY


class _Scratch(threading.local):
    """Packing space. Each calling thread keeps its own, so that its pages are touched only once."""

    size = address = 0

    def reserve(self, size: int) -> int:
        if size > self.size:
            self.memory = np.empty(size + CACHE_LINE, np.uint8)
            self.size, self.address = size, -(-self.memory.ctypes.data // CACHE_LINE) * CACHE_LINE
        return self.address


_scratch = _Scratch()


def open_library(image: bytes) -> ctypes.CDLL:
    try:
        return load_library(image)
    except OSError as error:
        cure = "TMPDIR must have room, and allow programs to run."
        raise TargetError(f"cannot load a compiled kernel: {error}. {cure}") from None


def compile_kernel(source: str, architecture: machine.Architecture) -> bytes:
    compiler = find_compiler()
    return compiler.library(
        source, [f"-m{f}" for f in architecture.features] + ["-fopenmp"] * compiler.has_openmp
    )


def _close_with(function: Any, library: ctypes.CDLL) -> None:
    if os.name == "posix":
        weakref.finalize(function, ctypes.CDLL(None).dlclose, ctypes.c_void_p(library._handle)).atexit = False


class CpuDevice(Device):
    most_kept = 2048  # each takes five of the 65,530 mappings that Linux allows a process

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target

    @property
    def description(self) -> str:
        compiler = find_compiler()
        threads = f"{cores()} cores" if compiler.has_openmp else "one thread (the compiler has no OpenMP)"
        return f"{threads}, {compiler.command[0]}"

    def _load(self, entry: Entry) -> Any:
        assert self.target.precompile
        library = open_library(self.target.precompile(entry.source))
        function = library[ENTRY]
        function.restype = None
        if self._loaded:  # the first stays, and with it OpenMP's library, whose threads live on
            _close_with(function, library)
        return function

    def launcher(self, entry: Entry, blocks: int) -> Launcher:
        function, scratch = self.load(entry), entry.shared_bytes
        pack = struct.Struct(entry.slots + "qqQ").pack

        def launch(arguments: Sequence[Any], thread_count: Callable[[], int]) -> None:
            # The team keeps its size even for few blocks, since resizing it restarts threads.
            threads = 1 if blocks == 1 or forks.lost_openmp else thread_count()
            function(pack(*arguments, blocks, threads, scratch and _scratch.reserve(scratch * threads)))

        return launch

    def chain_launcher(self, chain: Chain) -> ChainLauncher:
        functions = [self.load(entry) for entry, _ in chain.kernels]
        run, tables = self.load(chains.RUNNER), chains.tables(chain, functions)
        pack = struct.Struct(slots(chain.wiring.handles, chain.wiring.numbers) + "qQ").pack
        scratch = max(entry.shared_bytes for entry, _ in chain.kernels)

        def launch(values: Sequence[Any], thread_count: Callable[[], int]) -> bool:
            threads = 1 if forks.lost_openmp else thread_count()
            run(*tables, pack(*values, threads, scratch and _scratch.reserve(scratch * threads)))
            return True

        vars(launch)["kernels"] = functions  # the tables hold only their addresses
        return launch
