"""`ricci bench`: what the device can do, measured with Ricci's own kernels."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ricci import targets
from ricci.cli import array_files, options, terminal
from ricci.errors import ArgumentError, UnsupportedError
from ricci.files import replacing
from ricci.runtime.measuring import peaks
from ricci.runtime.report import show_seconds

_RATES = {
    "bytes_per_second": ("memory", "GB/s"),
    "float32_per_second": ("float32", "GFLOP/s"),
    "matmul_per_second": ("matmul, float32", "GFLOP/s"),
}
_PICTURES = (".svg", ".png", ".pdf")


def bench(
    target: options.Target = None,
    plot: Annotated[
        str | None, typer.Option(metavar="FILE", help="Draw the roofline: .svg, .png or .pdf.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Measure the device's memory bandwidth, arithmetic rates and launch latency."""
    name, picture = target or options.default_target(), plot and _picture_path(plot)
    device = None if name == targets.REFERENCE else targets.find_device(name)
    name, described = (device.target.name, device.description) if device else (name, "the NumPy interpreter")
    measured, theoretical = peaks.measure(device), device.theoretical() if device else {}
    if picture:
        _draw(measured, f"{name}: {described}", picture)
    if as_json:
        figures = asdict(measured)
        figures |= {f"{t}_matrix_per_second": rate for t, rate in figures.pop("matrix_per_second").items()}
        terminal.show_json(
            {"target": name, "device": described, "measured": figures, "theoretical": theoretical}
        )
        return
    rows = [("target", f"{name} ({described})")]
    for key, (label, unit) in _RATES.items():
        rate, most = getattr(measured, key), theoretical.get(key)
        beside = f", {rate / most:.0%} of the theoretical {most / 1e9:,.0f}" if most else ""
        rows.append((label, f"{rate / 1e9:,.1f} {unit}{beside}"))
    for dtype, rate in measured.matrix_per_second.items():
        rows.append((f"matrix units, {dtype}", f"{rate / 1e9:,.1f} {'GOP' if 'int' in dtype else 'GFLOP'}/s"))
    terminal.show_rows([*rows, ("launch", show_seconds(measured.launch_seconds))])


def _picture_path(given: str) -> Path:
    """Fails before the measuring, if it must."""
    if Path(given).suffix.lower() not in _PICTURES:
        raise ArgumentError(f"cannot draw `{given}`: the name must end in one of {', '.join(_PICTURES)}")
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise UnsupportedError("`--plot` needs Matplotlib: pip install matplotlib") from None
    return array_files.writable_path(given)


def _draw(measured: peaks.Peaks, title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    memory, peak, matmul = (getattr(measured, key) / 1e9 for key in _RATES)
    ridge, figure = peak / memory, Figure(figsize=(6.5, 4), layout="constrained")
    axes = figure.subplots()
    axes.loglog([ridge / 100, ridge], [peak / 100, peak], label=f"memory, {memory:,.1f} GB/s")
    axes.loglog([ridge, ridge * 100], [peak, peak], label=f"float32, {peak:,.1f} GFLOP/s")
    axes.loglog(
        [matmul / memory, ridge * 100], [matmul, matmul], "--", label=f"matmul, {matmul:,.1f} GFLOP/s"
    )
    for dtype, rate in measured.matrix_per_second.items():
        corner = rate / 1e9 / memory
        label = f"matrix units, {dtype}, {rate / 1e9:,.1f}"
        axes.loglog(
            [ridge, corner, max(corner, ridge * 100)], [peak, rate / 1e9, rate / 1e9], ":", label=label
        )
    axes.set(xlabel="operations for each byte", ylabel="GFLOP/s")
    axes.set_title(title, fontsize=9, parse_math=False)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower())
