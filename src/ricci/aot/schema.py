"""Checks a manifest's JSON in one place, so that nothing which uses it need doubt a field."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from ricci.ir.dtypes import TENSOR_TYPES

# A list stands for any number of its item, a set for one of its words, and the key `str` for any keys.
_CASE = {
    "arguments": [str],
    "sizes": {str: {"least": int, "most": int, "planned": int}},
    "arena_bytes": int,
    "kernels": [{"statements": [str], "schedule": str, "parameters": str}],
}
_ROLES = {"input", "updated", "output", "scalar", "size", "weight", "state"}
_MANIFEST = {
    **dict.fromkeys(("producer", "name", "kind", "header"), str),
    "weights": str | None,
    "parameters": [
        {"name": str, "role": _ROLES, "type": set(TENSOR_TYPES), "shape": [int | str], "aliases": [str]}
    ],
    "takes": {str: dict},
    "returns": dict,
    "has_memory": bool,
    "libraries": [{"system": str, "machine": str, "path": str, "targets": [str], "trainer": str | None}],
    "variants": [
        {"target": str, "features": [str], "cases": [_CASE]}
        | dict.fromkeys(("shared_bytes", "threads", "buffers"), int)
    ],
    "files": {str: {"bytes": int, "sha256": str}},
}
_OPTIONAL = {"aliases", "threads", "buffers"}  # the first packages of format 1 lack them


class Malformed(ValueError):
    """Its text names the field."""


def check(fields: Mapping[str, Any]) -> None:
    json.dumps(fields, allow_nan=False, ensure_ascii=False).encode()  # Python reads more than JSON allows
    _check(fields, _MANIFEST, "")
    roles = [(parameter["name"], parameter["role"]) for parameter in fields["parameters"]]
    inputs = {name for name, role in roles if role not in ("output", "weight", "state")}
    outputs = {name for name, role in roles if role == "output"}
    taken = {name for nesting in fields["takes"].values() for name in _names_in(nesting, "takes")}
    _need(inputs <= taken, "takes")
    _need(set(_names_in(fields["returns"], "returns")) <= inputs | outputs, "returns")
    for number, parameter in enumerate(fields["parameters"]):
        is_fixed = all(isinstance(size, int) and size >= 0 for size in parameter["shape"])
        _need(is_fixed or parameter["role"] not in ("weight", "state"), f"parameters[{number}].shape")


def _need(holds: object, place: str) -> None:
    if not holds:
        raise Malformed(f"`{place.removeprefix('.'):.200}` is missing or wrong")


def _check(value: Any, form: Any, place: str) -> None:
    match form:
        case list():
            _need(isinstance(value, list), place)
            for number, part in enumerate(value):
                _check(part, form[0], f"{place}[{number}]")
        case dict():
            _need(isinstance(value, dict), place)
            for key, item in (dict.fromkeys(value, form[str]) if str in form else form).items():
                _need(key in value or key in _OPTIONAL, f"{place}.{key}")
                if key in value:
                    _check(value[key], item, f"{place}.{key}")
        case set():
            _need(isinstance(value, str) and value in form, place)
        case _:
            _need(isinstance(value, form), place)


def _names_in(nesting: Any, place: str) -> Iterator[str]:
    _need(isinstance(nesting, dict) and len(nesting) == 1, place)
    match nesting:
        case {"parameter": str(name)}:
            yield name
        case {"constant": str(text)}:
            json.loads(text)
        case {"tuple": list(parts)} | {"list": list(parts)}:
            for part in parts:
                yield from _names_in(part, place)
        case {"dict": list(pairs)}:
            for pair in pairs:
                _need(
                    isinstance(pair, list) and len(pair) == 2 and not isinstance(pair[0], list | dict), place
                )
                yield from _names_in(pair[1], place)
        case _:
            _need(False, place)
