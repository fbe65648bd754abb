"""Reads and writes .npy files."""

import io
import os
import tokenize
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ricci.errors import ArgumentError, ArgumentTypeError
from ricci.files import check_file, replacing
from ricci.ir.dtypes import BFLOAT16, TENSOR_TYPES, DType
from ricci.notation.characters import remark_on


def load(name: str, path: str, dtype: DType | None) -> NDArray[Any]:
    """A row-major array in this machine's byte order, converted to `dtype` if there is one."""
    problem = f"cannot read `{name}` from `{path}`"
    try:
        with open(os.path.expanduser(path), "rb") as file:
            opening = file.peek(len(np.lib.format.MAGIC_PREFIX))
            if opening.startswith(b"PK"):
                raise ValueError("it is a zip archive, as .npz and .pt files are. Use numpy.save.")
            if not opening.startswith(np.lib.format.MAGIC_PREFIX):
                raise ValueError("it is not a .npy file. Write one with numpy.save.")
            seekable = file if file.seekable() else io.BytesIO(file.read())
            array = np.lib.format.read_array(seekable, allow_pickle=False)
    except OSError as error:
        remark = remark_on(path) * isinstance(error, FileNotFoundError)  # it may be a pasted number
        raise ArgumentError(f"{problem}: {error.strerror or error}.{remark}") from None
    except (ValueError, SyntaxError, tokenize.TokenError, OverflowError, MemoryError) as error:
        raise ArgumentError(f"{problem}: {error}") from None
    array = np.asarray(array, array.dtype.newbyteorder("="), order="C")
    return _typed(name, path, array, dtype)


def _typed(name: str, path: str, array: NDArray[Any], dtype: DType | None) -> NDArray[Any]:
    holds = f"`{path}`, given for `{name}`, holds {array.dtype}"
    # The format has no name for bfloat16, so numpy.save writes such an array as raw bytes.
    if array.dtype.kind == "V" and not array.dtype.names:
        if dtype and dtype.size == array.itemsize:
            return array.view(dtype.numpy)
        likely = "float8_e4m3fn" if array.itemsize == 1 else "bfloat16"
        raise ArgumentTypeError(f"{holds}, which is raw bytes. Name their type: `{name}={likely}:{path}`.")
    if array.dtype.kind not in "biuf":
        raise ArgumentTypeError(f"{holds}, which Ricci lacks. It has {', '.join(TENSOR_TYPES)}.")
    if dtype is None:
        if array.dtype.name not in TENSOR_TYPES:
            nearest = "float64" if array.dtype.kind == "f" else "int64"
            raise ArgumentTypeError(f"{holds}, which Ricci lacks. Convert it: `{name}={nearest}:{path}`.")
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(dtype.numpy)
    if not dtype.is_float and not np.array_equal(converted, array):
        raise ArgumentTypeError(f"{holds}, and not all of its values fit {dtype}")
    return converted


def saved_type(array: NDArray[Any]) -> np.dtype[Any]:
    """float32 holds every bfloat16 exactly, and any program can read it."""
    return np.dtype(np.float32) if array.dtype.name == BFLOAT16.name else array.dtype


def writable_path(given: str) -> Path:
    """Fails now where `save` would fail after the work."""
    if given in ("", "-") or given.endswith(("/", os.sep)):
        raise ArgumentError(f"cannot write `{given}`: give the name of a file")
    path = Path(os.path.realpath(os.path.expanduser(given)))
    check_file(path)
    return path


def save(path: Path, array: NDArray[Any]) -> None:
    with replacing(path) as file:
        np.save(file, array.astype(saved_type(array), copy=False), allow_pickle=False)
