"""A device that cross-compiles the C for aarch64 and runs each kernel under QEMU."""

import ctypes
import struct
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ricci import targets
from ricci.targets.cpu.compiler import FLAGS, GCC_FLAG
from ricci.targets.device import Accelerator, Entry, Handle, Launcher
from ricci.targets.dialect import ENTRY

COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
_MEMORY_BYTES = 1 << 22
# Device memory is one block that passes through the program. A handle is an offset into it.
_MAIN = f"""
#include <stdio.h>
#include <stdlib.h>
static char memory[{_MEMORY_BYTES}] __attribute__((aligned(64)));
int main(int count, char** words) {{
  unsigned long slots[64];
  const int buffers = atoi(words[1]), all = atoi(words[2]);
  fread(slots, 8, all, stdin);
  fread(memory, 1, sizeof memory, stdin);
  for (int i = 0; i < buffers; ++i) slots[i] += (unsigned long)memory;
  slots[all - 1] += (unsigned long)memory;
  {ENTRY}((void*)slots);
  return fwrite(memory, 1, sizeof memory, stdout) != sizeof memory;
}}
"""


class EmulatedAarch64(Accelerator):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.target = targets.find_target("cpu:aarch64")
        self._folder, self._memory, self._used = folder, bytearray(b"\xff" * _MEMORY_BYTES), 0

    @property
    def description(self) -> str:
        return EMULATOR

    def _load(self, entry: Entry) -> Path:
        program = self._folder / f"kernel{abs(hash(entry.source))}"
        command = [COMPILER, *FLAGS, GCC_FLAG, "-static", "-x", "c", "-", "-o", str(program), "-lm"]
        subprocess.run(command, input=entry.source + _MAIN, text=True, check=True)
        return program

    def launcher(self, entry: Entry, blocks: int) -> Launcher:
        def launch(arguments: Sequence[Any], queue: Any) -> None:
            slots = struct.pack(entry.slots + "qqQ", *arguments, blocks, 1, self.allocate(entry.shared_bytes))
            command = [EMULATOR, str(self.load(entry)), str(entry.buffers), str(len(slots) // 8)]
            done = subprocess.run(command, input=slots + self._memory, capture_output=True, check=True)
            self._memory[:] = done.stdout

        return launch

    def allocate(self, size: int) -> Handle:
        start, self._used = self._used, self._used + -(-size // 64) * 64
        assert self._used <= _MEMORY_BYTES
        return start

    def free(self, memory: Handle) -> None:
        """A device serves one test, so nothing is reused."""

    def upload(self, memory: Handle, array: NDArray[Any]) -> None:
        self._memory[memory : memory + array.nbytes] = array.tobytes()

    def download(self, array: NDArray[Any], memory: Handle) -> None:
        ctypes.memmove(array.ctypes.data, bytes(self._memory[memory : memory + array.nbytes]), array.nbytes)

    def synchronize(self) -> None:
        """A launch returns only when its kernel has finished."""
