"""The share of `python -m tests.fuzz` that every run of the tests has."""

import pytest

from tests.fuzz.parsers import PARSERS
from tests.fuzz.running import run
from tests.support.effort import EFFORT, SEED


@pytest.mark.parametrize("name", PARSERS)
def test_each_input_gives_a_result_or_an_error(name):
    count = round(PARSERS[name].quick_share * EFFORT)
    outcome = run(name, count, SEED)
    assert not outcome.faults
    assert 0.02 * count < outcome.accepted < 0.9 * count, "the samples reach too little"
