"""Schedules a large program's kernels in several processes, since Python's threads would only take turns."""

import contextlib
import queue
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from ricci.errors import Error
from ricci.ir import ops
from ricci.ir.tensor import volume
from ricci.runtime.forms import Form
from ricci.runtime.scheduler import Decision, Scheduler
from ricci.runtime.worker import Worker
from ricci.targets.cpu.machine import cores

_FEWEST_FORMS, _FEWEST_CORES = 10, 4  # to pay for starting the processes
_MOST_WORKERS = 16
_SECONDS = 600.0


def decisions_ahead(scheduler: Scheduler, forms: Sequence[Form]) -> dict[Form, Decision]:
    """What a worker fails at is left out. The caller then meets the error itself, if there is one."""
    distinct = sorted(dict.fromkeys(forms), key=_size, reverse=True)  # the slow ones should not come last
    if len(distinct) < _FEWEST_FORMS or cores() < _FEWEST_CORES:
        return {}
    workers = [Worker() for _ in range(min(cores(), len(distinct), _MOST_WORKERS))]
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()

    def decide(form: Form) -> list[Decision]:
        worker = idle.get()
        try:
            return worker.call(_SECONDS, _decide, scheduler, form)
        except (Error, RecursionError):
            return []
        finally:
            idle.put(worker)

    with ThreadPoolExecutor(len(workers)) as threads, contextlib.ExitStack() as cleanup:
        for worker in workers:
            cleanup.callback(worker.stop, for_good=True)
            idle.put(worker)
        return {decision.original: decision for found in threads.map(decide, distinct) for decision in found}


def _size(form: Form) -> tuple[bool, int]:
    return bool(form.group.sides), ops.hint(volume(form.group.rows))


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
