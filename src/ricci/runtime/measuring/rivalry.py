"""Races a program's own kernels, as tuned, against those that are on offer."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ricci.errors import Error
from ricci.runtime.measuring import trials
from ricci.runtime.offers import Contest
from ricci.targets.device import Target
from ricci.tuning.store import Record
from ricci.worker import Worker

_PATIENCE = 60.0  # seconds, for any step
_RACE_SECONDS = 0.3
_FINALISTS = 3


class Rivalry:
    """`opening` has the arguments of `trials.open_bench`."""

    def __init__(self, contest: Contest, opening: Sequence[Any], has_time: Callable[[], bool]) -> None:
        self.contest, self.opening, self.has_time = contest, opening, has_time
        self.names = dict(enumerate(contest.executables, 1))
        self.tried, self.failures = 0, list[str]()

    def decide(self, target: Target) -> Record | None:
        worker = Worker()
        try:
            if not (passed := self._checked(worker)):
                return None
            first = self._race(worker, passed)
            # The best of many noisy times is too good, so the leaders are timed afresh.
            final = self._race(worker, sorted(passed, key=lambda n: statistics.median(first[n]))[:_FINALISTS])
        except Error as error:
            self.failures.append(f"timing: {error} ({self.contest.schedule})")
            return None
        finally:
            worker.stop(for_good=True)
        own = final.pop(0)
        best = min(final, key=lambda number: statistics.median(final[number]))
        wins = trials.wins(list(zip(final[best], own)))
        seconds = statistics.median(final[best] if wins else own)
        return self.contest.record(
            target, self.names[best] if wins else None, seconds, statistics.median(own)
        )

    def _checked(self, worker: Worker) -> list[int]:
        """Those that give the program's results. An error may spoil the device, so then all start again."""
        waiting, passed = list(self.names), list[int]()
        worker.call(_PATIENCE, trials.open_bench, *self.opening)
        while waiting and self.has_time():
            number, self.tried = waiting.pop(0), self.tried + 1
            try:
                if worker.call(_PATIENCE, trials.check, number, self.contest.executables[self.names[number]]):
                    passed.append(number)
                else:
                    self.failures.append(f"checking: its results differ from Ricci's ({self.names[number]})")
            except Error as error:
                self.failures.append(f"running: {error} ({self.names[number]})")
                worker.stop()
                worker.call(_PATIENCE, trials.open_bench, *self.opening)
                waiting, passed, self.tried = [*passed, *waiting], [], self.tried - len(passed)
        return passed

    def _race(self, worker: Worker, numbers: Sequence[int]) -> dict[int, list[float]]:
        samples: Mapping[int, trials.Samples] = worker.call(_PATIENCE, trials.race, numbers, _RACE_SECONDS)
        return {
            number: [max(sum(turn.values()), 1e-9) for turn in turns] for number, turns in samples.items()
        }
