"""Lowers the peak of memory by letting a map overwrite a source that nothing needs afterwards."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from ricci.ir import ops
from ricci.ir.tensor import Map, Tensor, Write, own_indices
from ricci.transforms.footprint import LEAST_GAIN, Footprint
from ricci.transforms.fusion import Group, writes_safely

_REACH = 8  # the groups that one may move past


class _Overwrite(NamedTuple):
    steps: range  # from the group's own to that of the source's last reader, after which it then runs
    result: Tensor
    source: Tensor
    group: Group


def in_place(
    groups: Sequence[Group], counted: Set[Tensor], lasting: Set[Tensor], spent: Set[Tensor]
) -> tuple[list[Group], dict[Tensor, Tensor]]:
    """The groups, and for some tensors the one whose memory they take over. `spent` inputs may be changed.

    Only the groups at the peak change, since such a kernel shares no code with its like elsewhere.
    """
    footprint = Footprint(groups, counted, lasting)
    levels, possible = footprint.levels(range(len(groups))), list(_overwrites(footprint, spent))
    saved = {step: footprint.sizes[overwrite.source] for overwrite in possible for step in overwrite.steps}
    floor = max((level - saved.get(step, 0) for step, level in enumerate(levels)), default=0)
    changed, hosts = list(groups), dict[Tensor, Tensor]()
    for steps, result, source, group in possible:
        if (1 - LEAST_GAIN) * max(levels[step] for step in steps) > floor:
            hosts[result] = hosts.get(source, source)
            changed[steps.start : steps.stop] = [*groups[steps.start + 1 : steps.stop], group]
    return changed, hosts


def _overwrites(footprint: Footprint, spent: Set[Tensor]) -> Iterator[_Overwrite]:
    """Their steps do not overlap, so each holds whichever others are made."""
    followers, free_from = footprint.followers(), 0
    for number, group in enumerate(footprint.groups):
        *others, last = group.statements
        if number < free_from or not (isinstance(last, Map) and group.is_plain):
            continue
        for source in last.sources:
            if not _can_hold(footprint, source, last.results[0]):
                continue
            steps = range(number, footprint.users[source][-1] + 1)
            # The arena reuses an inner tensor's place anyway. A spent input's would lie idle for the call.
            if source not in spent and (others or len(steps) > 1):
                continue
            if not _may_wait(footprint, steps, followers[number]):
                continue
            if writes_safely(changed := replace(group, statements=(*others, _written_over(source, last)))):
                yield _Overwrite(steps, last.results[0], source, changed)
                free_from = steps.stop
                break


def _can_hold(footprint: Footprint, source: Tensor, result: Tensor) -> bool:
    return (
        all(t in footprint.sizes and t not in footprint.lasting for t in (source, result))
        and (source.dtype, source.shape, source.strides) == (result.dtype, result.shape, result.strides)
        and source.aligned >= result.aligned
    )


def _may_wait(footprint: Footprint, steps: range, followers: set[int]) -> bool:
    """Whether the first of these groups can run last, and then holds none of its sources longer."""
    held = footprint.uses[steps[0]] & footprint.sizes.keys() - footprint.lasting
    is_free = all(footprint.users[tensor][-1] >= steps[-1] for tensor in held)
    return len(steps) <= _REACH and followers.isdisjoint(steps) and is_free


def _written_over(source: Tensor, old: Map) -> Write:
    new = (replace(source, replaces=source),)
    return Write(new, old.axes, old.values, own_indices(old.axes), ops.TRUE, None, origins=old.origins)
