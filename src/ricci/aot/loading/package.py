"""`ricci.load`. It imports none of the compiler, so that a process can start soon."""

import os
import sys
import threading
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from ricci import forks
from ricci.aot import archive
from ricci.aot.loading import fitting
from ricci.aot.loading.calls import Call, Inputs, prepare
from ricci.aot.loading.instance import Instance, open_library
from ricci.aot.manifest import Manifest, family_of
from ricci.aot.nesting import flattened, nested
from ricci.aot.paths import path_from
from ricci.errors import AllocationError, ArgumentError, ArgumentTypeError, StorageError, TargetError
from ricci.host import threads_asked_for
from ricci.ir.dtypes import INT64, TENSOR_TYPES
from ricci.runtime.arrays.layouts import HOST, Place
from ricci.runtime.arrays.libraries import NUMPY, is_torch, library_of, like

_MOST_PREPARED = 1024
_packages: "weakref.WeakSet[Package]" = weakref.WeakSet()
_opened: set[str] = set()  # families of devices
_lost: set[str] = set()  # those of them that a fork has left behind


def load(
    path: str | os.PathLike[str], *, target: str | None = None, weights: str | os.PathLike[str] | None = None
) -> "Package":
    """A callable for NumPy arrays or torch tensors. A package is native code: load only one that you trust.

    Args:
        path: A file from `ricci.package`. It is checked before any of its code runs.
        target: A family such as ``cuda``, or one of the package's targets. The default is where the
            arguments live.
        weights: A safetensors file to use in place of the package's own.
    """
    fitting.check_wish(target)
    with archive.opened(path_from("path", path)) as opened:
        with opened.reading("its manifest is malformed"):
            manifest = Manifest.parse(opened.manifest)
            for_host = fitting.choose(manifest, opened.label, target)
        library = fitting.library_of(manifest)
        assert library
        content = opened.read(library.path)
        if weights is not None:
            held: bytes | None = _read(path_from("weights", weights))
        else:
            held = opened.read(manifest.weights) if manifest.weights else None
    functions = open_library(content, manifest.name)
    if weights is not None or for_host == "sycl":
        for_host = _tried(manifest, functions, held, for_host, is_required=bool(target))
    return Package(manifest, opened.label, functions, held, target, for_host)


def _tried(
    manifest: Manifest, functions: dict[str, Any], weights: bytes | None, target: str, is_required: bool
) -> str:
    """Says now what is wrong with the weights, or with a device that only the library can ask about."""
    try:
        Instance(functions, target, 0, weights, 1)
    except TargetError:
        if is_required or not (other := fitting.next_best(manifest, target)):
            raise
        return _tried(manifest, functions, weights, other, is_required)
    return target


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise StorageError(f"cannot read `{path}`: {error.strerror}") from None


