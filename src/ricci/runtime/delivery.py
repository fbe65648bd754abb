"""Gets a call's results to the caller: into `out=` arrays, or as arrays of the caller's library."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

from ricci.errors import ArgumentError, ArgumentTypeError
from ricci.runtime.arguments import Arguments
from ricci.runtime.arrays.layouts import Layout, Memory
from ricci.runtime.arrays.libraries import adopt, library_of, like
from ricci.runtime.variants import Output


class _Destination(NamedTuple):
    label: str
    given: Any
    array: Any  # `given`, adopted
    memory: Memory
    direct: bool  # whether a kernel may write straight into it


def labelled(out: Any, outputs: Sequence[str]) -> dict[str, Any]:
    """The array or None that `out` holds for each output, under the name that messages give it."""
    outs = [None] * len(outputs) if out is None else out if isinstance(out, tuple | list) else [out]
    if len(outs) != len(outputs):
        raise ArgumentError(f"`out` takes one array for each of the outputs {', '.join(outputs)}")
    return {"out": outs[0]} if len(outs) == 1 else {f"out[{n}]": array for n, array in enumerate(outs)}


class Delivery:
    """Making one checks `out`, so that a call that is refused has changed nothing."""

    def __init__(self, arguments: Arguments, outputs: list[Output], out: Any) -> None:
        self._arguments, self._outputs = arguments, outputs
        outs = labelled(out, [output.tensor.name for output in outputs])
        self._destinations = list(map(self._destination, outs, outs.values(), outputs))
        given = [destination for destination in self._destinations if destination]
        for a, b in combinations(given, 2):
            if a.memory.shares_elements(b.memory):
                raise ArgumentError(f"`{a.label}` and `{b.label}` share memory")

    def _destination(self, label: str, out: Any, output: Output) -> _Destination | None:
        if out is None:
            return None
        arguments, array = self._arguments, adopt(label, out, written=True)
        library = library_of(array)
        plain = library.plain(label, array)
        layout, dtype = library.layout(label, plain), output.tensor.dtype
        if (layout.dtype, layout.shape) != (dtype, output.shape):
            kind = ArgumentError if layout.dtype is dtype else ArgumentTypeError
            wanted = f"{dtype}{list(output.shape)}"
            raise kind(f"`{label}` is {layout.dtype}{list(layout.shape)}, but the result is {wanted}")
        if layout.place != arguments.place:
            raise ArgumentError(f"`{label}` is on {layout.place}, but the arguments are on {arguments.place}")
        if layout.overlaps_itself:
            raise ArgumentError(f"some elements of `{label}` share memory")
        memory = Memory(library.address(plain), layout)
        usable = plain is array and library is arguments.library and layout.is_row_major and layout.aligned
        return _Destination(label, out, array, memory, usable and not arguments.near(memory))

    def direct_results(self) -> list[Any] | None:
        """An `out=` array for each new result, if kernels can write straight into them all."""
        new = [found for found, output in zip(self._destinations, self._outputs) if output.position is None]
        direct = [destination.array for destination in new if destination and destination.direct]
        return direct if len(direct) == len(new) else None

    @property
    def direct_layout(self) -> Layout | None:
        """That of `out`, if it is the one output and kernels write straight into it."""
        only = (
            self._destinations[0] if len(self._outputs) == 1 and self._outputs[0].position is None else None
        )
        return only.memory.layout if only and only.direct and only.array is only.given else None

    def finish(self, computed: Any) -> Any:
        """Takes and gives one result bare, several as a tuple."""
        if len(self._outputs) == 1:
            return self._deliver(computed, self._outputs[0], self._destinations[0])
        return tuple(map(self._deliver, computed, self._outputs, self._destinations))

    def _deliver(self, result: Any, output: Output, destination: _Destination | None) -> Any:
        arguments = self._arguments
        if destination:
            library = library_of(destination.array)
            if destination.array is not result:
                library.assign(destination.array, result)
            library.mark_changed(destination.array)
            return destination.given
        if output.position is not None:
            return arguments.given[output.position]
        return like([arguments.given[position] for position in arguments.layouts], result)
