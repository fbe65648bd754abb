"""Searches for a program's fastest parameters. Candidates never run in the caller's process.

Each trial changes every kernel of the program at once, since each is timed by itself.
"""

import contextlib
import math
import queue
import signal
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

from ricci.compilation.executable import Executable
from ricci.compilation.pipeline import Plan, schedules_of
from ricci.errors import Error, TargetError, first_line
from ricci.host import cores, host_threads
from ricci.runtime import offers
from ricci.runtime.measuring import trials
from ricci.runtime.measuring.progress import progress
from ricci.runtime.measuring.rivalry import Rivalry
from ricci.runtime.problem import Problem
from ricci.schedules.schedule import Parameters, Schedule
from ricci.targets.device import Device
from ricci.tuning import records, store
from ricci.tuning.search import Search
from ricci.worker import Worker, WorkerLost

COMPILE_SECONDS = 60.0  # past these limits a candidate counts as hung
RUN_SECONDS = 10.0  # and this grows with the default's own time
_OPEN_SECONDS = 24 * 3600.0  # the default may take as long as it likes
_BATCH = 8
_MOST_COMPILERS = 16
_FINALISTS = 3


@dataclass
class Outcome:
    trials: int = 1
    failures: list[str] = field(default_factory=list)
    records: list[store.Record] = field(default_factory=list)  # one for each kernel
    interrupted: bool = False
    seconds: float = 0.0


@dataclass
class _Trial:
    plan: Plan
    executable: Executable
    samples: dict[int, list[tuple[float, float]]] = field(default_factory=dict)  # by site: (own, default's)

    def ratio(self, site: int) -> float:
        return statistics.median(own / default for own, default in self.samples[site])

    def wins(self, site: int) -> bool:
        return trials.wins(self.samples[site])


def tune(
    problem: Problem, device: Device, name: str, ordinal: int, count: int, seconds: float | None
) -> Outcome:
    """`name` and `ordinal` open the same device in another process. The results are saved as records."""
    start, tuner = time.monotonic(), _Tuner(problem, device, name, ordinal, seconds)
    with _one_interrupt() as ignore_interrupts:
        try:
            with progress("tuning", count) as show:
                tuner.search(count, lambda done, gain: show(done, f"{gain:.2f}x the default"))
            ignore_interrupts()
        except KeyboardInterrupt:
            tuner.outcome.interrupted = True
        finally:
            tuner.close()
        if winners := tuner.winners():
            store.save([r for s, record in winners for r in records.for_sizes(record, s, problem.sizes)])
    tuner.outcome.records = [record for _, record in winners]
    if not tuner.outcome.interrupted:
        tuner.meet_rivals(device)
    tuner.outcome.seconds = time.monotonic() - start
    return tuner.outcome


