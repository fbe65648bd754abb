"""Turns a run's results into the tables and the chart of docs/performance.md."""

import re
import statistics
from pathlib import Path
from typing import Any

DOCS = Path(__file__).parent.parent / "docs"
_COLOURS = {"memory": "#3b76af", "matrix": "#d98a2b", "semiring": "#4a9a5b", "extra": "#8a6bb0"}
_UNITS = {"cpu": ("ms", 1e3), "cuda": ("us", 1e6)}

Run = Row = dict[str, Any]


def speedup(row: Row, tuned: bool = True) -> float:
    """Against the fastest peer. An untuned op does not meet the peer that tunes."""
    times = dict(row["times"])
    untuned, own = times.pop("ricci"), times.pop("tuned", None)
    if not tuned and len(times) > 1:
        times.pop("max-autotune", None)
    return min(times.values()) / (own if tuned and own else untuned)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(header: list[str], rows: list[list[str]]) -> list[str]:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return ["| " + " | ".join(row) + " |" for row in (header, rule, *rows)]


_GROUPS = {
    "memory family": lambda row: row["family"] == "memory",
    "semiring family": lambda row: row["family"] == "semiring",
    "matrix family": lambda row: row["family"] == "matrix",
    "all": lambda row: True,
}


def _mean(rows: list[Row], tuned: bool) -> str:
    ratios = [speedup(row, tuned) for row in rows]
    return f"{statistics.geometric_mean(ratios):.2f}x (least {min(ratios):.2f}x)"


def _means(run: Run) -> list[str]:
    is_tuned = "tuned" in run["operators"][0]["times"]
    columns = [("untuned", "operators", False)] + [("tuned", "operators", True)] * is_tuned
    columns += [(f"{'tuned, ' * is_tuned}sizes of seed {run['seed']}", "drawn", is_tuned)] * ("drawn" in run)
    rows = [
        [name, *(_mean(list(filter(belongs, run[key])), tuned) for _, key, tuned in columns)]
        for name, belongs in _GROUPS.items()
        if any(map(belongs, run["operators"]))
    ]
    return table(["Geometric mean", *(title for title, _, _ in columns)], rows)


def _costs(run: Run) -> list[str]:
    rows, (own, eager) = run["operators"], (run["call"][side] * 1e6 for side in ("ricci", "eager"))
    lines = [f"One call on a tiny tensor: {own:.1f} us, {own / eager:.2f}x the cost of `torch.add`."]
    if "compile" in rows[0]["first"]:
        own, peer = (statistics.median(row["first"][side] for row in rows) for side in ("ricci", "compile"))
        lines.append(f"Median first call: {own:.2f} s, {peer / own:.1f}x sooner than torch.compile's.")
    if "tuned" in rows[0]["times"]:
        share = statistics.geometric_mean(row["times"]["tuned"] / row["times"]["ricci"] for row in rows)
        tuning = statistics.median(row["tuning"] for row in rows)
        lines.append(f"Median tuning time: {tuning:.1f} s. Untuned speed is {share:.0%} of tuned.")
    own, eager = (run["bandwidth"][side] / 1e9 for side in ("ricci", "eager"))
    lines.append(f"Memory by `ricci bench`: {own:,.0f} GB/s, {own / eager:.0%} of torch's copy.")
    return [f"- {line}" for line in lines]


def _verdict(row: Row, tuned: bool) -> str:
    return f"{speedup(row, tuned):.2f}x" if row["error"] <= 1 else "WRONG"


def _operators(run: Run) -> list[str]:
    (unit, scale), rows = _UNITS[run["device"]], run["operators"]
    sides = [
        side for side in ("ricci", "tuned", "eager", "compile", "max-autotune") if side in rows[0]["times"]
    ]
    ratios = {"untuned": (rows, False)} | ({"tuned": (rows, True)} if "tuned" in sides else {})
    ratios |= {"other sizes": (run["drawn"], True)} if "drawn" in run else {}
    lines = [
        [row["name"], *(figure(row["times"][side] * scale) for side in sides)]
        + [_verdict(of[i], tuned) for of, tuned in ratios.values()]
        for i, row in enumerate(rows)
    ]
    header = ["Operator", *(f"{side}, {unit}" for side in sides), *ratios]
    return table(header, lines)


def _extras(run: Run) -> list[str]:
    (unit, scale), rows = _UNITS[run["device"]], run["extra"]
    sides = [side for side in ("ricci", "tuned", "peer") if side in rows[0]["times"]]
    ratios = {"untuned": False} | ({"tuned": True} if "tuned" in sides else {})
    memories = {"ricci": "peak, MB", "arena": "arena, MB", "peer": "peer's peak, MB"}
    memories = {key: title for key, title in memories.items() if any(key in row["memory"] for row in rows)}
    lines = [
        [row["name"], row["peer"], *(figure(row["times"][side] * scale) for side in sides)]
        + [_verdict(row, tuned) for tuned in ratios.values()]
        + [figure(row["memory"][key] / 1e6) if key in row["memory"] else "" for key in memories]
        for row in rows
    ]
    header = ["Extra operator", "peer", *(f"{side}, {unit}" for side in sides), *ratios, *memories.values()]
    return table(header, lines)


def tables(run: Run) -> str:
    parts = [_means, _costs, _operators] * bool(run["operators"]) + [_extras] * bool(run.get("extra"))
    return "\n\n".join([f"{run['machine']}.", *("\n".join(part(run)) for part in parts)])


def _chart(run: Run, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    rows = (run["operators"] + run.get("extra", []))[::-1]
    ratios = list(map(speedup, rows))
    chart = Figure(figsize=(7, 0.8 + 0.22 * len(rows)), layout="constrained")
    axes = chart.subplots()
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
        chart.savefig(path, metadata={"Date": None})


def replace_section(page: str, name: str, text: str) -> None:
    """Replaces what stands between the page's markers of this name."""
    section = f"<!-- {name} -->\n{text}\n<!-- /{name} -->"
    pattern = re.compile(f"<!-- {name} -->.*<!-- /{name} -->", re.DOTALL)
    (DOCS / page).write_text(pattern.sub(lambda _: section, (DOCS / page).read_text()))


def publish(run: Run, name: str | None = None) -> None:
    """By default, the section is named for the device."""
    name = name or run["device"]
    _chart(run, DOCS / f"speed-{name}.svg")
    replace_section("performance.md", name, f"{tables(run)}\n\n![Speed-ups](speed-{name}.svg)")
