"""Gathers commands into few submissions, since each takes the host longer than most kernels last."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ricci.targets.webgpu.native import dispatch_recorder, tick_seconds, wait_until_idle

_BATCH = 64  # kernels, or timestamps
_CONSTANT_BYTES = 1 << 20
_CONSTANT_STEP = 256  # bytes; the most that a device may ask of a uniform buffer's offset


@dataclass
class _Clock:
    """The timestamps of one submission."""

    queries: Any
    used: int = 0
    ticks: list[int] = field(default_factory=list)


class Stamp(NamedTuple):
    clock: _Clock
    number: int


class Commands:
    def __init__(self, wgpu: Any, device: Any) -> None:
        self._usage, self._device = wgpu.BufferUsage, device
        self._encoder: Any = None
        self._clock: _Clock | None = None
        self._work: Any = None  # the open pass. wgpu puts barriers between its kernels
        self._kernels, self._record = 0, dispatch_recorder()
        # The constants of all launches lie in one buffer, so that new numbers need no new bind group.
        self.constants = device.create_buffer(
            size=_CONSTANT_BYTES, usage=self._usage.UNIFORM | self._usage.COPY_DST
        )
        self._offsets: dict[bytes, int] = {}
        self._sent, self._unsent = 0, bytearray()

    def _pass(self, **options: Any) -> Any:
        self._end_pass()
        self._encoder = self._encoder or self._device.create_command_encoder()
        return self._encoder.begin_compute_pass(**options)

    def _end_pass(self) -> None:
        work, self._work = self._work, None
        if work:
            work.end()

    def _place(self, constants: bytes) -> int:
        if self._sent + len(self._unsent) + len(constants) > _CONSTANT_BYTES:
            self.submit()
            self._offsets, self._sent = {}, 0
        offset = self._offsets[constants] = self._sent + len(self._unsent)
        self._unsent += constants + bytes(-len(constants) % _CONSTANT_STEP)
        return offset

    def dispatch(self, pipeline: Any, bindings: Any, constants: bytes, grid: tuple[int, int]) -> None:
        """A kernel stays with the mark before it, or its time would hold the host's."""
        if self._kernels >= _BATCH and not self._clock:
            self.submit()
        if (offset := self._offsets.get(constants)) is None:
            offset = self._place(constants)
        self._work = self._work or self._pass()
        self._kernels += 1
        self._record(self._work, pipeline, bindings, offset, grid)

    def stamp(self) -> Stamp:
        if self._clock and self._clock.used == _BATCH:
            self.submit()
        clock = self._clock = self._clock or _Clock(
            self._device.create_query_set(type="timestamp", count=_BATCH)
        )
        self._pass(timestamp_writes={"query_set": clock.queries, "end_of_pass_write_index": clock.used}).end()
        clock.used += 1
        return Stamp(clock, clock.used - 1)

    def submit(self) -> None:
        encoder, self._encoder, self._clock, self._kernels = self._encoder, None, None, 0
        self._end_pass()
        if unsent := self._unsent:
            self._device.queue.write_buffer(self.constants, self._sent, unsent)
            self._sent, self._unsent = self._sent + len(unsent), bytearray()
        if encoder:
            self._device.queue.submit([encoder.finish()])

    def wait(self) -> None:
        self._encoder = self._encoder or self._device.create_command_encoder()  # uploads go with a submission
        self.submit()
        wait_until_idle(self._device)

    def _ticks(self, stamp: Stamp) -> int:
        clock = stamp.clock
        if not clock.ticks:
            self.submit()
            usage = self._usage.QUERY_RESOLVE | self._usage.COPY_SRC
            resolved = self._device.create_buffer(size=8 * clock.used, usage=usage)
            self._encoder = self._device.create_command_encoder()
            self._encoder.resolve_query_set(clock.queries, 0, clock.used, resolved, 0)
            self.submit()
            clock.ticks = np.frombuffer(self._device.queue.read_buffer(resolved), np.uint64).tolist()
        return clock.ticks[stamp.number]

    def seconds_between(self, start: Stamp, stop: Stamp) -> float:
        return (self._ticks(stop) - self._ticks(start)) * tick_seconds(self._device)
