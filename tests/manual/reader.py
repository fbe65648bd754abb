"""Follows a page from top to bottom in the current folder, as its reader would.

| Block | What happens |
|---|---|
| starts with a file's name in a comment | It is saved, for later blocks to build, load or run |
| `python` | It runs, with the names of the page's earlier blocks |
| `sh` | Each command runs. A lone `ricci` does so in this process |
| `ricci` | The notation is compiled, and must agree with the interpreter |
| `text`, right after `python` or `sh` | It is their output or error. `...` stands for anything |
"""

import doctest
import io
import os
import re
import shlex
import subprocess
import sys
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np

import ricci
from ricci import cli, targets
from tests.manual import checks
from tests.manual.accounts import Account, Runs, account_of
from tests.manual.pages import ROOT, Example, Step, examples, split
from tests.support.effort import EFFORT
from tests.support.toolchains import missing_toolchain, require_program, require_target

# These are quick, and touch only the folder.
PLAIN_PROGRAMS = {"ricci", "echo", "printf", "cc", "./a.out"}
_PLAIN = Account("*", "")
_BIN = Path(sys.executable).parent


class Reader:
    def __init__(self, has_hopper: bool = False) -> None:
        self.names = {"__name__": "__manual__"}
        self.willing = {Runs.ALWAYS, *[Runs.IF_THOROUGH] * (EFFORT > 1), *[Runs.ON_HOPPER] * has_hopper}

    def follow(self, page: Path) -> None:
        for example in examples(page):
            self._try(example)

    def _try(self, example: Example) -> None:
        printed = []
        for step in example.steps:
            with _blaming(step):
                printed.append(self._take(step, may_raise=_shows_error(example)))
        if example.output is not None and None not in printed:
            flags, found = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE, "".join(printed)
            agrees = doctest.OutputChecker().check_output(example.output, found, flags)
            assert agrees, f"{example.steps[0]}\nThe page shows:\n{example.output}It printed:\n{found}"

    def _take(self, step: Step, may_raise: bool) -> str | None:
        """What it printed, if it ran."""
        account = account_of(step)
        assert account or _is_plain(step), "it needs an account in tests/manual/accounts.py"
        account = account or _PLAIN
        if account.runs not in self.willing or account.edits or (step.file and step.language == "python"):
            checks.well_formed(step)
        if account.runs not in self.willing:
            return None
        _require(account.needs)
        for old, new in (account.edits | (account.quicker if EFFORT <= 1 else {})).items():
            assert old in step.text, f"its account edits `{old}`, which it lacks"
            step = replace(step, text=step.text.replace(old, new))
        names = self.names
        with redirect_stdout(io.StringIO()) as printed:
            if step.file:
                Path(step.file).write_text(step.text)
            elif step.language == "python":
                self._python(step, may_raise)
            elif step.language == "sh":
                _shell(step.text)
            else:
                names = _notation(step.text, account.inputs)
        holds = eval(account.then or "True", {**names, "printed": printed.getvalue()})
        assert holds, f"not true: {account.then}\n{printed.getvalue()}"
        return printed.getvalue()

    def _python(self, step: Step, may_raise: bool) -> None:
        code = compile("\n" * (step.line - 1) + step.text, str(step.page), "exec", dont_inherit=True)
        try:
            exec(code, self.names)
        except ricci.Error as error:
            if not may_raise:
                raise
            print(f"{type(error).__name__}: {error}")


@contextmanager
def _blaming(step):
    try:
        yield
    except (Exception, SystemExit) as error:
        error.add_note(f"in {step}")
        raise


def _shows_error(example):
    return bool(re.match(r"\w+Error: ", example.output or ""))


def _is_plain(step):
    if step.language == "sh":
        return all(split(part)[1][0] in PLAIN_PROGRAMS for part in step.text.split(" && "))
    return step.language == "python" or bool(step.file)


def _require(need):
    if need in targets.BACK_ENDS:
        require_target(need)
    elif need.startswith("/") and not os.path.exists(need):
        missing_toolchain(f"{need} is not installed")
    elif need and not need.startswith("/"):
        require_program(need)


def _shell(command):
    variables, words = split(command)
    if words[0] == "ricci" and not {"&&", "|", ">", "<"} & set(words):
        with mock.patch.dict(os.environ, variables):
            try:
                cli.main(words[1:])
            except SystemExit as stop:
                assert not stop.code, f"its exit status is {stop.code}"
        return
    own = f'ricci() {{ {shlex.quote(sys.executable)} -m ricci "$@"; }}\n'
    environment = os.environ | {"PATH": f"{_BIN}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-ec", own + command], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    print(done.stdout, end="")


def _notation(text, inputs):
    """Gives its arguments and its results by name. Integers ascend from 1 to 3, which suits any index."""
    declarations, random, arguments = re.findall(r"\w+=\w+(?:\[.*?\])?", inputs), np.random.default_rng(0), {}
    for name, dtype, sizes in re.findall(r"(\w+)=(\w+)(?:\[(.*?)\])?", inputs):
        shape = tuple(map(int, sizes.split(","))) if sizes else ()
        drawn = random.normal(size=shape) if "float" in dtype else np.sort(random.integers(1, 4, shape))
        arguments[name] = drawn.astype(dtype) if shape else 0.5
    made = dict.fromkeys(re.findall(r"(?m)^(\w+)\[", text))
    results = [name for name in made if not re.search(rf"(?m)^(?!{name}\[).*\b{name}\[", text)]  # unread

    def run(target):
        op = ricci.op(text, declarations, outputs=results, target=target)
        found = op(**{name: np.copy(x) if np.ndim(x) else x for name, x in arguments.items()})
        return op, found if isinstance(found, tuple) else (found,)

    (op, found), (_, expected) = run("cpu"), run("reference")
    for ours, theirs in zip(found, expected):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
    kernels = [kernel.schedule for kernel in op.explain().kernels]
    return {**arguments, **dict(zip(results, found)), "kernels": kernels, "np": np}


if __name__ == "__main__":
    Reader().follow(ROOT / sys.argv[1])
