"""The arguments and options that several verbs share."""

import os
from typing import Annotated

import typer

Program = Annotated[
    str, typer.Argument(metavar="PROGRAM", help="Index notation, a file of it, or - for standard input.")
]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        "-i",
        metavar="NAME=VALUE",
        help="One for each input: 'x=float32[512, N]', x=file.npy, eps=1e-5, or the size N=4096.",
    ),
]
Constants = Annotated[
    list[str] | None, typer.Option("--constant", "-c", metavar="NAME=NUMBER", help="A number to compile in.")
]
Outputs = Annotated[
    list[str] | None,
    typer.Option("--outputs", metavar="NAME,...", help="The results. Default: the last statement's."),
]
Target = Annotated[
    str | None,
    typer.Option(
        "--target",
        "-t",
        metavar="TARGET",
        help="One that `ricci doctor` lists, with an optional architecture as in cuda:sm_90a. "
        "Default: RICCI_TARGET, else cpu.",
    ),
]
Cutlass = Annotated[
    list[str] | None,
    typer.Option("--cutlass", metavar="DIR", help="A built set of CUTLASS kernels, as further candidates."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def default_target() -> str:
    return os.environ.get("RICCI_TARGET") or "cpu"
