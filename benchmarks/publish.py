"""Turns a run's results into the tables and the chart of docs/performance.md."""

import re
import statistics
from pathlib import Path
from typing import Any

DOCS = Path(__file__).parent.parent / "docs"
_COLOURS = {"memory": "#3b76af", "matrix": "#d98a2b", "semiring": "#4a9a5b"}
_UNITS = {"cpu": ("ms", 1e3), "cuda": ("us", 1e6)}

Run = dict[str, Any]


def speedup(row: dict[str, Any]) -> float:
    """Against the fastest peer."""
    return min(time for side, time in row["times"].items() if side != "ricci") / row["times"]["ricci"]


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _table(header: list[str], rows: list[list[str]]) -> list[str]:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return ["| " + " | ".join(row) + " |" for row in (header, rule, *rows)]


def _summary(run: Run) -> list[list[str]]:
    rows = run["operators"]
    products = [
        r for r in rows if r["family"] == "matrix" and r["name"] not in ("gemm_f32", "causal_attention")
    ]
    groups = {
        f"{family} family": [r for r in rows if r["family"] == family] for family in ("memory", "semiring")
    }
    groups["gemm_f32"] = [r for r in rows if r["name"] == "gemm_f32"]
    groups["other matrix operators but attention"] = products
    lines = [[name, f"{statistics.geometric_mean(map(speedup, g)):.2f}x"] for name, g in groups.items() if g]
    own, eager = (run["call"][side] * 1e6 for side in ("ricci", "eager"))
    lines.append(["one call on a tiny tensor", f"{own:.1f} us, {own / eager:.2f}x the cost of `torch.add`"])
    if "compile" in rows[0]["first"]:
        own, peer = (statistics.median(r["first"][side] for r in rows) for side in ("ricci", "compile"))
        lines.append(["first call, median", f"{own:.2f} s, {peer / own:.1f}x sooner than torch.compile"])
    return lines


def tables(run: Run) -> str:
    (unit, scale), sides = _UNITS[run["device"]], list(run["operators"][0]["times"])
    rows = [
        [
            row["name"],
            *(_figure(row["times"][side] * scale) for side in sides),
            f"{speedup(row):.2f}x" if row["error"] <= 1 else "WRONG",
            f"{row['first']['ricci']:.2f}",
        ]
        for row in run["operators"]
    ]
    header = ["Operator", *(f"{side}, {unit}" for side in sides), "speed-up", "first call, s"]
    return "\n".join(
        [f"{run['machine']}.", "", *_table(["", "Ricci"], _summary(run)), "", *_table(header, rows)]
    )


def _chart(run: Run, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    rows = run["operators"][::-1]
    ratios = list(map(speedup, rows))
    figure = Figure(figsize=(7, 0.8 + 0.22 * len(rows)), layout="constrained")
    axes = figure.subplots()
    colours = [_COLOURS[row["family"]] for row in rows]
    axes.barh([row["name"] for row in rows], [ratio - 1 for ratio in ratios], left=1, color=colours)
    for place, ratio in enumerate(ratios):
        axes.text(max(1, ratio) * 1.04, place, f"{ratio:.2f}x", va="center", fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:.3g}x")
    axes.set(xlim=(min(0.5, *ratios) / 1.2, max(ratios) * 1.8), xlabel="speed against the fastest peer")
    axes.set_title(run["machine"], fontsize=9)
    axes.margins(y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ricci"}):
        figure.savefig(path, metadata={"Date": None})


def publish(run: Run) -> None:
    """Replaces what stands between this device's markers in the page."""
    device, page = run["device"], DOCS / "performance.md"
    _chart(run, DOCS / f"speed-{device}.svg")
    section = f"<!-- {device} -->\n{tables(run)}\n\n![Speed-ups](speed-{device}.svg)\n<!-- /{device} -->"
    pattern = re.compile(f"<!-- {device} -->.*<!-- /{device} -->", re.DOTALL)
    page.write_text(pattern.sub(lambda _: section, page.read_text()))
