"""Loads a shared library from its bytes. The copy is private, so that nothing done later can harm it."""

import ctypes
import os
from contextlib import suppress

from ricci import leftovers


def load_library(image: bytes) -> ctypes.CDLL:
    """From memory where that can be done, so that no folder need be writable or allow programs to run."""
    if hasattr(os, "memfd_create"):
        with suppress(OSError):
            return _from_memory(image)
    with leftovers.scratch_folder() as folder:
        (path := folder / "kernel.so").write_bytes(image)
        return ctypes.CDLL(str(path))


def _from_memory(image: bytes) -> ctypes.CDLL:
    with open(os.memfd_create("ricci"), "wb") as file:
        file.write(image)
        file.flush()
        # The loader knows libraries by their paths, and a descriptor's number comes back. So each path
        # spells random bits, in steps that lead nowhere. A count would start again if this module did.
        steps = f"{int.from_bytes(os.urandom(12)):096b}".replace("0", "/").replace("1", "./")
        return ctypes.CDLL(f"/proc/self/fd/{steps}{file.fileno()}")
