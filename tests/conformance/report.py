"""Verdicts as text."""

import textwrap
from collections import defaultdict

from ricci.pytorch.backend.lowerings import LOWERINGS
from tests.conformance.verdicts import FALLEN_BACK, LOWERED, STATUSES, UNTRACED, WRONG

_SHOWN_FAULTS = 3


def details(verdict):
    if verdict.status == WRONG:
        shown = "".join(f"\n    {fault}" for fault in verdict.faults[:_SHOWN_FAULTS])
        return f"{len(verdict.faults)} of {verdict.samples} samples{shown}"
    if verdict.status == FALLEN_BACK:
        return "; ".join(f"{operator} ({reason})" for operator, reason in sorted(verdict.fallbacks))
    if verdict.status == UNTRACED:
        return f"{len(verdict.untraced)} of {verdict.samples} samples, such as {verdict.untraced[0]}"
    return ""


def _wrapped(names):
    return textwrap.wrap(", ".join(names), 110, initial_indent="  ", subsequent_indent="  ")


def _unreached(verdicts):
    """The overloads of an operator that share a function count as one."""
    reached, groups = set().union(*(verdict.lowered for verdict in verdicts)), defaultdict(list)
    for operator, lowering in LOWERINGS.items():
        groups[getattr(operator, "overloadpacket", operator), lowering.function].append(str(operator))
    return sorted(names[0] for names in groups.values() if reached.isdisjoint(names))


def report(verdicts):
    lines, summary = [], []
    for dtype in dict.fromkeys(verdict.dtype for verdict in verdicts):
        own = [verdict for verdict in verdicts if verdict.dtype == dtype]
        groups = {status: [verdict for verdict in own if verdict.status == status] for status in STATUSES}
        for status, group in reversed(groups.items()):
            lines += [f"{dtype}, {status}:"] * bool(group)
            lines += [f"  {verdict.name}: {details(verdict)}" for verdict in group if details(verdict)]
            lines += _wrapped(verdict.name for verdict in group if not details(verdict))
        mistraced = [verdict.name for verdict in own if verdict.mistraced_strides]
        if mistraced:
            lines += [
                f"{dtype}, with strides that PyTorch's tracing foretells wrongly:",
                *_wrapped(mistraced),
            ]
        counts = ", ".join(f"{len(group)} {status}" for status, group in groups.items())
        summary += [
            f"{dtype}: {len(own)} entries: {counts}",
            f"  {_total(own, 'samples')} samples, {_total(groups[LOWERED], 'samples')} of them in lowered"
            f" entries; {_total(own, 'kernels')} kernels",
            f"  {sum(len(verdict.untraced) for verdict in own)} not traced,"
            f" {_total(own, 'unfixed')} with random or unset values,"
            f" {_total(own, 'mistraced_strides')} with mistraced strides;"
            f" {_total(own, 'rejected')} more fail in eager mode",
        ]
    return "\n".join(
        [*lines, "lowerings that no sample reached:", *_wrapped(_unreached(verdicts)), "", *summary]
    )


def _total(verdicts, name):
    return sum(getattr(verdict, name) for verdict in verdicts)
