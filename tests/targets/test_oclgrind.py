"""No OpenCL kernel has a race or a stray access. Oclgrind exits with 0 regardless, so its log is read."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.toolchains import require_program, require_target


def _log(mode: str, folder: Path) -> str:
    require_target("opencl")
    log = folder / "oclgrind.log"
    watcher = [require_program("oclgrind"), "--data-races", "--log", str(log)]
    watcher += ["--build-options", "-cl-opt-disable"]  # the optimiser makes intrinsics that Oclgrind lacks
    done = subprocess.run(
        [*watcher, sys.executable, "-m", "tests.support.under_oclgrind", mode],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"RICCI_CACHE_DIR": str(folder), "PYOPENCL_CTX": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:] + log.read_text()[:3000]
    return log.read_text()


def test_every_schedule_is_clean(tmp_path: Path) -> None:
    assert _log("samples", tmp_path)[:3000] == ""


def test_a_missing_barrier_is_found(tmp_path: Path) -> None:
    assert "data race" in _log("planted race", tmp_path)
