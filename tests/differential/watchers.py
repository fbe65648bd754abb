"""Tools that see a kernel's stray accesses and races, even where its result is right."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

_MOST_SIMULATED_POINTS = 5000  # Oclgrind would take minutes over more


def run_watched(target: str, arguments: list[str]) -> int:
    """Runs the same command again under the target's tool, and gives its exit status."""
    command, environment = [sys.executable, "-m", "tests.differential", *arguments], dict(os.environ)
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        log.touch()
        if target == "cpu":  # a report ends the worker, which counts as a failure
            runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
            environment |= {
                "CC": "gcc -fsanitize=address",
                "LD_PRELOAD": runtime,
                "ASAN_OPTIONS": "detect_leaks=0",
            }
        elif target == "opencl":  # the optimiser makes intrinsics that Oclgrind lacks
            command = [
                "oclgrind",
                "--data-races",
                "--build-options",
                "-cl-opt-disable",
                "--log",
                str(log),
                *command,
                f"--points={_MOST_SIMULATED_POINTS}",
            ]
        elif target == "cuda":
            command = ["compute-sanitizer", "--target-processes", "all", "--error-exitcode", "1", *command]
        else:
            sys.exit(f"no tool watches {target}: choose cpu, opencl or cuda")
        status = subprocess.run(command, env=environment).returncode
        print(report := log.read_text()[:20_000], end="")
    return status or int(bool(report))
