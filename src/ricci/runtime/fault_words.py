"""Faults that a device's kernels report after their call has returned."""

import copy
import ctypes
import itertools
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import ClassVar

from ricci import forks, targets
from ricci.ir.tensor import Fault
from ricci.targets.device import Accelerator, CopiedWord

_WORDS_BETWEEN_SWEEPS = 256


class FaultWord:
    """Where the kernels of one executable report a fault while the host runs on."""

    every: ClassVar[list["FaultWord"]] = []  # twins, since a fault must outlive its op until it is seen
    _made = itertools.count(1)

    def __init__(self, device: Accelerator, faults: Sequence[Fault]) -> None:
        self.handle, self._word = device.mapped_word()
        self._faults, self._original = faults, weakref.ref(self)
        self.every.append(copy.copy(self))
        for twin in list(self.every) if next(self._made) % _WORDS_BETWEEN_SWEEPS == 0 else ():
            # Reading such a word waits for its kernels. A mapped one may yet be written, by a captured graph.
            if isinstance(twin._word, CopiedWord) and not (twin._original() or twin._word.value):
                with suppress(ValueError):  # another thread was quicker
                    self.every.remove(twin)

    def check(self) -> None:
        if number := self._word.value:
            self._word.value = 0
            # The call that failed is gone, so variable sizes are shown by name.
            raise self._faults[number - 1].exception(str)

    @staticmethod
    def forget_all() -> None:
        """A forked child cannot read them, though it may call their ops on the host."""
        while FaultWord.every:
            if word := FaultWord.every.pop()._original():
                word._word = ctypes.c_int32()


forks.in_child(FaultWord.forget_all)


def synchronize() -> None:
    """Waits for every device that Ricci has used, and raises a fault that a kernel has reported."""
    for device in targets.open_accelerators():
        device.synchronize()
    for word in list(FaultWord.every):
        word.check()
