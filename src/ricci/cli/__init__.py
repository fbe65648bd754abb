"""The command line. Each verb has a file of its own."""

from collections.abc import Sequence
from typing import Annotated

import typer

import ricci
from ricci.cli import (
    antares,
    autort,
    bench,
    cache,
    cutlass,
    doctor,
    explain,
    inspect,
    package,
    plan,
    run,
    source,
    terminal,
    tune,
)

# Help is plain text, since Rich's markup would take `[N]` for a tag.
app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(run.run)
app.command()(source.source)
app.command()(explain.explain)
app.command()(tune.tune)
app.command()(bench.bench)
app.command()(plan.plan)
app.command()(package.package)
app.command()(inspect.inspect)
app.command()(doctor.doctor)
app.add_typer(cutlass.app, name="cutlass")
app.add_typer(cache.app, name="cache")
app.command()(autort.autort)
app.add_typer(antares.app, name="antares")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"ricci {ricci.__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Compiles index notation into fast, fused kernels.

    \b
    ricci run 'y[N] +=! x[N, C]' -i 'x=float32[512, 4096]' --check
    """


def main(arguments: Sequence[str] | None = None) -> None:
    with terminal.plain_warnings():
        try:
            app(arguments, prog_name="ricci")
        except (ricci.Error, MemoryError) as error:
            terminal.complain("error", str(error) or "out of memory")
            raise SystemExit(1) from None
