"""Makes a failing trial smaller, one step at a time, for as long as it fails in the same way."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from tests.support.differential import Trial


def shrunk(trial: Trial, still_fails: Callable[[Trial], bool], most_tries: int = 150) -> Trial:
    tried = set()
    while len(tried) < most_tries:
        for smaller in _simpler(trial):
            if str(smaller) not in tried and len(tried) < most_tries:
                tried.add(str(smaller))
                if still_fails(smaller):
                    trial = smaller
                    break
        else:
            break
    return trial


def _made_by(statement: str) -> str:
    return statement.partition("[")[0]


def _simpler(trial: Trial) -> Iterator[Trial]:
    """The boldest changes come first."""
    program = trial.program

    def with_statements(statements, outputs):
        if program.faulty:  # a fault that no output needs may go unnoticed
            outputs = list(dict.fromkeys(map(_made_by, statements)))
        return replace(trial, program=replace(program, statements=statements, outputs=outputs))

    for count in range(1, len(program.statements)):
        yield with_statements(program.statements[:count], [_made_by(program.statements[count - 1])])
    for place, statement in enumerate(program.statements):
        others, name = program.statements[:place] + program.statements[place + 1 :], _made_by(statement)
        is_read = any(re.search(rf"\b{name}\b", other) for other in others)
        outputs = [output for output in program.outputs if output in map(_made_by, others)]
        if outputs and (not is_read or "=." in statement):
            yield with_statements(others, outputs)
    if len(program.outputs) > 1:
        yield from (with_statements(program.statements, [output]) for output in program.outputs)
    if len(trial.calls) > 1:
        yield from (replace(trial, calls=(sizes,)) for sizes in trial.calls)
    plain = {
        "is_mixed": False,
        "has_gradient": False,
        "variable": None,
        "layouts": dict.fromkeys(trial.layouts, "dense"),
    }
    yield from (
        replace(trial, **{name: value}) for name, value in plain.items() if getattr(trial, name) != value
    )
    for axis, size in trial.calls[0].items():
        together = program.twins if axis in program.twins else [axis]
        for smaller in sorted({1, 2, size // 2, size - 1} & set(range(1, size))):
            yield replace(
                trial, calls=tuple(sizes | dict.fromkeys(together, smaller) for sizes in trial.calls)
            )
