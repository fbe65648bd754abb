"""Version 1 of the C interface, through ctypes. It must stay, since every package of format 1 has it."""

import ctypes
import math
import struct
import threading
import weakref
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int, c_int32, c_uint64, c_void_p
from typing import TYPE_CHECKING, Any, NamedTuple

from ricci import errors, forks
from ricci.ir.dtypes import TENSOR_TYPES
from ricci.native import load_library

if TYPE_CHECKING:
    from ricci.aot.loading.lending import LentDevice

VERSION, HIGHEST_RANK, ALIGNMENT = 1, 24, 16
MISALIGNED = 3  # a status
_FLOATS = ("float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2")
_TYPES = dict(enumerate(("bool", "uint8", "int8", "int16", "int32", "int64", *_FLOATS), 1))
_CODES = {name: code for code, name in _TYPES.items()}
_ERRORS: dict[int, type[errors.Error]] = {
    1: errors.ArgumentError,
    2: errors.ArgumentTypeError,
    MISALIGNED: errors.ArgumentError,
    4: errors.RangeError,
    5: errors.DivisionError,
    6: errors.LimitError,
    7: errors.AllocationError,
    8: errors.TargetError,
    9: errors.StorageError,
    10: errors.PackageError,
}

_FORM = struct.Struct(f"=ii{HIGHEST_RANK}q")  # a ricci_tensor after its address
TENSOR = f"Q{_FORM.size}s"
CONTEXT = struct.Struct("=QQQ")  # arena, its bytes, stream
Failure = ctypes.c_char * 1024  # a ricci_error

_P, _N = c_void_p, c_uint64
_FUNCTIONS: dict[str, list[Any]] = {
    "create": [c_int, _P, _P, _P],
    "destroy": [_P],
    "measure": [_P, _P, c_int, _P, _P],
    "call": [_P, c_char_p, c_int, c_char_p, _P],
    "wait": [_P, _P, _P],
    "allocate": [_P, _N, _P, _P],
    "release": [_P, _P],
    "upload": [_P, _P, _P, _N, _P, _P],
    "download": [_P, _P, _P, _N, _P, _P],
    **{verb: [_P, c_char_p, _P, _N, _P, _P] for verb in ("get", "set")},
    "save": [_P, c_char_p, c_int, _P],
}
# By content. None is closed, since its threads may still be leaving it.
_opened: dict[bytes, ctypes.CDLL] = {}


class _Options(ctypes.Structure):
    _fields_ = (
        *((name, c_char_p) for name in ("target", "weights", "weights_data")),
        ("weights_bytes", c_uint64),
        *((name, c_int32) for name in ("device", "threads", "openmp", "reserved")),
    )


class Form(NamedTuple):
    type: str
    shape: tuple[int, ...]

    @property
    def size_in_bytes(self) -> int:
        return math.prod(self.shape) * TENSOR_TYPES[self.type].size

    def packed(self) -> bytes:
        return _FORM.pack(
            _CODES[self.type], len(self.shape), *self.shape, *[0] * (HIGHEST_RANK - len(self.shape))
        )

    @staticmethod
    def unpacked(content: bytes) -> "Form":
        code, rank, *shape = _FORM.unpack(content)
        return Form(_TYPES[code], tuple(shape[:rank]))


def open_library(content: bytes, name: str) -> dict[str, Any]:
    """Its functions. This is where a package's code first runs."""
    try:
        if content not in _opened:
            _opened[content] = load_library(content)
        functions = {verb: _opened[content][f"ricci_{name}_{verb}"] for verb in _FUNCTIONS}
    except (OSError, AttributeError) as error:
        raise errors.TargetError(f"this system cannot load the library of `{name}`: {error}") from None
    for verb, function in functions.items():
        function.argtypes = _FUNCTIONS[verb]
    return functions | {"lend_device": getattr(_opened[content], f"ricci_{name}_lend_device", None)}


def _lend_device(functions: dict[str, Any]) -> "LentDevice":
    from ricci.aot.loading.lending import lent_device

    functions["lend_device"](lent_device().functions)
    return lent_device()


class Instance:
    def __init__(
        self, functions: dict[str, Any], target: str, ordinal: int, weights: bytes | None, threads: int | None
    ) -> None:
        """Without a number of threads it takes those of OpenMP."""
        self.functions, self.target, self.stream = functions, target, 0  # the stream of the latest call
        self.waiting = threading.Lock()  # whoever waits takes the faults, so they must be its own
        self._lent = _lend_device(functions) if target == "vulkan" else None
        borrows = threads is None and not forks.lost_openmp
        options = _Options(
            target.encode(), None, weights, len(weights or b""), ordinal, threads or 0, borrows
        )
        handle, failure = c_void_p(), Failure()
        if status := functions["create"](VERSION, byref(options), byref(handle), failure):
            raise self.exception(status, failure)
        self.handle = handle.value
        weakref.finalize(self, functions["destroy"], self.handle).atexit = False  # the driver may go first

    def do(self, verb: str, *arguments: Any) -> None:
        if status := self.functions[verb](self.handle, *arguments, failure := Failure()):
            raise self.exception(status, failure)

    def exception(self, status: int, failure: Any) -> BaseException:
        message = failure.raw[4:].partition(b"\0")[0].decode(errors="replace")
        return (self._lent and self._lent.take_error()) or _ERRORS.get(status, errors.TargetError)(message)

    def address_of(self, memory: Any) -> int:
        """Of memory that one of Ricci's own devices has allocated."""
        return self._lent.address_of(memory) if self._lent else int(memory)

    def measure(self, tensors: Sequence[tuple[int, Form]]) -> tuple[list[Form], int]:
        """Every argument's form, the outputs' included, and the bytes of arena."""
        content = b"".join(struct.pack(f"={TENSOR}", address, form.packed()) for address, form in tensors)
        block, arena = ctypes.create_string_buffer(content, len(content)), c_uint64()
        self.do("measure", block, len(tensors), byref(arena))
        return [Form.unpacked(form) for _, form in struct.iter_unpack(f"={TENSOR}", block.raw)], arena.value

    def allocate(self, size: int) -> int:
        self.do("allocate", size, byref(memory := c_void_p()))
        return memory.value or 0

    def release(self, address: int) -> None:
        self.functions["release"](self.handle, address)
