"""Input declarations: `x=float32[N:4096, 128]` and `eps=float32`."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ricci.errors import ArgumentTypeError, LimitError
from ricci.ir.dtypes import TENSOR_TYPES, DType
from ricci.notation import characters
from ricci.notation.limits import HIGHEST_RANK, LARGEST_SIZE
from ricci.notation.source import Source, Span, nearest
from ricci.notation.syntax import is_axis_name

_DECLARATION = re.compile(r"\s*([A-Za-z_]\w*)\s*=\s*(\w+)\s*(?:\[([^][]*)\]\s*)?", re.ASCII)
_DIMENSION = re.compile(r"\s*(?:([A-Za-z_]\w*)\s*(?::\s*(\d[\d_]{0,30})\s*)?|(\d[\d_]{0,30})\s*)", re.ASCII)


@dataclass(frozen=True)
class Dimension:
    name: str | None  # None for a fixed size
    size: int | None  # the fixed size, or the hint

    def __str__(self) -> str:
        return ":".join(str(part) for part in (self.name, self.size) if part is not None)


@dataclass(frozen=True)
class Declaration:
    name: str
    dtype: DType
    shape: tuple[Dimension, ...] | None  # None for a scalar

    def __str__(self) -> str:
        return f"{self.name}={self.dtype}" + (
            "" if self.shape is None else f"[{', '.join(map(str, self.shape))}]"
        )


def dtype_named(source: Source, span: Span, name: str) -> DType:
    if name not in TENSOR_TYPES:
        cure = nearest(name, TENSOR_TYPES) + f" The types are {', '.join(TENSOR_TYPES)}."
        raise source.error(span, f"`{name}` is not a type", cure.strip())
    return TENSOR_TYPES[name]


def parse_declarations(texts: Iterable[str], constants: Mapping[str, float]) -> dict[str, Declaration]:
    found: dict[str, Declaration] = {}
    for text in texts:
        declaration = parse_declaration(text, constants)
        if found.setdefault(declaration.name, declaration) is not declaration:
            raise Source(text).error(
                Span(0, len(text)), f"`{declaration.name}` is declared twice", "Remove one."
            )
    return found


def parse_declaration(text: str, constants: Mapping[str, float]) -> Declaration:
    if not isinstance(text, str):
        raise ArgumentTypeError(f"an input is declared by a string such as 'x=float32[N]', not {text!r}")
    text = re.sub(r"\s", " ", text.removeprefix("\ufeff")).rstrip(" ;")
    source = Source(text)
    if stray := re.search("[^ -~]", text):
        problem = f"{characters.named(stray[0])} is not part of a declaration"
        raise source.error(Span(*stray.span()), problem, "Use plain ASCII.")
    found = _DECLARATION.fullmatch(text)
    if not found:
        cure = "Write `x=float32[N:4096, 128]` for a tensor, or `eps=float32` for a scalar."
        raise source.error(Span(0, len(text)), "this is not an input declaration", cure)
    if is_axis_name(found[1]):
        cure = f"Tensors and scalars start with a small letter: `{found[1].lower()}`."
        raise source.error(Span(*found.span(1)), f"`{found[1]}` would be an axis", cure)
    dtype = dtype_named(source, Span(*found.span(2)), found[2])
    if found[3] is None:
        if dtype.is_float and dtype.bits == 8:
            raise source.error(Span(*found.span(2)), f"a scalar cannot be {dtype}", "Use a wider type.")
        return Declaration(found[1], dtype, None)
    shape, at = [], found.start(3)
    parts = found[3].rstrip().removesuffix(",").split(",") if found[3].strip() else []
    if len(parts) > HIGHEST_RANK:
        raise source.error(Span(*found.span(3)), f"the rank is above {HIGHEST_RANK}", kind=LimitError)
    for part in parts:
        shape.append(_dimension(source, Span(at, at + len(part)), constants))
        at += len(part) + 1
    return Declaration(found[1], dtype, tuple(shape))


def _dimension(source: Source, span: Span, constants: Mapping[str, float]) -> Dimension:
    found = _DIMENSION.fullmatch(source.text, *span)
    if not found:
        raise source.error(span, "this is not a size", "Write `128`, `N` or `N:4096`.")
    name, digits = found[1], found[2] or found[3]
    size = int(digits.replace("_", "")) if digits else None
    if name is not None and name in constants:
        value = constants[name]
        if not isinstance(value, int) or value < 0:
            raise source.error(span, f"the constant `{name}` is {value}, which is no size")
        name, size = None, int(value)
    if size is not None and size > LARGEST_SIZE:
        raise source.error(span, f"the size {size} is above the limit of 2**40", kind=LimitError)
    return Dimension(name, size)
