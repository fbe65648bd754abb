"""The memory that a list of groups holds at each step, and an order that lowers its peak."""

import heapq
from collections import defaultdict
from collections.abc import Sequence, Set
from itertools import accumulate

from ricci.ir import ops
from ricci.ir.tensor import Tensor
from ricci.transforms.fusion import Group

LEAST_GAIN = 0.02  # of the peak; the written order is likely to be better for the caches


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

    def followers(self) -> list[set[int]]:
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
        followers, waits = self.followers(), [0] * len(self.groups)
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
    return [groups[number] for number in (other if after < (1 - LEAST_GAIN) * before else written)]
