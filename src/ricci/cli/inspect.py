"""`ricci inspect`: what a package holds. None of its code runs."""

import math
from pathlib import Path
from typing import Annotated, Any

import typer

from ricci.aot import archive, destinations
from ricci.aot.loading import fitting
from ricci.aot.manifest import Manifest
from ricci.cli import options, terminal
from ricci.ir.dtypes import TENSOR_TYPES
from ricci.runtime.report import table

_MOST_STATEMENTS = 4


def inspect(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A package.")],
    extract: Annotated[
        Path | None,
        typer.Option("--extract", metavar="FOLDER", help="Also unpack its header, libraries and weights."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Check a package, and print its signature, targets, kernels, arena and this machine's choice."""
    show(report_on(file, extract), as_json, lists_kernels=True)


def report_on(file: Path, extract: Path | None = None) -> dict[str, Any]:
    with archive.opened(file.expanduser()) as opened, opened.reading("its manifest is malformed"):
        manifest = Manifest.parse(opened.manifest)
        if extract:
            destinations.write_folder(extract.expanduser(), opened.members())
        arenas = (case["arena_bytes"] for variant in manifest.variants for case in variant.cases)
        return {
            "file": str(file),
            "format": opened.manifest["format"],
            "signature": manifest.signature,
            "targets": [variant.target for variant in manifest.variants],
            "picked": {family: fitting.best(manifest, family) for family in fitting.FAMILY_ORDER},
            "arena_bytes": max(arenas),
            "held_bytes": sum(
                math.prod(map(int, x.shape)) * TENSOR_TYPES[x.type].size for x in manifest.held
            ),
            **manifest.as_dict(),
            "files": opened.manifest["files"],
        }


def show(report: dict[str, Any], as_json: bool, lists_kernels: bool) -> None:
    if as_json:
        return terminal.show_json(report)
    picked = [target for target in report["picked"].values() if target]
    terminal.show_rows(
        [
            (
                "package",
                f"{report['file']}: {report['kind']}, format {report['format']}, by {report['producer']}",
            ),
            ("signature", report["signature"]),
            ("targets", ", ".join(report["targets"])),
            ("this machine", f"picks {' and '.join(picked)}" if picked else "no variant fits"),
            ("arena", f"{report['arena_bytes']:,} bytes at most, for the planned sizes"),
            *[("weights", f"{report['held_bytes']:,} bytes, with state")] * bool(report["held_bytes"]),
            *(("file", f"{name}, {entry['bytes']:,} bytes") for name, entry in report["files"].items()),
        ]
    )
    for variant in report["variants"] if lists_kernels else ():
        for case in variant["cases"]:
            print("", *_lines(variant["target"], case), sep="\n")


def _lines(target: str, case: dict[str, Any]) -> list[str]:
    sizes = [
        f"{s['least']} <= {name} <= {s['most']}, planned for {s['planned']}"
        for name, s in case["sizes"].items()
    ]
    rows: list[list[object]] = [["#", "statements", "schedule", "parameters"]]
    for number, kernel in enumerate(case["kernels"]):
        names = kernel["statements"][:_MOST_STATEMENTS] + ["..."] * (
            len(kernel["statements"]) > _MOST_STATEMENTS
        )
        rows.append([number, ", ".join(names), kernel["schedule"], kernel["parameters"]])
    facts = [", ".join(case["arguments"]), *sizes, f"arena {case['arena_bytes']:,} bytes"]
    return [f"{target}: {'; '.join(filter(None, facts))}", *table(rows)]
