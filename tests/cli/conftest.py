"""Calls the command line in this process, from an empty folder."""

import json
from dataclasses import dataclass

import pytest

from ricci.cli import main, timing


@dataclass
class Outcome:
    status: int
    out: str
    err: str


class CommandLine:
    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, *arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(arguments))
        return Outcome(stop.value.code, *self.capsys.readouterr())

    def json(self, *arguments):
        outcome = self(*arguments, "--json")
        assert outcome.status == 0, outcome
        return json.loads(outcome.out)

    def error(self, *arguments):
        outcome = self(*arguments)
        assert (outcome.status, outcome.out) == (1, ""), outcome
        assert outcome.err.startswith("error: ")
        return outcome.err


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for variable in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(timing, "_WARM_UP_SECONDS", 0)
    monkeypatch.setattr(timing, "_MEASURING_SECONDS", 0)
    return CommandLine(capsys)
