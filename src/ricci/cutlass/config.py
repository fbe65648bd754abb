"""Reads a configuration: families of parameters, any of which may be a list."""

import math
import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from typing import Any

from ricci.cutlass.instances import AMPERE, AUTO, BY_CUTLASS, FLOAT8, HOPPER, NONE, SCALINGS, TYPES, Instance
from ricci.cutlass.names import instance_named, nearest_name
from ricci.errors import ArgumentError, LimitError
from ricci.notation import characters

MOST_COMBINATIONS = 10_000
MOST_CHARACTERS = 1_000_000
LONGEST_TEXT = 1_000
_DEEP_KEY = re.compile(r"(?m)^(?:[^.#=\n]*+\.){100}")  # `tomllib` takes time in the square of a key's parts
_OPERANDS = ("float16", "bfloat16", *FLOAT8, "int8")
_RESULTS = (*_OPERANDS, "float32", "int32")
_SPELLINGS = {theirs: ours for ours, theirs in TYPES.items()}


@dataclass(frozen=True)
class Family:
    label: str
    choices: Mapping[str, Sequence[Any]]
    include: Sequence[str]
    exclude: Sequence[str]


@dataclass(frozen=True)
class Config:
    families: Sequence[Family]
    kernels: Mapping[str, Instance]  # asked for by name


class _Unfit(Exception):
    """A value, with what it should have been."""


def _cure(word: str, known: Sequence[str]) -> str:
    nearest = get_close_matches(word.lower().replace("fp", "float"), known, 1, cutoff=0)[0]
    return f"The nearest is `{nearest}`, of {', '.join(known)}."


def _word(known: Sequence[str], value: Any) -> str:
    word = str(value).strip().lower()
    if (word := _SPELLINGS.get(word, word)) not in known:
        raise _Unfit(_cure(word, known))
    return word


def _flag(value: Any) -> bool:
    return _word(("true", "false"), value) == "true"


def _count(value: Any) -> int:
    if not re.fullmatch("auto|[1-9][0-9]?", word := str(value).strip().lower()):
        raise _Unfit("It takes `auto`, or a whole number from 1 to 99.")
    return 0 if word == AUTO else int(word)


def _shape(value: Any) -> tuple[int, ...]:
    parts = (
        map(str, value) if isinstance(value, list) else re.split("[xX\N{MULTIPLICATION SIGN}]", str(value))
    )
    sizes = [part.strip() for part in parts]
    if len(sizes) != 3 or not all(re.fullmatch("[1-9][0-9]{0,3}", size) for size in sizes):
        raise _Unfit('It takes M, N and K, as in "128x128x64" or "2x1x1".')
    return tuple(map(int, sizes))


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise _Unfit("It takes some text, in quotes.")
    if len(value) > LONGEST_TEXT:
        raise _Unfit(f"It takes at most {LONGEST_TEXT:,} characters.")
    return value


def _kernel(value: Any) -> tuple[str, Instance]:
    if not (instance := instance_named(name := _text(value).strip())):
        raise _Unfit(
            f"That is no name of a dense GEMM for sm_80 or sm_90a. The nearest is `{nearest_name(name)}`."
        )
    return name, instance


_PARAMETERS: dict[str, Callable[[Any], Any]] = {
    "architecture": partial(_word, (AMPERE, HOPPER)),
    "a": partial(_word, _OPERANDS),
    "b": partial(_word, (AUTO, *_OPERANDS)),
    "c": partial(_word, (NONE, *_RESULTS)),
    "d": partial(_word, (AUTO, *_RESULTS)),
    "accumulator": partial(_word, (AUTO, "float32", "float16", "int32")),
    **dict.fromkeys(("layout_a", "layout_b", "layout_d"), partial(_word, ("row", "column"))),
    "alignment": _count,
    "tile": _shape,
    "cluster": _shape,
    "stages": _count,
    "mainloop": partial(_word, (AUTO, "warpspecialized", "pingpong", "cooperative", BY_CUTLASS)),
    "epilogue": partial(_word, (AUTO, "tma", "nosmem", BY_CUTLASS)),
    "scheduler": partial(_word, ("default", "stream_k")),
    "fast_accumulation": _flag,
    "scaling": partial(_word, SCALINGS),
    "bias": _flag,
}
_SHARED = _PARAMETERS | {"include": _text, "exclude": _text}  # at the top, these serve every family