class Package:
    """Call it as the op, model or step that it was made from. Make one with `ricci.load`."""

    def __init__(
        self,
        manifest: Manifest,
        label: str,
        functions: dict[str, Any],
        weights: bytes | None,
        wanted: str | None,
        for_host: str,
    ) -> None:
        self._manifest, self._label, self._functions, self._weights = manifest, label, functions, weights
        self._wanted, self._for_host, self._has_memory = wanted, for_host, manifest.has_memory
        self._instances: dict[Place, Instance] = {}
        self._latest: Instance | None = None
        # A test that is quicker than a key, with the instance and the call for arguments that pass it.
        self._usual: tuple[Any, Any, Any] = (lambda _: False), None, None
        self._lock = threading.Lock()
        self._prepared: dict[Hashable, tuple[Instance, Call]] = {}
        self._inputs = [argument for argument in manifest.arguments if argument.role != "output"]
        self._names = [argument.name for argument in self._inputs]
        self._outputs = [argument.name for argument in manifest.arguments if argument.role == "output"]
        self._keys: list[Callable[[Any], Hashable]] = [_KEYS.get(x.role, _array_key) for x in self._inputs]
        self._is_flat = list(manifest.takes.values()) == [{"parameter": name} for name in self._names]
        self._writes = any(argument.role == "updated" for argument in self._inputs)
        self._is_bare = manifest.returns.get("parameter") in self._outputs and len(self._outputs) == 1
        _packages.add(self)

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        given = args if self._is_flat and not named else self._flattened(args, named)
        recognizes, instance, call = self._usual
        results = call(given) if recognizes(given) else None
        if results is None:
            instance, results = self._call_by_key(given)
        self._latest = instance
        if self._is_bare:
            return results[0]
        return nested(self._manifest.returns, dict(zip(self._names + self._outputs, [*given, *results])))

    def _call_by_key(self, given: Sequence[Any]) -> tuple[Instance, list[Any]]:
        if len(given) != len(self._names):
            self._flattened(given, {})  # says what is wrong
        try:
            known = None if self._writes else self._prepared.get(self._key(given))
        except (AttributeError, RuntimeError, TypeError):  # the careful way explains it
            known = None
        if known and (results := known[1](given)) is not None:
            return known[0], results
        return self._call_carefully(given)

    def _key(self, values: Sequence[Any]) -> Hashable:
        return tuple([key(value) for key, value in zip(self._keys, values)])

    def _flattened(self, args: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        takes = self._manifest.takes
        usage = f"The package takes ({', '.join(takes)})."
        if len(args) > len(takes):
            raise ArgumentTypeError(f"{len(args)} arguments are too many. {usage}")
        given = dict(zip(takes, args))
        for name in named:
            if name in given or name not in takes:
                raise ArgumentTypeError(
                    f"`{name}` is {'given twice' if name in given else 'unknown'}. {usage}"
                )
        given |= named
        if missing := [name for name in takes if name not in given and "constant" not in takes[name]]:
            raise ArgumentTypeError(f"`{missing[0]}` is missing. {usage}")
        values = dict(pair for name, value in given.items() for pair in flattened(takes[name], value, name))
        return [values[name] for name in self._names]

    def _call_carefully(self, given: Sequence[Any]) -> tuple[Instance, list[Any]]:
        inputs = Inputs(self._inputs, given)
        if (key := self._key(inputs.values)) not in self._prepared:
            if len(self._prepared) >= _MOST_PREPARED:
                self._prepared = {}
            instance = self._instance(inputs.place)
            self._prepared[key] = instance, prepare(instance, self._manifest.arguments, inputs)
        instance, call = self._prepared[key]
        results = call(inputs.values)
        assert results is not None
        inputs.publish_writes()
        arrays = [given[position] for position in inputs.libraries]
        are_arrays = list(inputs.libraries.values()) == [inputs.library] * len(given) and arrays
        if are_arrays and not self._writes and (recognizes := inputs.library.recognizer(inputs.values)):
            self._usual = recognizes, instance, call
        return instance, [like(arrays, result) for result in results]

    def _instance(self, place: Place) -> Instance:
        """One for each device. Host arrays go to a GPU if that was asked for, or if nothing else fits."""
        kind = family_of(self._for_host if place == HOST else place.target)
        if place.kind == "opencl":
            raise ArgumentError("a package has an OpenCL context of its own. Pass host arrays: `x.numpy()`.")
        if family_of(self._wanted or kind) != kind:
            raise ArgumentError(
                f"the arguments are on {place}, but the package was loaded for {self._wanted}"
            )
        where = Place(kind, place.ordinal)
        if kind in _lost:
            raise forks.refusal(kind)
        _opened.add(kind)
        with forks.held_off(), self._lock:
            if where not in self._instances:
                if self._instances and self._has_memory:
                    raise ArgumentError(
                        f"the arguments are on {place}, but this package keeps its state on"
                        f" {next(iter(self._instances))}. Load it with `target=`, and keep to one device."
                    )
                target = fitting.choose(self._manifest, self._label, self._wanted or kind, where.ordinal)
                self._instances[where] = Instance(
                    self._functions, target, where.ordinal, self._weights, _threads()
                )
                if self._has_memory or all(v.family == "cpu" for v in self._manifest.variants):
                    self._weights = None  # there will be no other instance
            return self._instances[where]

    def _current(self) -> Instance:
        return self._latest or self._instance(HOST)

    @property
    def target(self) -> str:
        """The variant that ran the latest call, or else the one that host arrays would get."""
        return self._latest.target if self._latest else self._for_host

    def wait(self) -> None:
        """Waits for the GPU, and raises a fault that a kernel has reported there."""
        for instance in [found for place, found in list(self._instances.items()) if place.kind not in _lost]:
            with instance.waiting:
                instance.do("wait", instance.stream)

    def read(self, name: str) -> NDArray[Any]:
        """A copy of a weight, or of state such as `optimizer.lr`."""
        array, instance = self._room_for(name), self._current()
        instance.do("get", name.encode(), NUMPY.address(array), array.nbytes, instance.stream)
        return array

    def write(self, name: str, value: Any) -> None:
        """Replaces one. The value is converted and broadcast, as by an assignment in NumPy."""
        array, instance = self._room_for(name), self._current()
        try:
            if value is None:  # NumPy would make it NaN
                raise TypeError("None is no number")
            array[...] = library_of(value).as_numpy(value.cpu() if is_torch(value) else value)
        except (ValueError, TypeError, OverflowError) as error:
            raise ArgumentError(f"`{name}` is {array.dtype}{list(array.shape)}: {error}") from None
        if len(self._instances) > 1:
            raise ArgumentError("this package runs on several devices, whose weights would then differ")
        self._has_memory = True
        instance.do("set", name.encode(), NUMPY.address(array), array.nbytes, instance.stream)

    def _room_for(self, name: str) -> NDArray[Any]:
        held = next((x for x in self._manifest.held if name in (x.name, *x.aliases)), None)
        if held is None:
            raise ArgumentError(f"the package holds no {name!r}. `ricci inspect --json` lists what it holds.")
        try:
            return np.empty(list(map(int, held.shape)), TENSOR_TYPES[held.type].numpy)
        except (MemoryError, ValueError) as error:
            raise AllocationError(f"cannot allocate `{name}`: {error}") from None

    def save(self, path: str | os.PathLike[str], *, state: bool = False) -> None:
        """Writes the weights as safetensors. With `state`, `ricci.load(weights=)` resumes from the file."""
        self._current().do("save", os.fsencode(path_from("path", path)), state)

    def __reduce__(self) -> NoReturn:
        raise ArgumentTypeError("a loaded package cannot be copied or pickled. Call `ricci.load` again.")

    def __repr__(self) -> str:
        return f"<ricci package {self._manifest.signature}>"


@forks.in_child
def _lose_gpus() -> None:
    _lost.update(_opened - {"cpu"})
    for package in _packages:
        package._prepared, package._latest, package._usual = {}, None, ((lambda _: False), None, None)


def _array_key(array: Any) -> Any:
    return type(array), library_of(array).key(array)


def _scalar_key(number: Any) -> Any:
    return type(number), type(number) is float or INT64.holds(number, number)


_KEYS: dict[str, Callable[[Any], Any]] = {"scalar": _scalar_key, "size": lambda size: (type(size), size)}


def _threads() -> int | None:
    """PyTorch's own threads once it is loaded, since two pools would fight for the cores. 0 is all cores."""
    return None if "torch" in sys.modules else threads_asked_for()
