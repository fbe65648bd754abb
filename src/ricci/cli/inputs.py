"""What `-i` and `-c` say."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ricci.cli import array_files
from ricci.errors import ArgumentError
from ricci.ir.dtypes import TENSOR_TYPES
from ricci.notation.characters import remark_on
from ricci.notation.declarations import Declaration, Dimension, parse_declaration

NAMED = re.compile(r"\s*([A-Za-z_]\w*)\s*=\s*(.*)", re.ASCII | re.DOTALL)
_TYPE_AND_SHAPE = re.compile(r"\w+\s*(\[[^]]*\]?\s*|\(.*\)\s*)?")


@dataclass
class Inputs:
    declarations: dict[str, Declaration] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)  # arrays from files, and numbers


def _by_name(texts: Iterable[str], forms: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts:
        parts = NAMED.fullmatch(text)
        if not parts or not parts[2]:
            raise ArgumentError(f"`{text}` is not a name and a value.{remark_on(text)} Write {forms}.")
        if parts[1] in found:
            raise ArgumentError(f"`{parts[1]}` is given twice")
        found[parts[1]] = parts[2]
    return found


def _number(text: str) -> float | None:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for parse in (int, float):
        with suppress(ValueError):
            return parse(text)
    return None


def parse_constants(texts: Iterable[str]) -> dict[str, float]:
    constants = {}
    for name, text in _by_name(texts, "`-c g=4`").items():
        if (number := _number(text)) is None:
            raise ArgumentError(f"the constant `{name}` takes a number, not `{text}`.{remark_on(text)}")
        constants[name] = number
    return constants


def parse_inputs(texts: Iterable[str], constants: Mapping[str, float]) -> Inputs:
    inputs = Inputs()
    for name, text in _by_name(texts, "`-i 'x=float32[512, 64]'`, `-i x=file.npy` or `-i eps=1e-5`").items():
        prefix, colon, rest = text.partition(":")
        dtype = TENSOR_TYPES.get(prefix) if colon else None
        value = rest if dtype else text
        if (number := _number(value)) is not None:
            inputs.values[name] = number
            if dtype:
                inputs.declarations[name] = Declaration(name, dtype, None)
        elif not dtype and _is_declaration(text):
            inputs.declarations[name] = parse_declaration(f"{name}={text}", constants)
        else:
            inputs.values[name] = array = array_files.load(name, value, dtype)
            shape = tuple(Dimension(None, size) for size in array.shape)
            inputs.declarations[name] = Declaration(name, TENSOR_TYPES[array.dtype.name], shape)
    return inputs


def _is_declaration(text: str) -> bool:
    """A misspelt one counts, so that the error is about the spelling and not about a missing file."""
    return text in TENSOR_TYPES or bool(_TYPE_AND_SHAPE.fullmatch(text) and not os.path.isfile(text))
