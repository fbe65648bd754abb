"""What binding an executable needs that no size affects. It is found once, so that new sizes are cheap."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any
from weakref import WeakKeyDictionary

from ricci.compilation.executable import Executable, Launch
from ricci.ir.prims import Prim
from ricci.targets.device import Wiring


class Outline:
    """A call gives: the inputs, the results, the arena, the word for faults, the scalars and the sizes."""

    def __init__(self, executable: Executable) -> None:
        launches, regions = executable.launches, executable.regions
        numbers = dict.fromkeys(number for launch in launches for number in launch.numbers)
        self.scalars = [number for number in numbers if number.op is Prim.SCALAR]
        self.sizes = [number for number in numbers if number.op is Prim.SIZE]
        arena = len(executable.inputs) + len(executable.results)
        fault, given = arena + 1, arena + 2 + len(numbers)
        handle_places = [*range(arena), *range(given, given + len(regions)), fault]
        number_places = {number: place for place, number in enumerate(self.scalars + self.sizes, fault + 1)}
        self.kernels: list[Launch] = []  # one launch for all that differ only in their arguments
        known: dict[Any, int] = {}
        steps = []
        for launch in launches:
            kernel = known.setdefault((launch.entry, launch.blocks, launch.views), len(known))
            if kernel == len(self.kernels):
                self.kernels.append(launch)
            places = *(handle_places[h] for h in launch.buffers), *(number_places[n] for n in launch.numbers)
            steps.append((kernel, places))
        hosts = tuple(arena if region.host is None else region.host for region in regions)
        self.wiring = Wiring(fault + 1, tuple(number.dtype for number in number_places), hosts, tuple(steps))
        self.pickers = [picker(places) for _, places in steps]
        views = [view for launch in self.kernels for _, view in launch.views]
        self.exprs = {  # all that a binding evaluates
            executable.arena_bytes,
            *(size for result in executable.results for size in result.shape),
            *(expr for region in regions for expr in (region.offset, region.size)),
            *(launch.blocks for launch in self.kernels),
            *(expr for view in views for expr in (view.start, *view.strides, *view.extents)),
        }


_outlines: WeakKeyDictionary[Executable, Outline] = WeakKeyDictionary()


def outline_of(executable: Executable) -> Outline:
    if executable not in _outlines:
        _outlines[executable] = Outline(executable)
    return _outlines[executable]


def picker(places: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """An `itemgetter` that gives a sequence even of one item, or of none."""
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))
