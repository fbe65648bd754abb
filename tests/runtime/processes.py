"""Runs Python in a fresh process, for what a process can do only once."""

import os
import subprocess
import sys
from pathlib import Path

import ricci

_PATHS = [str(Path(ricci.__file__).parents[1]), str(Path(__file__).parents[2])]


def start(code: str, **environment: str) -> subprocess.Popen[str]:
    search_path = os.pathsep.join([*_PATHS, *filter(None, [os.environ.get("PYTHONPATH")])])
    return subprocess.Popen(
        [sys.executable, "-c", code],
        env={**os.environ, "PYTHONPATH": search_path, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output_of(process: subprocess.Popen[str]) -> str:
    try:
        printed, errors = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return printed.strip()
