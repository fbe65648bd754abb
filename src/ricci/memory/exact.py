"""The least peak, by OR-Tools' CP-SAT solver: rectangles that may move only up and down."""

import math
from collections.abc import Sequence

from ricci.errors import InternalError, LimitError, UnsupportedError
from ricci.memory import reduction
from ricci.memory.problem import Block, lower_bound, peak

MOST_BLOCKS = 2_000
_WORKERS = 8  # fewer leave out strategies that the proofs need, even where there are fewer cores


def require(count: int) -> None:
    """Fails now where `solve` could not serve so many blocks."""
    if count > MOST_BLOCKS:
        raise LimitError(
            f"the exact mode takes at most {MOST_BLOCKS:,} buffers, not {count:,}. The search takes more."
        )
    try:
        from ortools.sat.python import cp_model  # noqa: F401
    except ImportError as error:
        raise UnsupportedError(
            f"the exact mode needs OR-Tools, from Ricci's extra `exact`: pip install ortools ({error})"
        ) from None


def solve(
    blocks: Sequence[Block], offsets: Sequence[int], *, goal: int = 0, seconds: float = math.inf
) -> tuple[list[int], int]:
    """A plan no higher than the given one, and a peak that no plan can go below. It stops at the goal.

    Sizes are positive, and `offsets` are sums of them.
    """
    require(len(blocks))
    from ortools.sat.python import cp_model

    reduced, unit = reduction.in_units(reduction.in_sections(blocks))
    bound, most = lower_bound(reduced), peak(blocks, offsets) // unit
    least = min(max(bound, goal // unit), most)
    model = cp_model.CpModel()
    top = model.new_int_var(least, most, "peak")
    places = [model.new_int_var(0, most - block.size, "") for block in reduced]
    model.add_no_overlap_2d(
        [model.new_fixed_size_interval_var(block.start, block.stop - block.start, "") for block in reduced],
        [model.new_fixed_size_interval_var(place, block.size, "") for place, block in zip(places, reduced)],
    )
    for place, block, offset in zip(places, reduced, offsets):
        model.add(place + block.size <= top)
        model.add_hint(place, offset // unit)
    model.add_hint(top, most)
    model.minimize(top)

    solver = cp_model.CpSolver()
    solver.parameters.max_time_in_seconds, solver.parameters.num_workers = seconds, _WORKERS
    solver.parameters.absolute_gap_limit = 0
    status = solver.solve(model)
    if status == cp_model.UNKNOWN:
        return list(offsets), bound * unit
    if status not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        raise InternalError(f"CP-SAT refused a problem that has a plan: {solver.solution_info()}")
    # The peak was not allowed below `least`, so only a higher bound says something of the problem.
    proved = solver.value(top) if status == cp_model.OPTIMAL else math.floor(solver.best_objective_bound)
    return [solver.value(place) * unit for place in places], (proved if proved > least else bound) * unit
