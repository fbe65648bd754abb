"""A planted fault is found, and shrunk to the statement that has it."""

from dataclasses import replace

from tests.differential.shrinking import shrunk
from tests.support.differential import check_trial, random_trial


def test_a_planted_fault_is_shrunk_to_its_cause():
    def fails(trial):
        check_trial(
            replace(trial, is_mixed=False), "reference"
        )  # every smaller trial must still be a program
        return "argmax" in trial.program.statements[0] and trial.calls[0]["A"] > 2

    trials = (random_trial(seed, "rows") for seed in range(999))
    first = next(
        t for t in trials if len(t.program.statements) > 2 and 0 not in t.calls[0].values() and fails(t)
    )
    small = shrunk(first, fails)
    assert small.program.statements == first.program.statements[:1]
    assert [sizes["A"] for sizes in small.calls] == [3]
    assert not (small.is_mixed or small.has_gradient or small.declared)
