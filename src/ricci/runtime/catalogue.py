"""Ops by name, as attributes."""

from collections.abc import Callable, Iterable
from typing import Generic, TypeVar
from weakref import WeakSet

from ricci import torch_hooks
from ricci.errors import UnknownOpError
from ricci.notation.source import nearest

_Found = TypeVar("_Found")
_every: "WeakSet[object]" = WeakSet()


class Catalogue(Generic[_Found]):
    """What is found once becomes a plain attribute, so a loop that names an op pays nothing for it."""

    def __init__(self, find: Callable[[str], _Found | None], names: Callable[[], Iterable[str]]) -> None:
        self._find, self._names = find, names
        _every.add(self)

    def __getattr__(self, name: str) -> _Found:
        if name.startswith("_"):
            raise AttributeError(name)
        found: _Found = torch_hooks.untraced(self._look_up)(name)
        return found

    def _look_up(self, name: str) -> _Found:
        if (found := self._find(name)) is None:
            cure = nearest(name, dir(self), f"There are: {', '.join(dir(self))}.")
            raise UnknownOpError(f"no saved or built-in op is named `{name}`. {cure}")
        vars(self)[name] = found
        return found

    def __dir__(self) -> list[str]:
        return sorted({*self._names(), *(name for name in vars(self) if not name.startswith("_"))})

    def __repr__(self) -> str:
        return f"<ops: {', '.join(dir(self))}>"


def forget(name: str) -> None:
    """After an op of this name was saved."""
    for catalogue in list(_every):
        vars(catalogue).pop(name, None)
