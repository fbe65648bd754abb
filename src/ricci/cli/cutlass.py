"""`ricci cutlass`: from a configuration to a built set of CUTLASS kernels with a dispatch table."""

import re
import statistics
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from ricci.aot.paths import path_from
from ricci.cli import options, terminal
from ricci.cli.program_file import read_text
from ricci.cutlass import building, config, expansion, project
from ricci.cutlass.folder import LIBRARY, TABLE, Row
from ricci.cutlass.instances import Shape, shown
from ricci.errors import ArgumentError, TargetError
from ricci.runtime.measuring.progress import progress
from ricci.runtime.report import show_seconds, table

if TYPE_CHECKING:
    from ricci.cutlass.profiling import Profile

app = typer.Typer(
    rich_markup_mode=None, no_args_is_help=True, help="List, build and profile CUTLASS kernels."
)

Config = Annotated[str, typer.Argument(metavar="CONFIG", help="A TOML file, or - for standard input.")]
Folder = Annotated[str, typer.Argument(metavar="DIR", help="The folder that `generate` wrote.")]
Names = Annotated[
    list[str] | None,
    typer.Option("--kernel", "-k", metavar="NAME", help="Only the kernel of this exact name."),
]
_PEERS = {"cublas": "cuBLAS", "ricci": "Ricci", "single": "one instance"}


def _expanded(file: str | None, names: list[str] | None) -> expansion.Expansion:
    if not (file or names):
        raise typer.BadParameter("give a configuration, or --kernel NAME.", param_hint="CONFIG")
    found = expansion.expand(config.parse(read_text(file, "configuration"), file)) if file else None
    return expansion.only(names or (), found or expansion.Expansion()) if names or not found else found


@app.command("list")
def list_(file: Config = "", names: Names = None, as_json: options.Json = False) -> None:
    """Print the instances, and each combination that was dropped with its reason. Nothing is compiled."""
    found = _expanded(file, names)
    if as_json:
        instances = {name: asdict(instance) for name, instance in found.instances.items()}
        terminal.show_json({"instances": instances, "dropped": [each._asdict() for each in found.dropped]})
        return
    dropped = (
        f"dropped from {d.family}{f' ({d.combination})' * bool(d.combination)}: {d.reason}"
        for d in found.dropped
    )
    print(
        *found.instances,
        *dropped,
        f"instances: {len(found.instances):,}, dropped: {len(found.dropped):,}",
        sep="\n",
    )


@app.command()
def generate(
    output: Annotated[str, typer.Option("--output", "-o", metavar="DIR", help="The folder to write.")],
    file: Config = "",
    names: Names = None,
    as_json: options.Json = False,
) -> None:
    """Write a .cu file for each instance, a manifest, a registry with a C interface, and a CMake project."""
    found = _expanded(file, names)
    if not found.instances:
        raise ArgumentError(f"every combination was dropped, the first because {found.dropped[0].reason}")
    changed = project.generate(found.instances, path_from("--output", output))
    if as_json:
        terminal.show_json(
            {"instances": list(found.instances), "dropped": len(found.dropped), "changed": changed}
        )
        return
    dropped = f"{len(found.dropped):,}" + "; `ricci cutlass list` says why" * bool(found.dropped)
    terminal.show_rows(
        [
            ("instances", f"{len(found.instances):,}"),
            ("dropped", dropped),
            ("files changed", f"{len(changed):,}"),
        ]
    )


@app.command()
def build(
    folder: Folder,
    jobs: Annotated[
        int | None, typer.Option("--jobs", "-j", min=1, help="Default: as many as cores and memory allow.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Compile the instances, and link the library. One that fails does not stop the rest."""
    builder = building.Builder(path := path_from("DIR", folder))
    with progress("compiling", len(builder.instances)) as show:
        built = builder.build(jobs or building.usual_jobs(), lambda: show(None, ""))
    library = str(path / LIBRARY) if built.compiled or built.cached else None
    if as_json:
        terminal.show_json(asdict(built) | {"library": library})
    else:
        counts = [(label, f"{len(names):,}") for label, names in asdict(built).items()]
        terminal.show_rows([*counts, ("library", library or "not linked")])
    _fail_for(built.failed, "did not compile")


def _fail_for(causes: dict[str, str], verdict: str) -> None:
    for name, cause in sorted(causes.items()):
        terminal.complain("error", f"{name} {verdict}: {cause}")
    if causes:
        raise typer.Exit(1)


def _shapes(given: list[str]) -> list[Shape]:
    shapes = []
    for text in re.split(r"[,;\s]+", " ".join(given).strip(",; ")):
        found = re.fullmatch("[xX\N{MULTIPLICATION SIGN}]".join(["([1-9][0-9]{0,8})"] * 3), text)
        if not found:
            raise ArgumentError(f"`{text:.60}` is no shape. Write MxNxK, as in 16x4096x14336.")
        shapes.append((int(found[1]), int(found[2]), int(found[3])))
    return list(dict.fromkeys(shapes))


@app.command()
def profile(
    folder: Folder,
    shapes: Annotated[
        list[str], typer.Option("--shapes", "-s", metavar="MxNxK,...", help="A is MxK, and B KxN.")
    ],
    more: Annotated[list[str] | None, typer.Argument(metavar="[MxNxK]...", help="Further shapes.")] = None,
    as_json: options.Json = False,
) -> None:
    """Check each instance, time it beside cuBLAS and Ricci's kernel, and make a table of the best."""
    wanted, path = _shapes([*shapes, *(more or ())]), path_from("DIR", folder)
    try:
        from ricci.cutlass.profiling import Profiler
    except ModuleNotFoundError as error:
        raise TargetError(f"profiling needs PyTorch for its references: {error}") from None
    profiler = Profiler(path, wanted)
    with progress("profiling", 2 * len(profiler.kinds) * len(wanted)) as show:
        found = profiler.profile(lambda: show(None, ""))
    if as_json:
        terminal.show_json(asdict(found) | {"checked": sorted(found.checked)})
    else:
        _show_profile(found, len(profiler.registry.names))
        print(f"table: {path / TABLE if found.rows else 'unchanged'}")
    for problem in found.untaken:
        terminal.complain("warning", f"no instance can take {problem}")
    _fail_for(found.wrong, "is wrong, and will not be chosen")


def _ratio(rows: list[Row], peer: str) -> str:
    ratios = [getattr(row, peer) / row.seconds for row in rows if getattr(row, peer)]
    return f"{statistics.geometric_mean(ratios):.2f}x" if len(ratios) == len(rows) else "-"


def _show_profile(found: "Profile", count: int) -> None:
    for kind in dict.fromkeys(row.kind for row in found.rows):
        rows = [row for row in found.rows if row.kind == kind]
        lines = [["MxNxK", "time", *(f"over {title}" for title in _PEERS.values()), "swizzle", "best"]]
        for row in rows:
            ratios = [_ratio([row], peer) for peer in _PEERS]
            lines.append(
                [shown(tuple(row.shape)), show_seconds(row.seconds), *ratios, str(row.swizzle), row.best]
            )
        lines.append(["geometric mean", "", *(_ratio(rows, peer) for peer in _PEERS), "", ""])
        print(
            kind,
            *table(lines),
            f"one instance: {found.singles.get(kind, 'none takes every shape')}\n",
            sep="\n",
        )
    print(f"checked: {len(found.checked):,} of {count:,} instances, on {found.device}")