class _Reader:
    def __init__(self, text: str, file: str) -> None:
        self.text, self.file = text, file

    def error(self, family: int, key: str, problem: str) -> ArgumentError:
        """Family 0 is the top of the file. `tomllib` keeps no places, so the key is looked for."""
        starts = [0, *(m.start() for m in re.finditer(r"(?m)^[ \t]*\[\[[ \t]*family[ \t]*\]\]", self.text))]
        start, stop = [*starts, len(self.text)][family : family + 2] if family < len(starts) else (0, 0)
        pattern = re.compile(rf"""(?m)^[ \t\[]*["']?{re.escape(key)}["']?[ \t]*[=.\]]""")
        found = pattern.search(self.text, start, stop)
        line = self.text.count("\n", 0, found.start() if found else start) + 1
        place = f", line {line}" * bool(stop) + f", family {family}" * bool(family)
        return ArgumentError(f"`{self.file}`{place}: {problem}")

    def table(
        self, given: Mapping[str, Any], family: int, readers: Mapping[str, Any]
    ) -> dict[str, list[Any]]:
        found = {}
        for key, value in given.items():
            if key not in readers:
                raise self.error(
                    family,
                    key,
                    f"there is no key `{key:.60}`.{characters.remark_on(key)} {_cure(key, list(readers))}",
                )
            is_one_shape = (
                readers[key] is _shape and isinstance(value, list) and set(map(type, value)) == {int}
            )
            values = value if isinstance(value, list) and not is_one_shape else [value]
            if not values and key in _PARAMETERS:
                raise self.error(family, key, f"`{key}` is an empty list, which would leave no kernel.")
            if len(values) > MOST_COMBINATIONS:
                raise self.error(family, key, f"`{key}` has more than {MOST_COMBINATIONS:,} values.")
            found[key] = list(dict.fromkeys(self._value(family, key, readers[key], each) for each in values))
        return found

    def _value(self, family: int, key: str, read: Callable[[Any], Any], value: Any) -> Any:
        try:
            return read(value)
        except _Unfit as cure:
            raise self.error(
                family, key, f"`{key}` cannot be `{value!s:.200}`.{characters.remark_on(str(value))} {cure}"
            ) from None

    def family(self, number: int, own: Mapping[str, Any], shared: Mapping[str, list[Any]]) -> Family:
        given = {**shared, **self.table(own, number, _SHARED | {"name": _text})}
        for key in ("a", "tile"):
            if key not in given:
                raise self.error(number, "family", f"`{key}` is missing.")
        label = ", ".join(given.get("name", ())) or f"family {max(1, number)}"
        choices = {key: given[key] for key in _PARAMETERS if key in given}
        return Family(label, choices, given.get("include", ()), given.get("exclude", ()))


def _culprit(text: str, complaint: str) -> str:
    """`tomllib` gives a place, and only in its message."""
    place = re.search(r"line (\d+), column (\d+)\)$", complaint)
    found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :].removesuffix("\r") if place else ""
    return f" It stops at {characters.named(found[0])}." if found else ""


def parse(text: str, file: str) -> Config:
    if len(text) > MOST_CHARACTERS:
        raise LimitError(f"`{file}` has {len(text):,} characters; the limit is {MOST_CHARACTERS:,}")
    if _DEEP_KEY.search(text):
        raise LimitError(f"`{file}` has a key that nests more than 100 levels deep")
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"`{file}` is not valid TOML: {error}.{_culprit(text, str(error))}") from None
    reader, listed = _Reader(text, file), document.get("family", [])
    listed = [listed] if isinstance(listed, dict) else listed
    if not isinstance(listed, list) or not all(isinstance(family, dict) for family in listed):
        raise reader.error(0, "family", "each family begins with the line `[[family]]`.")
    top = {key: value for key, value in document.items() if key != "family"}
    shared = reader.table(top, 0, _SHARED | {"kernels": _kernel, "family": None})
    kernels = dict(shared.pop("kernels", ()))
    families = [reader.family(number, own, shared) for number, own in enumerate(listed, 1)]
    if not families and (shared or not kernels):
        families = [reader.family(0, {}, shared)]
    count = len(kernels) + sum(math.prod(map(len, family.choices.values())) for family in families)
    if count > MOST_COMBINATIONS:
        raise LimitError(
            f"`{file}` has {count:,} combinations, and the limit is {MOST_COMBINATIONS:,}. Shorten a list."
        )
    return Config(families, kernels)
