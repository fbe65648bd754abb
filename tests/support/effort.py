"""Settings for random tests whose examples each cost a compilation."""

from collections.abc import Callable
from typing import Any

from hypothesis import Phase, given, settings
from hypothesis import strategies as st


def seeded(examples: int) -> Callable[[Callable[..., None]], Any]:
    """Gives a test a `seed`, so many times by default. Seeds are not shrunk: a smaller one is no simpler."""
    scaled = max(1, examples * settings().max_examples // 100)
    chosen = settings(max_examples=scaled, phases=[Phase.explicit, Phase.generate])
    return lambda test: chosen(given(seed=st.integers(0, 2**32))(test))
