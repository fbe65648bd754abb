"""HIP's runtime for a package's library: the stand-in, behind C symbols, with real code objects."""

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, c_int, c_size_t, c_void_p
from functools import cache
from typing import Any

import pytest

from ricci.aot import architectures, building, packaging
from ricci.aot.listing import Listing
from ricci.aot.loading import instance
from ricci.aot.loading import package as loading
from ricci.aot.routine import Routine
from ricci.targets.hip import driver
from ricci.targets.hip.compiler import compile_code_object
from tests.support.hip_stand_in.runtime import Runtime, code_object, exported
from tests.support.jump_table import jump_table

# A library under test is told to open this name, so that a real runtime in the process is left alone.
_REAL_NAME, _OWN_NAME = b"libamdhip64.so.7\0", b"libmockhip6.so.7\0"
_ELF_HEADER_BYTES, _DEVICE_ORDINAL, _INVALID_VALUE = 64, 9, 1


class MockHip(Runtime):
    """The latest that was made serves every library."""

    def __init__(self, architecture: str) -> None:
        super().__init__(architecture)
        self.modules: set[int] = set()
        self._texts: dict[bytes, bytes] = {}  # by code object
        for number, name in enumerate(_FUNCTIONS):
            _shim()[number] = ctypes.cast(self._callbacks[name], c_void_p)

    def learn(self, routines: Sequence[Routine]) -> None:
        for routine in (routine for routine in routines if routine.target.startswith("hip:")):
            architecture = architectures.architecture_of(routine.target)
            for source in (launch.entry.source for launch in Listing(routine).launches):
                self._texts[compile_code_object(source, architecture)] = code_object(source, architecture)

    def serve(self, patch: pytest.MonkeyPatch) -> None:
        """From now on `ricci.package` and `ricci.load` meet this GPU."""

        def build(name, routines, programs):
            self.learn(routines)
            return building.build(name, routines, programs)

        patch.setattr(packaging, "build", build)
        patch.setattr(loading, "open_library", lambda code, name: instance.open_library(mocked(code), name))
        patch.setattr(driver, "open_driver", lambda: driver.Driver(self.library))

    @exported(POINTER(c_void_p), c_void_p)
    def hipModuleLoadData(self, module, image):
        alike = (code for code in self._texts if code.startswith(ctypes.string_at(image, _ELF_HEADER_BYTES)))
        code = next(code for code in alike if code == ctypes.string_at(image, len(code)))
        super().hipModuleLoadData(module, self._texts[code])
        self.modules.add(module[0])

    @exported(c_void_p)
    def hipModuleUnload(self, module):
        self.modules.remove(module)

    @exported(c_void_p)
    def hipStreamSynchronize(self, stream):
        assert stream not in self.captured, "hipErrorStreamCaptureUnsupported"

    @exported(c_void_p, c_void_p, c_size_t, c_int, c_void_p)
    def hipMemcpyAsync(self, destination, source, size, kind, stream):
        self.hipMemcpy(destination, source, size, kind)

    @exported(POINTER(c_int), c_int, c_void_p)
    def hipPointerGetAttribute(self, result, attribute, address):
        assert attribute == _DEVICE_ORDINAL
        if not self.memory.holds(address, 1):
            self.last_error = _INVALID_VALUE
            return _INVALID_VALUE
        result[0] = 0

    @exported(c_void_p)
    def hipHostFree(self, memory):
        self.hipFree(memory)


_FUNCTIONS = [name for name in dir(MockHip) if name.startswith("hip")]


@cache
def _shim() -> Any:
    return jump_table(_OWN_NAME, _FUNCTIONS)


def mocked(image: bytes) -> bytes:
    assert image.count(_REAL_NAME) == 1
    return image.replace(_REAL_NAME, _OWN_NAME)
