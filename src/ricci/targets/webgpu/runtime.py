"""Runs WGSL on one adapter of wgpu: a GPU if there is one, or the one that WGPUPY_WGPU_ADAPTER_NAME names."""

import os
import struct
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ricci.errors import AllocationError, LimitError, TargetError
from ricci.schedules.capabilities import Capabilities
from ricci.targets.device import Accelerator, Entry, Handle, Launcher, Target, slots
from ricci.targets.dialect import ENTRY
from ricci.targets.legalize.constants import GRID_ROW, constant_words
from ricci.targets.webgpu.commands import Commands
from ricci.targets.webgpu.dialect import Wgsl
from ricci.targets.webgpu.native import bind_group, trusted_module

_CELL = 16  # bytes; the last cell of an array is read whole
_PREFERRED = ("CPU", "Unknown", "IntegratedGPU", "DiscreteGPU")
_MOST_GROUPS = 4096
_listing = threading.Lock()


class Api(NamedTuple):
    target: str
    name: str  # in wgpu
    cure: str
    system: str = ""  # the only one that has it, as `sys.platform` says


VULKAN = Api(
    "vulkan", "Vulkan", "Install your GPU's Vulkan driver, or lavapipe (`apt install mesa-vulkan-drivers`)."
)
DIRECTX = Api("directx:wgsl", "D3D12", "It needs Windows 10 or later.", "win32")
METAL = Api("metal:wgsl", "Metal", "It needs macOS.", "darwin")


class Part(NamedTuple):
    buffer: Any
    offset: int
    size: int


def target_for(api: Api, shared_bytes: int = 32 << 10, buffers: int = 28, cores: int = 32) -> Target:
    capabilities = Capabilities(
        cores,
        128,
        block_threads=256,
        core_threads=2048,
        shared_bytes=min(48 << 10, shared_bytes),
        buffers=buffers,
        cuts_loops=api is VULKAN,  # a package may meet lavapipe
        has_float64=False,
    )
    return Target(api.target, capabilities, Wgsl(divides_cells=api is VULKAN), has_addresses=False)


def target_here(api: Api) -> Target:
    """This machine's, or without an adapter a typical one."""
    try:
        return WebGpuDevice.of(api).target
    except TargetError:
        return target_for(api)


def _adapters(wgpu: Any, api: Api) -> list[Any]:
    if api.system not in ("", sys.platform):  # asking would load every graphics driver
        return []
    # Mesa asks Wayland for the display's GPU, and Wayland complains on stderr unless this variable is set.
    with _listing:
        if is_unset := "XDG_RUNTIME_DIR" not in os.environ:
            os.environ["XDG_RUNTIME_DIR"] = os.devnull
        try:
            return [a for a in wgpu.gpu.enumerate_adapters_sync() if a.info["backend_type"] == api.name]
        finally:
            if is_unset:
                del os.environ["XDG_RUNTIME_DIR"]


def _choose_adapter(wgpu: Any, api: Api) -> Any:
    wanted = os.environ.get("WGPUPY_WGPU_ADAPTER_NAME", "")
    if not (adapters := _adapters(wgpu, api)):
        raise TargetError(f"wgpu found no {api.name} adapter. {api.cure}")
    if not (named := [adapter for adapter in adapters if wanted in adapter.summary]):
        listed = ", ".join(adapter.summary for adapter in adapters)
        raise TargetError(f"WGPUPY_WGPU_ADAPTER_NAME is {wanted!r}, but the {api.name} adapters are {listed}")
    kinds = {kind: rank for rank, kind in enumerate(_PREFERRED)}
    return max(named, key=lambda adapter: kinds.get(adapter.info["adapter_type"], 1))


