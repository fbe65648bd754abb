"""lavapipe ends long loops in silence. A result is then refused, and never wrong."""

from dataclasses import replace

import numpy as np
import pytest

import ricci
from ricci import targets
from ricci.errors import LimitError
from tests.support.parameters import choosing
from tests.support.toolchains import require_target

TURNS = 70_000
ALONE = {"shares": 1, "tile": (1, 1), "team": 1, "batch": 1, "slices": 1, "depth": 1}


def on_one_thread(schedule):
    default = schedule.default()
    return replace(default, **{name: value for name, value in ALONE.items() if hasattr(default, name)})


@pytest.mark.parametrize(
    "text",
    [
        "y[N] +=! x[N, K]",
        "y[N, M] +=! x[N, K] * x[M, K]",
        "y[N, K] +=! x[N, K] scan K",
        "y[N, K] = max(y[N, K - 1].outside(0), 0) + x[N, K]",
    ],
)
def test_a_thread_with_too_many_turns(text):
    op, x = ricci.op(text, target=require_target("vulkan")), np.ones((8, TURNS), np.int32)
    with choosing(on_one_thread):
        try:
            assert op(x).max() == TURNS
        except LimitError as error:
            assert targets.find_device("vulkan").target.capabilities.cuts_loops and "lavapipe" in str(error)
