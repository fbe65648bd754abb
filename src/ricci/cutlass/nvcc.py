"""Finds and runs nvcc, which unlike NVRTC compiles CUTLASS's host code too."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from ricci.errors import TargetError

_LONGEST_COMPLAINT = 1500


class Nvcc:
    def __init__(self) -> None:
        if sys.platform != "linux":
            raise TargetError("`ricci cutlass build` needs Linux. Elsewhere, use the folder's CMake project.")
        wheels = os.pathsep.join(os.path.join(folder, "nvidia", "cu13", "bin") for folder in sys.path)
        if chosen := os.environ.get("CUDACXX"):
            if not (found := shutil.which(chosen)):
                raise TargetError(f"CUDACXX is `{chosen}`, which is no program")
        elif not (found := shutil.which("nvcc") or shutil.which("nvcc", path=wheels)):
            raise TargetError(
                "nvcc is not on PATH. Install Ricci's `cutlass` extra: pip install 'ricci[cutlass]'."
            )
        self.path = Path(found).absolute()
        self.identity = self.run(["--version"])

    @property
    def libraries(self) -> Path:
        """In NVIDIA's wheels, nvcc does not find them by itself."""
        return self.path.resolve().parents[1] / "lib"

    def run(self, arguments: Sequence[str | Path], folder: Path | None = None) -> str:
        try:
            done = subprocess.run(
                [self.path, *arguments],
                cwd=folder,
                capture_output=True,
                text=True,
                errors="replace",
                check=False,
            )
        except OSError as error:
            raise TargetError(f"cannot run `{self.path}`: {error.strerror}") from None
        if not done.returncode:
            return done.stdout
        lines = (done.stderr + done.stdout).strip().splitlines()
        causes = [line for line in lines if "error" in line.lower() or "fatal" in line.lower()] or lines
        cause = "\n".join(causes[:3]) or f"nvcc ended with status {done.returncode}. Memory may have run out."
        raise TargetError(cause[:_LONGEST_COMPLAINT])