class WebGpuDevice(Accelerator):
    most_kept = 2048

    @classmethod
    @cache
    def of(cls, api: Api) -> Self:
        """Buffers belong to one device, so there is one for each interface."""
        return cls(api)

    def __init__(self, api: Api) -> None:
        super().__init__()
        try:
            import wgpu
        except ImportError:
            raise TargetError(
                f"the {api.target.partition(':')[0]} target needs wgpu."
                " Install Ricci's `vulkan` extra: pip install 'ricci[vulkan]'."
            ) from None
        self._wgpu: Any = wgpu
        self._adapter = adapter = _choose_adapter(wgpu, api)
        self._limits, self.is_gpu = adapter.limits, adapter.info["adapter_type"] != "CPU"
        self.largest_array = self._limits["max-storage-buffer-binding-size"]
        # No interface of wgpu counts cores, and too many blocks cost less than too few.
        cores = {"DiscreteGPU": 128, "CPU": os.cpu_count() or 1}.get(adapter.info["adapter_type"], 32)
        limits = (
            self._limits["max-compute-workgroup-storage-size"],
            self._limits["max-storage-buffers-per-shader-stage"],
        )
        target = target_for(api, *limits, cores)
        capabilities = replace(target.capabilities, cuts_loops=adapter.info["vendor"] == "llvmpipe")
        self.target = replace(target, capabilities=capabilities, device=self.description)
        self.flush_bytes = min(256 << 20, self.largest_array) * self.is_gpu
        # Metal stamps a pass without work with 0, and allows only 32 sets of stamps at once.
        self._has_clock = "timestamp-query" in adapter.features and api is not METAL
        self._lock = threading.RLock()  # wgpu reports errors to whichever thread asks next
        self._groups: dict[Any, Any] = {}  # by a kernel and its arrays; a new one costs several launches

    @property
    def description(self) -> str:
        return f"{self._adapter.info['device']} ({self._adapter.info['description']})"

    @cached_property
    def _device(self) -> Any:
        features = ["timestamp-query"] * self._has_clock
        try:
            return self._adapter.request_device_sync(required_features=features, required_limits=self._limits)
        except RuntimeError as error:
            raise TargetError(f"wgpu cannot open {self.description}: {str(error)[:2000]}") from None

    @cached_property
    def _commands(self) -> Commands:
        return Commands(self._wgpu, self._device)

    @contextmanager
    def _reporting(self, doing: str) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (self._wgpu.GPUError, self._wgpu.GPUPipelineError) as error:
            raise _failure(doing, error) from None

    def _load(self, entry: Entry) -> Any:
        kinds = [{"type": "uniform", "has_dynamic_offset": True}, *[{"type": "storage"}] * entry.buffers]
        with self._reporting("building a kernel"):
            device, stage = self._device, self._wgpu.ShaderStage.COMPUTE
            entries = [{"binding": n, "visibility": stage, "buffer": kind} for n, kind in enumerate(kinds)]
            layout = device.create_bind_group_layout(entries=entries)
            return layout, device.create_compute_pipeline(
                layout=device.create_pipeline_layout(bind_group_layouts=[layout]),
                compute={"module": trusted_module(device, entry.source), "entry_point": ENTRY},
            )

    def _new_group(self, layout: Any, constant_bytes: int, arrays: Sequence[Part]) -> Any:
        if (needed := max((part.size for part in arrays), default=0)) > (largest := self.largest_array):
            raise LimitError(
                f"an array of {needed:,} bytes is past the limit of {self.description}, {largest:,}"
            )
        if len(self._groups) >= _MOST_GROUPS:
            self._groups.clear()
        constants = Part(self._commands.constants, 0, constant_bytes)
        group = self._groups[layout, *arrays] = bind_group(self._device, layout, [constants, *arrays])
        return group

    def launcher(self, entry: Entry, blocks: int) -> Launcher:
        dispatch = self.dispatcher(entry, (min(blocks, GRID_ROW), -(-blocks // GRID_ROW)))
        pack, size = struct.Struct(slots(1, entry.numbers)).pack, 4 * constant_words(len(entry.numbers))

        def launch(arguments: Sequence[Any], queue: Any) -> None:
            dispatch(pack(blocks, *arguments[entry.buffers :]).ljust(size, b"\0"), arguments[: entry.buffers])

        return launch

    def dispatcher(self, entry: Entry, grid: tuple[int, int]) -> Callable[[bytes, Sequence[Part]], None]:
        """It takes the constants and the arrays. A package brings its own layout of them."""
        if grid[1] > self._limits["max-compute-workgroups-per-dimension"]:
            raise LimitError(
                f"a kernel needs {grid[0] * grid[1]:,} blocks, more than {self.description} can number"
            )
        (layout, pipeline), groups, lock = self.load(entry), self._groups, self._lock
        record, failures = self._commands.dispatch, self._wgpu.GPUError

        def dispatch(constants: bytes, arrays: Sequence[Part]) -> None:
            try:
                with lock:
                    group = groups.get((layout, *arrays)) or self._new_group(layout, len(constants), arrays)
                    record(pipeline, group, constants, grid)
            except failures as error:
                raise _failure("launching a kernel", error) from None

        return dispatch

    def allocate(self, size: int) -> Handle:
        size, usage = _whole_cells(size), self._wgpu.BufferUsage
        if size > (most := self._limits["max-buffer-size"]):
            raise LimitError(f"a buffer of {size:,} bytes is past the limit of {self.description}, {most:,}")
        with self._reporting(f"allocating {size:,} bytes"):
            uses = usage.STORAGE | usage.COPY_SRC | usage.COPY_DST
            return Part(self._device.create_buffer(size=size, usage=uses), 0, size)

    def part(self, memory: Handle, offset: int, size: int) -> Handle:
        return Part(memory.buffer, memory.offset + offset, _whole_cells(size)) if size else memory

    def free(self, memory: Handle) -> None:
        """A buffer goes with its last reference, which a waiting command may hold."""
        self._groups.clear()

    def upload(self, memory: Handle, array: NDArray[Any]) -> None:
        content = array.reshape(-1).view(np.uint8)
        with self._reporting("copying to the device"):
            self._commands.submit()
            padded = np.pad(content, (0, -len(content) % 4)) if len(content) % 4 else content
            self._device.queue.write_buffer(memory.buffer, memory.offset, padded)

    def download(self, array: NDArray[Any], memory: Handle) -> None:
        content = array.reshape(-1).view(np.uint8)
        with self._reporting("copying from the device"):
            self._commands.submit()
            read = self._device.queue.read_buffer(memory.buffer, memory.offset, _whole_cells(len(content)))
        content[:] = np.frombuffer(read, np.uint8, len(content))

    def mark(self, queue: Any) -> Any:
        if not self._has_clock:
            self.synchronize()
            return super().mark(queue)
        with self._reporting("timing a kernel"):
            return self._commands.stamp()

    def seconds_between(self, start: Any, stop: Any) -> float:
        if isinstance(start, float):
            return super().seconds_between(start, stop)
        with self._reporting("timing a kernel"):
            return self._commands.seconds_between(start, stop)

    def synchronize(self) -> None:
        with self._reporting("waiting for the device"):
            self._commands.wait()


def _failure(doing: str, error: Exception) -> Exception:
    kind = AllocationError if isinstance(error, MemoryError) else TargetError
    return kind(f"wgpu failed while {doing}: {str(error)[:2000]}")


def _whole_cells(size: int) -> int:
    return max(_CELL, size + -size % _CELL)
