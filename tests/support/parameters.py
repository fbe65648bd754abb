"""Compiles with other schedule parameters than the default ones."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from random import Random
from typing import Any
from unittest import mock

from ricci.compilation import scheduler
from ricci.schedules.schedule import Parameters, Schedule

Chooser = Callable[[Schedule[Any]], Parameters]


@contextmanager
def choosing(choose: Chooser) -> Iterator[None]:
    """Only the first few kernels may be split, or the kernels that merge shares would be split for ever."""
    splits = 0

    def bounded(schedule: Schedule[Any], target: object) -> Parameters:
        nonlocal splits
        parameters = choose(schedule)
        splits += parameters.shares > 1
        return parameters if splits <= 2 else replace(parameters, shares=1)

    with mock.patch.object(scheduler, "choose_parameters", bounded):
        yield


def random_mix(rng: Random) -> Chooser:
    def choose(schedule: Schedule[Any]) -> Parameters:
        choices = schedule.choices().items()
        changes = {name: rng.choice(values) for name, values in choices if rng.random() < 0.7}
        return replace(schedule.default(), **changes)

    return choose


def matrix_mix(rng: Random) -> Chooser:
    """Other kernels keep their defaults: at these sizes a bad mix would take the stand-in hours."""
    choose = random_mix(rng)
    return lambda schedule: choose(schedule) if schedule.matrix_type else schedule.default()


def with_two_stages(schedule: Schedule[Any]) -> Parameters:
    return replace(schedule.default(), stages=2) if schedule.matrix_type else schedule.default()


def each_choice(compile_once: Callable[[], object]) -> Iterator[Chooser]:
    """Choosers for the first kernel that together take every listed value of every parameter."""
    seen: list[Schedule[Any]] = []
    with choosing(lambda schedule: seen.append(schedule) or schedule.default()):
        compile_once()
    choices = seen[0].choices()
    for turn in range(max(map(len, choices.values()))):
        pending = [{name: values[turn % len(values)] for name, values in choices.items()}]
        yield lambda schedule, left=pending: replace(schedule.default(), **(left.pop() if left else {}))
