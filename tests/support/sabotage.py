"""Builds for the tuner's workers, each of which spoils a candidate in its own way."""

import os
import time
from dataclasses import replace

from ricci.runtime.measuring import trials

_BODY = "int64_t block) {\n"


def _with_statement(statement, program, target, plan):
    executable = trials.compile_program(program, target, plan)
    first, *others = executable.launches
    head, _, body = first.entry.source.partition(_BODY)
    entry = replace(first.entry, source=f"{head}{_BODY}{statement}\n{body}")
    return replace(executable, launches=(replace(first, entry=entry), *others))


def returns_at_once(*arguments):
    """Very fast, and it writes nothing."""
    return _with_statement("return;", *arguments)


def crashes(*arguments):
    return _with_statement("*(volatile int*)0 = 1;", *arguments)


def hangs(*arguments):
    return _with_statement("for (volatile int i = 1; i;) {}", *arguments)


def does_not_compile(*arguments):
    return _with_statement("this is not C", *arguments)


def kills_the_compiler(*arguments):
    os.abort()


def hangs_the_compiler(*arguments):
    time.sleep(3600)
