"""Judges one entry in one type."""

import warnings
from dataclasses import dataclass, field

import torch

from tests.conformance.comparison import difference, has_fixed_values, stride_difference, strides_of
from tests.conformance.running import Control, Ricci, eagerly, traced
from tests.conformance.samples import entries, samples_of

STATUSES = WRONG, FALLEN_BACK, UNTRACED, LOWERED, NO_KERNEL, NO_SAMPLES = (
    "wrong",
    "fallen back",
    "not traced by PyTorch",
    "lowered",
    "nothing to compile",
    "no samples",
)
_SAMPLES_IN_A_GRAPH = 8


@dataclass
class Verdict:
    name: str
    dtype: str
    samples: int = 0  # that eager mode runs
    rejected: int = 0  # that it does not
    unfixed: int = 0  # whose values are random or unset, and so are not compared
    mistraced_strides: int = 0  # whose strides are not eager's, but those that PyTorch's tracing foretells
    kernels: int = 0
    faults: list = field(default_factory=list)
    untraced: list = field(default_factory=list)  # fail in the same run with nothing of Ricci's
    fallbacks: set = field(default_factory=set)  # of an operator and a reason
    lowered: set = field(default_factory=set)  # operators

    @property
    def status(self):
        evidence = self.faults, self.fallbacks, self.untraced, self.kernels, self.samples, True
        return next(status for status, holds in zip(STATUSES, evidence) if holds)


def judge(name, dtype, settings):
    verdict, runs = Verdict(name, dtype), []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for sample in samples_of(entries()[name], getattr(torch, dtype), settings):
            try:
                runs.append((sample, eagerly(sample)))
            except Exception:
                verdict.rejected += 1
        verdict.samples, verdict.unfixed = len(runs), sum(not has_fixed_values(s) for s, _ in runs)
        for start in range(0, len(runs), _SAMPLES_IN_A_GRAPH):
            _judge_together(runs[start : start + _SAMPLES_IN_A_GRAPH], settings, verdict)
    return verdict


def _attempt(runs, compiler, settings):
    """For each sample, what it gave and how that differs from eager's."""
    try:
        observed = traced([sample for sample, _ in runs], compiler, settings.dynamic)
    except Exception as error:
        return [(None, f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}")] * len(
            runs
        )
    return [(seen, difference(*run, seen)) for run, seen in zip(runs, observed)]


def _judge_together(runs, settings, verdict):
    ricci, before = Ricci(), len(verdict.faults) + len(verdict.untraced)
    outcomes = _attempt(runs, ricci, settings)
    verdict.kernels += ricci.kernels
    verdict.fallbacks |= ricci.fallbacks
    verdict.lowered |= ricci.lowered
    if len(runs) > 1 and outcomes[0][0] is None:
        for run in runs:
            _judge_together([run], settings, verdict)
        if len(verdict.faults) + len(verdict.untraced) == before:
            verdict.faults.append(f"in one graph from {runs[0][0]} on: {outcomes[0][1]}")
        return
    for (sample, eager), (seen, problem) in zip(runs, outcomes):
        strides = None if problem else stride_difference(eager, strides_of(seen))
        if not (problem or strides):
            continue
        ((control, own_problem),) = _attempt([(sample, eager)], Control(), settings)
        if problem and own_problem:
            verdict.untraced.append(f"{sample}: {own_problem}")
        elif strides and control and stride_difference(eager, control.traced_strides) == strides:
            verdict.mistraced_strides += 1
        else:
            verdict.faults.append(f"{sample}: {problem or strides}")
