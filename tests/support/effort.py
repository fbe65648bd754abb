"""How much a run tries: RICCI_TEST_EFFORT scales the random examples, and above 1 adds the slowest cases."""

import os
from collections.abc import Callable, Iterable
from typing import Any

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

EFFORT = float(os.environ.get("RICCI_TEST_EFFORT", "1"))
SEED = int(os.environ.get("RICCI_TEST_SEED", "0"))
_REASON = "runs with RICCI_TEST_EFFORT above 1"

thorough = pytest.mark.skipif(EFFORT <= 1, reason=_REASON)


def usually(*chosen: Any, among: Iterable[Any]) -> list[Any]:
    """Parameters, of which an ordinary run tries only the chosen."""
    return [pytest.param(value, marks=[thorough] * (value not in chosen)) for value in among]


def only_if_thorough() -> None:
    if EFFORT <= 1:
        pytest.skip(_REASON)


def seeded(examples: int) -> Callable[[Callable[..., None]], Any]:
    """Gives a test a `seed`, so many times by default. Seeds are not shrunk: a smaller one is no simpler.

    They are listed, since Hypothesis also draws the constants of loaded modules. Then any edit, or another
    order of the tests, would change the examples and their cost.
    """
    seeds = range(SEED << 20, (SEED << 20) + max(1, int(examples * EFFORT)))
    chosen = settings(max_examples=len(seeds), phases=[Phase.explicit, Phase.generate])
    return lambda test: chosen(given(seed=st.sampled_from(seeds))(test))


def on_opencl_only_if_thorough(target: str) -> None:
    """PoCL takes seconds over a large kernel, and the stand-in runs the same schedules."""
    if target == "opencl":
        only_if_thorough()
