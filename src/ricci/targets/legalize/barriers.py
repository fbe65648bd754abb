"""Closes each branch or loop that has a barrier with another, if a masked store comes after the last.

PoCL runs threads as loops between barriers. Where such a stretch can end at two barriers it lets the first
thread choose the way for all, and may take the store's condition for part of that choice.
"""

from dataclasses import replace
from itertools import takewhile

from ricci.ir import kernel, ops


def with_closing_barriers(body: kernel.Body) -> kernel.Body:
    return kernel.map_bodies(body, lambda run: map(_closed, run))


def _closed(step: kernel.Step) -> kernel.Step:
    if not isinstance(step, kernel.For | kernel.If):
        return step
    inner = list(kernel.steps(step.body))
    last = list(takewhile(lambda own: not isinstance(own, kernel.Barrier), reversed(inner)))
    is_masked = any(isinstance(own, kernel.Store) and own.mask is not ops.TRUE for own in last)
    return (
        replace(step, body=(*step.body, kernel.Barrier())) if is_masked and len(last) < len(inner) else step
    )
