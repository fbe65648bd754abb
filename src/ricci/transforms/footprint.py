"""Lowers the most memory that a list of groups holds at once: by their order, and by working in place."""

import heapq
from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import replace
from itertools import accumulate

from ricci.ir import ops
from ricci.ir.tensor import Map, Tensor, Write, own_indices
from ricci.transforms.fusion import Group

_LEAST_GAIN = 0.02  # of the peak; the written order is likely to be better for the caches


class Footprint:
    """Only the tensors in `counted` take room. Those in `lasting` keep it to the end."""

    def __init__(self, groups: Sequence[Group], counted: Set[Tensor], lasting: Set[Tensor]) -> None:
        self.groups, self.lasting = groups, lasting
        self.writes = [{result.storage for result in group.results} for group in groups]
        self.uses = [
            written.union(source.storage for statement in group.statements for source in statement.sources)
            for group, written in zip(groups, self.writes)
        ]
        self.users: dict[Tensor, list[int]] = defaultdict(list)
        for number, used in enumerate(self.uses):
            for tensor in used:
                self.users[tensor].append(number)
        self.sizes = {t: ops.hint(t.count) * t.dtype.size for t in self.users if t in counted}
        self.born = [{r for r in group.results if r in self.sizes} for group in groups]

    def levels(self, order: Sequence[int]) -> list[int]:
        """The bytes that are held while each group runs."""
        times = {number: time for time, number in enumerate(order)}
        changes = [0] * (len(order) + 1)
        for tensor, size in self.sizes.items():
            first, *_ = users = self.users[tensor]
            changes[times[first] if tensor in self.born[first] else 0] += size
            changes[-1 if tensor in self.lasting else max(times[user] for user in users) + 1] -= size
        return list(accumulate(changes))[:-1]

    def _followers(self) -> list[set[int]]:
        """For each group, those that must wait for it: they use what it writes, or write what it uses."""
        followers: list[set[int]] = [set() for _ in self.groups]
        for tensor, users in self.users.items():
            writer, readers = list[int](), list[int]()
            for user in users:
                writes = tensor in self.writes[user]
                for earlier in writer + readers if writes else writer:
                    followers[earlier].add(user)
                if writes:
                    writer, readers = [user], []
                else:
                    readers.append(user)
        return followers

    def freeing_first(self) -> list[int]:
        """The written order, except that a group runs as soon as it would free more than it takes."""
        followers, waits = self._followers(), [0] * len(self.groups)
        for later in (later for some in followers for later in some):
            waits[later] += 1
        left = {tensor: set(self.users[tensor]) for tensor in self.sizes if tensor not in self.lasting}
        order: dict[int, None] = {}
        ready: list[tuple[bool, int]] = []

        def offer(number: int) -> None:
            if not waits[number]:
                freed = sum(self.sizes[t] for t in self.uses[number] if len(left.get(t, ())) == 1)
                heapq.heappush(ready, (freed <= sum(self.sizes[t] for t in self.born[number]), number))

        for number in range(len(self.groups)):
            offer(number)
        while ready:
            if (number := heapq.heappop(ready)[1]) in order:
                continue
            order[number] = None
            for tensor in self.uses[number] & left.keys():
                left[tensor].remove(number)
                if len(left[tensor]) == 1:
                    offer(*left[tensor])
            for later in followers[number]:
                waits[later] -= 1
                offer(later)
        return list(order)


def ordered_for_memory(groups: Sequence[Group], counted: Set[Tensor], lasting: Set[Tensor]) -> list[Group]:
    footprint = Footprint(groups, counted, lasting)
    written, other = range(len(groups)), footprint.freeing_first()
    before, after = (max(footprint.levels(order), default=0) for order in (written, other))
    return [groups[number] for number in (other if after < (1 - _LEAST_GAIN) * before else written)]


def in_place(groups: Sequence[Group], inner: Set[Tensor]) -> tuple[list[Group], dict[Tensor, Tensor]]:
    """The groups, and for some `inner` tensors the one whose memory they take over.

    Only the maps at the peak change, since such a kernel shares no code with its like elsewhere.
    """
    footprint, changed, hosts = Footprint(groups, inner, set()), list(groups), dict[Tensor, Tensor]()
    levels = footprint.levels(range(len(groups)))
    spent = {number: source for number in range(len(groups)) if (source := _overwritable(footprint, number))}
    saved = {number: footprint.sizes[source] for number, source in spent.items()}
    floor = max((level - saved.get(number, 0) for number, level in enumerate(levels)), default=0)
    for number, source in spent.items():
        if (1 - _LEAST_GAIN) * levels[number] > floor:
            (old,) = groups[number].statements
            hosts[old.results[0]] = hosts.get(source, source)
            new = (replace(source, replaces=source),)
            write = Write(
                new, old.axes, old.values, own_indices(old.axes), ops.TRUE, None, origins=old.origins
            )
            changed[number] = replace(groups[number], statements=(write,))
    return changed, hosts


def _overwritable(footprint: Footprint, number: int) -> Tensor | None:
    """A source that dies here, and of which each point reads only the element that it would write."""
    statement, *others = footprint.groups[number].statements
    if others or not footprint.groups[number].is_plain:
        return None
    if not isinstance(statement, Map) or (result := statement.results[0]) not in footprint.sizes:
        return None
    own = own_indices(statement.axes)
    for source in statement.sources:
        is_alike = (source.dtype, source.shape, source.strides) == (
            result.dtype,
            result.shape,
            result.strides,
        )
        is_last = source in footprint.sizes and footprint.users[source][-1] == number
        if is_alike and is_last and all(read.args == own for read in statement.reads if read.attr is source):
            return source
    return None
