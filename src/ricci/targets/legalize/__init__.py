"""Rewrites a kernel until its dialect can spell every node, so that printers have nothing to decide."""

from dataclasses import replace

from ricci.ir.kernel import Kernel
from ricci.targets.dialect import Dialect
from ricci.targets.legalize.angles import estimate_angles
from ricci.targets.legalize.barriers import with_closing_barriers
from ricci.targets.legalize.constants import from_constants
from ricci.targets.legalize.indices import machine_indices
from ricci.targets.legalize.instructions import select_instructions
from ricci.targets.legalize.lanes import contiguous_lanes
from ricci.targets.legalize.naming import name_values
from ricci.targets.legalize.normal_cdf import shorten_normal_cdf
from ricci.targets.legalize.pairs import in_pairs
from ricci.targets.legalize.philox import expand_philox
from ricci.targets.legalize.quotients import with_short_chains
from ricci.targets.legalize.runs import merge_runs
from ricci.targets.legalize.storage import bools_as_bytes
from ricci.targets.legalize.strict_floats import EXTREMES, with_strict_floats
from ricci.targets.legalize.unrolling import unrolled
from ricci.targets.legalize.words import in_words


def legalize(kernel: Kernel, dialect: Dialect) -> Kernel:
    body = kernel.body if dialect.can_unroll else unrolled(kernel.body)
    body = with_closing_barriers(body) if dialect.closes_with_barriers else body
    body = bools_as_bytes(expand_philox(body, dialect))
    body = contiguous_lanes(body) if dialect.has_vectors else merge_runs(body)
    if dialect.has_only_words:
        return _for_shaders(replace(kernel, body=body), dialect)
    body = machine_indices(body, dialect.cheap_int64)
    body = shorten_normal_cdf(body) if dialect.has_quick_exp2 else body
    body = estimate_angles(body) if dialect.amends_estimates else body
    body = select_instructions(body, dialect)
    body = with_short_chains(body) if dialect.cuts_quotient_chains else body
    return replace(kernel, body=name_values(body))


def _for_shaders(kernel: Kernel, dialect: Dialect) -> Kernel:
    kernel = in_words(kernel, dialect.divisible_cells)
    body = from_constants(machine_indices(kernel.body, dialect.cheap_int64), kernel.numbers)
    body = in_pairs(select_instructions(body, dialect, EXTREMES))
    return replace(kernel, body=name_values(with_strict_floats(body)))