@contextlib.contextmanager
def _one_interrupt() -> Iterator[Callable[[], object]]:
    """A second Ctrl-C must not cut short the cleaning up and the saving. A program's own handler stays."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield lambda: None
        return

    def ignore() -> None:
        signal.signal(signal.SIGINT, lambda *_: None)

    def interrupt(*_: object) -> None:
        ignore()
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    try:
        yield ignore
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


class _Tuner:
    def __init__(
        self, problem: Problem, device: Device, name: str, ordinal: int, seconds: float | None
    ) -> None:
        self.problem, self.target, self.outcome = problem, device.target, Outcome()
        self.deadline = time.monotonic() + (math.inf if seconds is None else seconds)
        schedules = schedules_of(problem.program, self.target)
        self.searches = [Search(s, filter(None, [records.recorded(s, self.target)])) for s in schedules]
        self.default: Plan = tuple(search.default for search in self.searches)
        self.opening = name, ordinal, self.target, problem, host_threads(), self.default
        self.race_seconds = 0.1 if device.flush_bytes else 0.5  # a GPU's times vary far less
        self.timer, self.compilers = Worker(), [Worker() for _ in range(min(cores(), _MOST_COMPILERS))]
        self.idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        self.threads = ThreadPoolExecutor(len(self.compilers) + 1)
        self.passed: dict[int, _Trial] = {}
        self.loaded: set[int] | None = None  # what the timer holds; None until it has started
        self.default_seconds = 0.0
        self.finalists: list[_Trial] = []

    def close(self) -> None:
        self.threads.shutdown(wait=False, cancel_futures=True)
        for worker in (self.timer, *self.compilers):
            worker.stop(for_good=True)

    def _left(self) -> float:
        return self.deadline - time.monotonic()

    def search(self, count: int, show: Callable[[int, float], None]) -> None:
        if count < 2 or not self.searches or self._left() <= 0:
            return
        opened = self.threads.submit(self._open_timer)
        for worker in self.compilers[: count - 1]:
            worker.start()
            self.idle.put(worker)
        # Half of the trials follow the model, but a long search soon turns to what it has measured.
        ranked = min(count // 2, 4 * _BATCH)
        while self.outcome.trials < count and self._left() > 0:
            is_local = self.outcome.trials > ranked
            wanted = min(
                count - self.outcome.trials, _BATCH if is_local else max(_BATCH, min(ranked, cores()))
            )
            proposals = [search.propose(wanted, is_local) for search in self.searches]
            plans = [tuple(p or d for p, d in zip(row, self.default)) for row in zip_longest(*proposals)]
            if not plans:
                break
            built = list(self.threads.map(self._build, plans))
            # Where the driver compiles, that is most of a trial, and it begins only with the check.
            if not self.target.precompile and wait([opened], min(self._left(), _OPEN_SECONDS)).not_done:
                return
            opened.result()
            numbers = []
            for plan, made in zip(plans, built):
                in_time = self.target.precompile or self._left() > 0
                if made and in_time and (number := self._check(plan, made)):
                    numbers.append(number)
            self._race(numbers)
            show(self.outcome.trials, self._gain())
        opened.result()
        self._final()

    def meet_rivals(self, device: Device) -> None:
        """The program's own kernels are those that the records now give."""
        try:
            for contest in offers.contests(self.problem, device) if self._left() > 0 else ():
                rivalry = Rivalry(contest, (*self.opening[:-1], None), lambda: self._left() > 0)
                if record := rivalry.decide(self.target):
                    store.save([record])
                    self.outcome.records.append(record)
                self.outcome.trials += rivalry.tried
                self.outcome.failures += rivalry.failures
        except KeyboardInterrupt:
            self.outcome.interrupted = True

    def _fail(self, plan: Plan, stage: str, cause: object) -> None:
        self.outcome.failures.append(f"{stage}: {first_line(cause)} ({'; '.join(map(str, plan))})")

    def _build(self, plan: Plan) -> Executable | Error | None:
        """None if the time was up before it began."""
        worker = self.idle.get()
        try:
            if self._left() > 0:
                return worker.call(COMPILE_SECONDS, trials.build, self.problem.program, self.target, plan)
            return None
        except Error as error:
            return error
        finally:
            self.idle.put(worker)

    def _open_timer(self) -> None:
        if self.loaded is None:
            try:
                self.default_seconds = self.timer.call(_OPEN_SECONDS, trials.open_bench, *self.opening)
            except WorkerLost as error:
                raise TargetError(f"cannot tune, since the default kernels did not run: {error}") from None
            self.loaded = set()

    def _check(self, plan: Plan, built: Executable | Error) -> int:
        """The trial's number if it gives the default's results, else 0."""
        self.outcome.trials += 1
        if isinstance(built, Error):
            self._fail(plan, "compiling", built)
            return 0
        number = self.outcome.trials
        self.passed[number] = _Trial(plan, built)
        return number if self._load(number) else 0

    def _load(self, number: int) -> bool:
        trial = self.passed[number]
        self._open_timer()
        assert self.loaded is not None
        try:
            limit = (
                RUN_SECONDS + 100 * self.default_seconds + (0 if self.target.precompile else COMPILE_SECONDS)
            )
            if number in self.loaded or self.timer.call(limit, trials.check, number, trial.executable):
                self.loaded.add(number)
                return True
            self._fail(trial.plan, "checking", "its results differ from the default's")
        except Error as error:
            self._fail(trial.plan, "running", error)
            self._lose_timer()
        del self.passed[number]
        return False

    def _lose_timer(self) -> None:
        """After any error its device may be unusable."""
        self.timer.stop()
        self.loaded = None

    def _race(self, numbers: Sequence[int], scale: float = 1) -> None:
        while missing := [n for n in numbers if n in self.passed and n not in (self.loaded or ())]:
            self._load(missing[0])
        if not (numbers := [number for number in numbers if number in self.passed]):
            return
        seconds = max(0, min(scale * self.race_seconds, self._left()))
        limit = RUN_SECONDS + seconds + 300 * len(numbers) * self.default_seconds
        try:
            samples = self.timer.call(limit, trials.race, numbers, seconds)
        except Error as error:
            self._lose_timer()
            if len(numbers) == 1:
                self._fail(self.passed.pop(numbers[0]).plan, "timing", error)
            else:
                for number in numbers:  # one at a time, to find the culprit
                    self._race([number])
            return
        for number in numbers:
            trial = self.passed[number]
            for site, (search, parameters) in enumerate(zip(self.searches, trial.plan)):
                turns = zip(samples[number], samples[0])
                trial.samples[site] = [
                    (max(own[site], 1e-9), max(default[site], 1e-9)) for own, default in turns
                ]
                if parameters != search.default:
                    search.times[parameters] = trial.ratio(site)

    def _leaders(self, site: int, among: Sequence[_Trial]) -> list[_Trial]:
        timed = [trial for trial in among if site in trial.samples]
        return sorted(timed, key=lambda trial: trial.ratio(site))

    def _final(self) -> None:
        """The best of many noisy times is too good, so the leaders are timed afresh."""
        passed = list(self.passed.values())
        leaders = [t for site in range(len(self.searches)) for t in self._leaders(site, passed)[:_FINALISTS]]
        numbers = [number for number, trial in self.passed.items() if any(trial is t for t in leaders)]
        self._race(numbers, scale=2)
        self.finalists = [self.passed[number] for number in numbers if number in self.passed]

    def winners(self) -> list[tuple[Schedule[Any], store.Record]]:
        found = []
        for site, search in enumerate(self.searches):
            if leaders := self._leaders(site, self.finalists or list(self.passed.values())):
                winner = next((t for t in leaders if t.wins(site) and t.plan[site] != search.default), None)
                parameters: Parameters = winner.plan[site] if winner else search.default
                default = statistics.median(default for _, default in (winner or leaders[0]).samples[site])
                seconds = default * (winner.ratio(site) if winner else 1)
                record = records.record_of(search.schedule, self.target, parameters, seconds, default)
                found.append((search.schedule, record))
        return found

    def _gain(self) -> float:
        found = [record for _, record in self.winners()]
        return sum(r.default_seconds for r in found) / sum(r.seconds for r in found) if found else 1.0
