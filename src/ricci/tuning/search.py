"""Which parameters to try next: those that the model ranks best, then the winners' neighbours."""

import math
import random
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from ricci.schedules.schedule import Parameters, Schedule

_MOST_RANKED = 1500  # mixes of choices that the model is asked about
_SHORTLIST = 150
_PARENTS = 3
_LIKENESS_PENALTY = 0.03  # the model cannot tell near twins apart, so a trial is better spent elsewhere


class Search:
    """For one kernel. Times are relative to the default's, which is measured beside each candidate."""

    def __init__(self, schedule: Schedule[Any], known: Iterable[Parameters] = ()) -> None:
        self.schedule = schedule
        self.default: Parameters = schedule.default()
        self.choices = schedule.every_choice()
        self.times: dict[Parameters, float] = {self.default: 1.0}  # infinite until measured, or if it failed
        self._known = list(known)
        self._first: dict[Parameters, float] | None = None
        self._estimates: dict[Parameters, float] = {}

    def _estimate(self, parameters: Parameters) -> float:
        if parameters not in self._estimates:
            self._estimates[parameters] = self.schedule.estimate(parameters)
        return self._estimates[parameters]

    def _is_open(self, parameters: Parameters) -> bool:
        return parameters not in self.times and self._estimate(parameters) < math.inf

    def _neighbours(self, parameters: Parameters) -> Iterator[Parameters]:
        for name, values in self.choices.items():
            yield from (replace(parameters, **{name: value}) for value in values)

    def _mixes(self) -> Iterator[Parameters]:
        mixes: Iterable[Iterable[Any]] = product(*self.choices.values())
        if math.prod(map(len, self.choices.values())) > _MOST_RANKED:
            draw = random.Random(0)
            mixes = ([draw.choice(values) for values in self.choices.values()] for _ in range(_MOST_RANKED))
        return (replace(self.default, **dict(zip(self.choices, mix))) for mix in mixes)

    def _ranked(self) -> dict[Parameters, float]:
        if self._first is None:
            self._first = self._rank()
        return {p: score for p, score in self._first.items() if p not in self.times}

    def _rank(self) -> dict[Parameters, float]:
        near = [far for close in self._neighbours(self.default) for far in self._neighbours(close)]
        ranked = {p: self._estimate(p) for p in (*near, *self._mixes()) if self._is_open(p)}
        return ranked | dict.fromkeys(self._known, 0.0)

    def _local(self) -> dict[Parameters, float]:
        """A neighbour is expected to run like its parent, with half of the change that the model predicts."""
        scores: dict[Parameters, float] = {}
        parents = self.leaders(_PARENTS)
        for place, parent in enumerate(parents):
            crossed = [
                replace(parent, **{name: getattr(other, name)}) for other in parents for name in self.choices
            ]
            for child in filter(self._is_open, (*crossed, *self._neighbours(parent))):
                change = self._estimate(child) / self._estimate(parent) or 1  # the model may refuse a default
                score = (
                    self.times[parent] * math.sqrt(change) * (1 + 0.02 * place - 0.02 * (child in crossed))
                )
                scores[child] = min(score, scores.get(child, math.inf))
        return scores

    def propose(self, count: int, local: bool) -> list[Parameters]:
        """At most `count` that have not been tried."""
        scores = (self._local() if local else {}) or self._ranked()
        scores = {p: scores[p] for p in sorted(scores, key=scores.__getitem__)[:_SHORTLIST]}
        proposed: list[Parameters] = []
        while scores and len(proposed) < count:
            proposed.append(best := min(scores, key=scores.__getitem__))
            del scores[best]
            self.times[best] = math.inf
            changed = [name for name in self.choices if getattr(best, name) != getattr(self.default, name)]
            for other in scores:
                alike = sum(getattr(other, name) == getattr(best, name) for name in changed)
                scores[other] *= 1 + _LIKENESS_PENALTY * alike / max(1, len(changed))
        return proposed

    def leaders(self, count: int) -> list[Parameters]:
        measured = [parameters for parameters, time in self.times.items() if time < math.inf]
        return sorted(measured, key=self.times.__getitem__)[:count]
