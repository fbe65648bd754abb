"""Lets a call whose arguments are like an earlier call's go straight to the kernels."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from ricci.notation.script import Script
from ricci.runtime.arguments import Arguments
from ricci.runtime.arrays.layouts import Layout, Memory
from ricci.runtime.arrays.libraries import NUMPY, Resident, is_array, is_torch, library_of
from ricci.runtime.calls import Call
from ricci.runtime.signature import value_keys

_MOST_SHAPES_KEPT = 1024
_Kept = TypeVar("_Kept")


def _integer_key(number: int) -> Hashable:
    return -(2**31) <= number < 2**31 or (-(2**63) <= number < 2**63,)


# By type. An argument of any other type takes the long way, and a tensor's type is added once it is seen.
_KEYS: dict[type, Callable[[Any], Hashable]] = {
    np.ndarray: NUMPY.key,
    float: type,
    bool: type,
    int: _integer_key,
}


def remember(table: dict[Hashable, _Kept], key: Hashable, value: _Kept) -> _Kept:
    if len(table) >= _MOST_SHAPES_KEPT:
        table.clear()
    table[key] = value
    return value


class Shortcuts:
    """A shortcut takes the arguments and `out`. It gives None if the call needs the long way after all."""

    def __init__(self, script: Script) -> None:
        self.value_keys = value_keys(script)
        self.by_key: dict[Hashable, Callable[[Sequence[Any], Any], Any]] = {}
        self.latest: tuple[Callable[[Sequence[Any]], bool], Call] | None = None
        self._context: Callable[[], Hashable] = bool  # torch's, once a shortcut takes a tensor

    def key(self, args: Sequence[Any], out: Any) -> Hashable | None:
        key = [self._context()]
        try:
            for argument in args:
                key.append(_KEYS[type(argument)](argument))
            for position, value_key in self.value_keys:
                key.append(type(args[position]) is int and value_key(args[position]))
            key.append(out is None or (_KEYS[type(out)](out),))
        except (KeyError, IndexError, RuntimeError):  # the long way will say what is wrong, if anything is
            return None
        return tuple(key)

    def add(self, args: Sequence[Any], call: Call) -> None:
        """For a call without `out` or writes, which suits any arguments with the same key."""
        if (key := self._learn_key(args, None)) is None:
            return
        remember(self.by_key, key, call)
        libraries = {library_of(argument) if is_array(argument) else None for argument in args}
        if len(libraries) == 1 and (only := libraries.pop()) and (recognizes := only.recognizer(args)):
            self.latest = recognizes, call

    def add_writing(self, arguments: Arguments, out: Any, out_layout: Layout | None, call: Call) -> None:
        """For arguments that needed no copy, and an `out` that the kernels wrote directly."""
        key = self._learn_key(arguments.given, out)
        if key is not None and set(arguments.libraries) == {arguments.library}:
            remember(self.by_key, key, _writing(arguments, out_layout, call))

    def _learn_key(self, args: Sequence[Any], out: Any) -> Hashable | None:
        for array in (a for a in args if isinstance(a, np.ndarray | Resident) or is_torch(a)):
            library = library_of(array)
            _KEYS.setdefault(type(array), library.key)
            if is_torch(array):
                self._context = library.context
        return self.key(args, out)


def _writing(
    arguments: Arguments, out_layout: Layout | None, call: Call
) -> Callable[[Sequence[Any], Any], Any]:
    """Where the arrays lie, and whether they may be written, is not part of a key."""
    library, layouts, names = arguments.library, dict(arguments.layouts), [*arguments.names, "out"]
    written = list(arguments.written)
    if out_layout:
        layouts[len(arguments.names)] = out_layout
        written.append(len(arguments.names))
    spans = {position: Memory(0, layout).span for position, layout in layouts.items()}
    # Two arrays may meet if the distance between their addresses is in this range.
    hazards = [
        (a, b, range(spans[a].start - spans[b].stop + 1, spans[a].stop - spans[b].start))
        for a in written
        for b in layouts
        if a != b
    ]

    def shortcut(args: Sequence[Any], out: Any) -> Any:
        arrays = (*args, out)
        for a, b, meeting in hazards:
            if library.address(arrays[b]) - library.address(arrays[a]) in meeting:
                return None
        for position in written:
            library.check_writable(names[position], arrays[position])
        result = call(args, None if out is None else [out])
        for position in written:
            library.mark_changed(arrays[position])
        return result

    return shortcut
