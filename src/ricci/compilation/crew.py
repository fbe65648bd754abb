"""Schedules a large program's kernels in several processes, since Python's threads would only take turns."""

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

from ricci.compilation.forms import Form
from ricci.compilation.scheduler import Decision, Scheduler
from ricci.errors import Error
from ricci.host import cores
from ricci.ir import ops
from ricci.ir.tensor import volume
from ricci.targets.device import Target
from ricci.worker import Worker

_FEWEST_FORMS, _FEWEST_CORES = 10, 4  # to pay for starting the processes
_MOST_WORKERS = 16
_SECONDS = 600.0


class _Crew:
    def __init__(self) -> None:
        self.workers: list[Worker] = []
        self.idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        self.decided: dict[tuple[Target, bool], dict[Form, Decision]] = {}
        self.threads = ThreadPoolExecutor(_MOST_WORKERS)

    def start(self, target: Target) -> None:
        while len(self.workers) < min(cores(), _MOST_WORKERS) and cores() >= _FEWEST_CORES:
            self.workers.append(worker := Worker())
            self.threads.submit(self._call, worker, _warm_up, target)

    def decide(self, scheduler: Scheduler, form: Form) -> list[Decision]:
        return self._call(self.idle.get(), _decide, scheduler, form)

    def _call(
        self, worker: Worker, function: Callable[..., list[Decision]], *arguments: Any
    ) -> list[Decision]:
        try:
            return worker.call(_SECONDS, function, *arguments)
        except (Error, RecursionError):
            return []
        finally:
            self.idle.put(worker)

    def stop(self) -> None:
        self.threads.shutdown(wait=False, cancel_futures=True)
        for worker in self.workers:
            threading.Thread(target=worker.stop, args=[True]).start()


_present: ContextVar[_Crew | None] = ContextVar("crew", default=None)


@contextmanager
def standing_by() -> Iterator[_Crew]:
    """Processes that start within this block stay until the outermost one ends."""
    if crew := _present.get():
        yield crew
        return
    token = _present.set(crew := _Crew())
    try:
        yield crew
    finally:
        _present.reset(token)
        crew.stop()


def assemble(target: Target) -> None:
    """Starts the processes early, for a caller that stands by and expects a large program."""
    if crew := _present.get():
        crew.start(target)


def decisions_ahead(scheduler: Scheduler, forms: Sequence[Form]) -> dict[Form, Decision]:
    """What a worker fails at is left out. The caller then meets the error itself, if there is one."""
    with standing_by() as crew:
        known = crew.decided.setdefault((scheduler.target, scheduler.waits), {})
        new = sorted(set(forms) - known.keys(), key=_size, reverse=True)  # the slow ones should not come last
        if len(new) >= _FEWEST_FORMS:
            crew.start(scheduler.target)
        if crew.workers and len(new) > 1:
            for decisions in crew.threads.map(partial(crew.decide, scheduler), new):
                known |= {decision.original: decision for decision in decisions}
        return dict(known)


def _size(form: Form) -> tuple[bool, int]:
    return bool(form.group.sides), ops.hint(volume(form.group.rows))


def _warm_up(target: Target) -> list[Decision]:
    if target.precompile:
        target.precompile("")  # loads the compiler
    return []


def _decide(scheduler: Scheduler, form: Form) -> list[Decision]:
    """This runs in a worker. The code goes to the cache, where the caller finds it."""
    for scheduled in scheduler.kernels(form, 0):
        if scheduler.target.precompile:
            scheduler.target.precompile(scheduled.blueprint.entry.source)
    return list(map(_lightened, scheduler.decisions.values()))


def _lightened(decision: Decision) -> Decision:
    """A kernel's body takes long to send, and only a bundle needs it."""
    blueprint = decision.blueprint
    if not blueprint.entry.is_pooled:
        return decision
    return decision._replace(blueprint=replace(blueprint, kernel=replace(blueprint.kernel, body=())))
