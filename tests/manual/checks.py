"""As much as can be checked of a step without running it."""

import argparse
import ast
import pkgutil
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from contextlib import chdir
from unittest import mock

import pytest
import typer

from ricci import cli
from tests.manual.pages import ROOT, Step, split
from tests.support.toolchains import require_program


def well_formed(step: Step) -> None:
    """Python compiles and names only what Ricci has. A command of the project's accepts its arguments."""
    if step.language == "python":
        for node in ast.walk(ast.parse(step.text)):
            if isinstance(node, ast.Attribute) and re.fullmatch(r"ricci[\w.]+", name := ast.unparse(node)):
                pkgutil.resolve_name(name)
    elif step.language == "sh":
        _command(split(step.text)[1])
    else:
        assert not step.language, "only a diagram has no language, and needs no check"


def _command(words):
    if words[0] in _PROGRAMS:
        _PROGRAMS[words[0]](words[1:])


def _ricci(words):
    command = typer.main.get_command(cli.app)
    while hasattr(command, "commands") and words and words[0] in command.commands:
        command, words = command.commands[words[0]], words[1:]
    assert not hasattr(command, "commands") or command.invoke_without_command, f"no such verb: {words}"
    command.make_context("ricci", words[: words.index("&&")] if "&&" in words else words)


class _Parsed(Exception):
    pass


def _python(words):
    """Runs the program until it has parsed its arguments."""
    if words[:2] == ["-m", "pytest"]:
        return _pytest(words[2:])
    parse = argparse.ArgumentParser.parse_args

    def parse_and_stop(parser, *arguments):
        parse(parser, *arguments)
        raise _Parsed

    module = words[1] if words[0] == "-m" else words[0].removesuffix(".py").replace("/", ".")
    with (
        mock.patch.object(argparse.ArgumentParser, "parse_args", parse_and_stop),
        mock.patch.object(sys, "argv", words[words[0] == "-m" :]),
        mock.patch.object(sys, "path", [str(ROOT / "examples"), *sys.path]),
        chdir(ROOT),
        pytest.raises(_Parsed),
    ):
        path = ROOT / module.replace(".", "/")
        runpy.run_path(str(path / "__main__.py" if path.is_dir() else f"{path}.py"), run_name="__main__")


def _pytest(words):
    paths = [word for word in words if word.startswith("tests")]
    assert paths and all(any(ROOT.glob(path)) for path in paths), paths
    if "-k" in words:
        text = "".join(file.read_text() for path in paths for file in ROOT.glob(path))
        for name in words[words.index("-k") + 1].split(" or "):
            assert re.search(rf"def test\w*{name}", text), f"no test's name has `{name}`"


def _torchrun(words):
    from torch.distributed.run import get_args_parser

    options = get_args_parser().parse_args(words)
    if (ROOT / options.training_script).exists():  # else it is the page's own file
        _python([options.training_script, *options.training_script_args])


def _sanitizer(words):
    _command(words[words.index("python") :])


def _make(words):
    """The target exists, and what it would run accepts its arguments."""
    command = [require_program("make"), "--dry-run", "--no-print-directory", "-C", ROOT, *words]
    recipe = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    last = shlex.split(recipe[-1].partition("/bin/python ")[2])
    if last[0] != "-m":
        assert (ROOT / last[0]).is_file()
    elif last[1] != "pytest":
        _python(last)


def _pip(words):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    others = {re.match(r"[\w-]+", requirement)[0] for group in extras.values() for requirement in group}
    assert words[0] == "install"
    for word in words[1:]:
        if own := re.fullmatch(r"\.(?:\[(.+)\])?", word):
            assert not own[1] or set(own[1].split(",")) <= extras.keys(), f"no such extra: {word}"
        else:
            assert word in {"-e", *others}, f"the project does not use {word}"


def _sudo(words):
    installed = (ROOT / ".ci" / "run").read_text().split()
    assert words[:2] == ["apt", "install"] and set(words[2:]) <= set(installed), "CI does not install it"


_PROGRAMS = {
    **{"ricci": _ricci, "python": _python, "torchrun": _torchrun, "make": _make},
    **{"pip": _pip, "sudo": _sudo, "compute-sanitizer": _sanitizer},
}
