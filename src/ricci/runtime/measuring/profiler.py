"""Times the kernels that run inside a `with` block."""

import json
import os
import statistics
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

from ricci.errors import StorageError
from ricci.runtime import runner
from ricci.runtime.measuring.peaks import roofline
from ricci.runtime.report import show_seconds, table
from ricci.runtime.runner import Span


@dataclass(frozen=True)
class KernelProfile:
    statements: list[str]
    schedule: str
    target: str
    calls: int
    seconds: float  # of all its calls
    median_seconds: float
    roofline: float  # the least time that the device allows, as a share of the median


class Profile:
    """Records the kernels of every thread. It prints as a table."""

    def __init__(self) -> None:
        self._spans: list[Span] = []
        self._record = self._spans.append

    def __enter__(self) -> Self:
        runner.recorders.append(self._record)
        return self

    def __exit__(self, *_: object) -> None:
        runner.recorders.remove(self._record)

    @property
    def kernels(self) -> list[KernelProfile]:
        """One for each kernel and set of sizes, the costliest first. This waits for the device."""
        alike: dict[Any, list[Span]] = {}
        for span in list(self._spans):
            alike.setdefault((id(span.launch), span.device, *span.sizes.values()), []).append(span)
        found, limits = [], cache(roofline)
        for first, *others in alike.values():
            origin, times = first.launch.provenance, [span.seconds for span in (first, *others)]
            median, floor = (
                statistics.median(times),
                limits(first.device).floor(origin, first.sizes, first.device),
            )
            described = list(origin.statements), origin.schedule, first.device.target.name
            found.append(KernelProfile(*described, len(times), sum(times), median, floor / max(median, 1e-9)))
        return sorted(found, key=lambda kernel: -kernel.seconds)

    def __str__(self) -> str:
        rows: list[list[object]] = [
            ["statements", "schedule", "target", "calls", "total", "median", "roofline"]
        ]
        for k in self.kernels:
            times = show_seconds(k.seconds), show_seconds(k.median_seconds)
            rows.append([", ".join(k.statements), k.schedule, k.target, k.calls, *times, f"{k.roofline:.0%}"])
        return "\n".join(table(rows))

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the Trace Event format, which Perfetto and chrome://tracing open."""
        firsts: dict[Any, Span] = {}
        events: list[dict[str, Any]] = []
        for span in list(self._spans):
            first, origin = firsts.setdefault(span.device, span), span.launch.provenance
            # A device's clock is laid against the host's at its first kernel.
            start = (
                first.issued - self._spans[0].issued + span.device.seconds_between(first.start, span.start)
            )
            place = {"pid": list(firsts).index(span.device), "tid": span.thread}
            details = {"schedule": origin.schedule, "parameters": origin.parameters}
            event = {"name": ", ".join(origin.statements), "cat": "kernel", "ph": "X", "args": details}
            events.append(event | place | {"ts": start * 1e6, "dur": span.seconds * 1e6})
        for number, device in enumerate(firsts):
            events.append(
                {"name": "process_name", "ph": "M", "pid": number, "args": {"name": device.target.name}}
            )
        try:
            Path(path).write_text(json.dumps({"traceEvents": events}))
        except OSError as error:
            raise StorageError(f"cannot write `{path}`: {error.strerror}") from None


def profile() -> Profile:
    """`with ricci.profile() as p:` times each kernel that runs within. Then `print(p)`."""
    return Profile()
