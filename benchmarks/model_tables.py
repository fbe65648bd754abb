"""Turns the results of `benchmarks.models` into the tables of docs/models.md."""

from collections.abc import Callable

from benchmarks.publish import Row, Run, figure, table

DEEP = 10  # times the layers
_TITLES = {
    "eager": "eager",
    "compile": "torch.compile",
    "ricci": "Ricci",
    "no-vendor": "vendor off",
    "int4": "int4",
    "step": "compiled step",
    "graphed": "eager in a graph",
}

Cell = Callable[[Row], str]  # raises KeyError for what was not measured


def _value(quantity: str, side: str, scale: float = 1) -> Cell:
    return lambda row: figure(row[quantity][side] * scale)


def _ratio(quantity: str, side: str, other: str) -> Cell:
    return lambda row: f"{row[quantity][side] / max(row[quantity][other], 1e-9):.2f}x"


def _step(side: str) -> Cell:
    def cell(row: Row) -> str:
        is_wrong, skipped = row.get("error", {}).get(side, 0) > 1, side in row.get("skips", ())
        return figure(row["step"][side] * 1e3) + " WRONG" * is_wrong + " (no CUDA graphs)" * skipped

    return cell


def _speedup(side: str) -> Cell:
    """Only with both peers, since either may be the faster."""
    return lambda row: f"{min(row['step']['eager'], row['step']['compile']) / row['step'][side]:.2f}x"


def _counts(side: str) -> Cell:
    return lambda row: "{kernels} / {vendor_calls} / {fallbacks}".format(**row["counts"][side])


_TABLES: dict[str, dict[str, Cell]] = {
    "One step, ms": {title: _step(side) for side, title in _TITLES.items()}
    | {"speed-up": _speedup("ricci"), "with vendor off": _speedup("no-vendor")}
    | {"int4, over Ricci": _ratio("step", "ricci", "int4")}
    | {"step's speed-up": _speedup("step"), "step, over the graph": _ratio("step", "graphed", "step")},
    "First call, s": {
        f"{title}, {cache}": cell
        for cache in ("cold", "warm")
        for title, cell in [
            ("Inductor", _value(cache, "compile")),
            ("Ricci", _value(cache, "ricci")),
            ("ratio", _ratio(cache, "ricci", "compile")),
        ]
    },
    "Peak memory, MB": {title: _value("memory", side, 1e-6) for side, title in _TITLES.items()}
    | {"ratio": _ratio("memory", "ricci", "compile"), "step / eager": _ratio("memory", "step", "eager")},
    "Kernels / vendor calls / fallbacks": {title: _counts(side) for side, title in _TITLES.items()},
    "Ricci's cold first call, s": {
        "1x the layers": _value("layers", "shallow"),
        f"{DEEP}x the layers": _value("layers", "deep"),
        "ratio": _ratio("layers", "deep", "shallow"),
    },
}


def _filled(cell: Cell, row: Row) -> str:
    try:
        return cell(row)
    except KeyError:
        return ""


def tables(run: Run) -> str:
    """Empty rows, columns and tables are left out."""
    parts, rows = [f"{run['machine']}{', tiny sizes' * (run['size'] == 'tiny')}."], run["models"]
    for name, cells in _TABLES.items():
        cells = {title: cell for title, cell in cells.items() if any(_filled(cell, r) for r in rows.values())}
        lines = [[model, *(_filled(cell, row) for cell in cells.values())] for model, row in rows.items()]
        if cells:
            parts.append("\n".join(table([name, *cells], [line for line in lines if any(line[1:])])))
    return "\n\n".join(parts)
