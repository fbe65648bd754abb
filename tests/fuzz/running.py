"""Runs one parser on seeded inputs, and gathers what else it raises than a `ricci.Error`."""

import io
import os
import tempfile
import time
import traceback
import warnings
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from random import Random
from typing import Any
from unittest.mock import patch

import ricci
from ricci.errors import InternalError
from tests.fuzz.parsers import PARSERS


@dataclass
class Outcome:
    accepted: int = 0
    refused: int = 0
    faults: dict[str, tuple[Any, str]] = field(
        default_factory=dict
    )  # by place: the shortest input, its error
    slowest: tuple[float, Any] = (0, "")  # CPU seconds

    def note(self, given: Any, error: Exception) -> None:
        frames = traceback.extract_tb(error.__traceback__)
        last = next((f for f in reversed(frames) if f"{os.sep}ricci{os.sep}" in f.filename), frames[-1])
        place = f"{type(error).__name__} at {last.filename}:{last.lineno}"
        if place not in self.faults or len(given) < len(self.faults[place][0]):
            self.faults[place] = given, f"{error!a:.300}"


def run(name: str, count: int, seed: int) -> Outcome:
    parser, outcome = PARSERS[name], Outcome()
    # As on a terminal, standard output takes only valid text.
    screen = io.TextIOWrapper(io.BytesIO(), "utf-8")
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        patch.dict(os.environ, RICCI_HOME=folder),
        redirect_stdout(screen),
        redirect_stderr(io.StringIO()),
        warnings.catch_warnings(action="error"),
    ):
        warnings.simplefilter("ignore", UserWarning)  # Ricci's own
        for number in range(count):
            given, start = parser.make(Random(f"{seed} {number}")), time.process_time()
            try:
                parser.use(given)
                outcome.accepted += 1
            except Exception as error:
                if isinstance(error, ricci.Error) and not isinstance(error, InternalError):
                    outcome.refused += 1
                else:
                    outcome.note(given, error)
            if number and (seconds := time.process_time() - start) > outcome.slowest[0]:
                outcome.slowest = seconds, given
            screen.seek(0)
    return outcome
