"""RICCI_DEBUG=1 prints each stage of a compilation, and RICCI_DEBUG=poison spoils dead memory."""

import os
import sys
from collections.abc import Callable
from typing import Any


def is_tracing() -> bool:
    return os.environ.get("RICCI_DEBUG", "0") not in ("", "0", "poison")


def is_poisoning() -> bool:
    return os.environ.get("RICCI_DEBUG") == "poison"


def trace(stage: str, show: Callable[[Any], str], subject: object) -> None:
    if is_tracing():
        print(f"---- {stage}\n{show(subject)}", file=sys.stderr)
