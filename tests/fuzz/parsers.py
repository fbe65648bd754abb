"""For each parser: what makes an input, and what a user would do with it. Files go to the current folder."""

import csv
import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from random import Random
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

import ricci
from ricci.aot import archive
from ricci.cli import cutlass, inspect, plan
from ricci.cli.buffer_table import BufferTable
from ricci.compat import compute_v1
from ricci.runtime import catalogue, saved_ops
from tests.fuzz.mutations import Texts, json_file

_ROOT = Path(__file__).resolve().parents[2]


class Parser(NamedTuple):
    make: Callable[[Random], Any]
    use: Callable[[Any], object]
    quick_share: int  # of inputs, which take about a second


INPUTS = ["x=float32[8]", "m=float16[L, 6]", "i=int32[8]", "b=bool[8]", "t=int8[4, 6]", "eps=float32"]
PROGRAMS = (
    "p[N] >=! m[N, C]; s[N] +=! exp(m[N, C] - p[N])\ny[N, C] = exp(m[N, C] - p[N]) / s[N]",
    "y[N] = x[N - 1].when([N >= 1, b[N]], const(0, x.dtype()), merge_op=`all`) where N in x.size(0)",
    "t[i[N] % 4, M] +=. (i[N] << 2).when(b[N] & ~b[7 - N])  # a comment",
    "y[N]: int64 argmax=! m[N, K].call(strs.max, [eps]) * K.val() where K in k:6",
    "h[B] = 0 where B in 4; h[floor(x[N] ** 2)] >=. bitwise_xor(i[N].unsigned_cast(), 3).cast('int16')",
    "y[] logsumexp=! x[N // 2 + K].outside(-inf) if 0 <= N < 3 else x[0].like(1) where N in 5, K in 2",
    "y[N]: int32 +=! t[N, K] * t[N, 5 - K] * clamp(i[K + 1] // 3, -1, True).to(i[0].dtype())",
    "y[N, C] +=! m[N, C] * x[K] scan C; p[N, C] argmax=! y[N, C] scan N",
    "h[N, C] = m[N, C] * h[N - 1, C].outside(0.0) + eps; y[N] = x[N] + y[i[N]].when(i[N] < N, 0.0)",
    "h[N, C]: float64 max=! h[N - 1, K].outside(0.0) + m[N, K] + t[0, C]",
    "y[N] +=! x[K] * x[i[K]] where K in range(i[N], i[N + 1])",
    "x[i[K]] +=. m[N, 0] where K in range(N % 8)",
    "p[N, K] argtop=! m[N, C] where K in 2; y[N, K] = m[N, p[N, K]]",
)
_PROGRAMS = Texts(*PROGRAMS)


def _program(text: str) -> None:
    ricci.op(text)
    made = ricci.op(text, INPUTS, target="reference")
    made.source()
    if len(text) % 8 == 0:  # a share goes on, since these stages cost ten times as much
        compiled = ricci.op(text, INPUTS, target="cpu" if len(text) % 16 else "cuda:sm_90a")
        compiled.source()
        compiled.grad().source()


_DECLARATIONS = Texts(
    "x=float32[N:4096, 1_024]", " x = bfloat16 [ n , g, ] ", "x=int8[0, n:7]", "eps=float64"
)


def _declaration(text: str) -> None:
    others = ["x=bool[2, 3]"] * text.startswith("eps")
    ricci.op("y[A] +=! x[A, B]", [text, *others], constants={"g": 4}, target="reference").source()


_COMPUTATIONS = Texts(
    '- einstein_v2("y[N] = x[N] + 1", {"x": {"dtype": "float32", "shape": [8]}})',
    "- N, (K, t) = 2 ** 3, (7 // 2, 'int8'); s = [N] + [K] * 1; K += -1  # sizes\n"
    "einstein_v2(f'a[N] +=! x[N, K] * {K:d}; b[] >=! a[N] / {1.5!r}', extra_outputs=['a'],"
    " input_dict={'x': {'dtype': t, 'shape': [s[0], 'K:4']}})",
)


def _computation(text: str) -> None:
    read = compute_v1.read(text)
    assert compute_v1.read(read.as_compute_v1()) == read
    ricci.op(read.text, read.declarations, outputs=read.outputs, target="reference").source()


_TABLES = Texts(
    "id,lower,upper,size\na,0,3,1024\nb,1,4,16\nc,3,9,1.5e1\n",
    "Buffers\r\n\r\nID;Size;Lower;Upper;Note\r\n"
    '"a;<b>";1.048.576;0;2;"two\r\nlines"\r\n# gone\r\nb; 8,0;1;5\r\n',
    'offset\tid\tlower\tupper\tsize\n0\t"x ""y"""\t-2\t2\t1 024\n7\ttotal\t0\t1\t0',
)


def _table(content: bytes) -> None:
    Path("in.csv").write_bytes(content)
    plan.plan("in.csv", output="out.csv", plot="plan.svg")
    ElementTree.parse("plan.svg")
    try:
        given, written = BufferTable("in.csv"), BufferTable("out.csv")
    except (ricci.Error, csv.Error) as error:
        raise AssertionError("the output cannot be read") from error
    assert (written.ids, written.blocks, written.has_offsets) == (given.ids, given.blocks, True)


_CONFIGURATIONS = Texts(
    *((_ROOT / "examples" / "cutlass" / f"{name}.toml").read_text() for name in ("ampere", "float8")),
    "a = 'int8'\nbias = true\n[[family]]\nname = 'x'\ntile = [128, 64, 64]\n"
    "stages = ['auto', 3]\ninclude = '*s8'",
    "kernels = ['cutlass_tensorop_s16816gemm_f16_128x128_32x3_tn_align8']",
    "kernels = 'cutlass3x_sm90_tensorop_gemm_s8_s8_s32_void_s32_64x64x64"
    "_1x1x1_0_tnt_align16_warpspecialized_epi_tma'",
)


def _configuration(content: bytes) -> None:
    Path("c.toml").write_bytes(content)
    cutlass.list_("c.toml")


@cache
def _members() -> dict[str, archive.Member]:
    with archive.opened(_ROOT / "tests" / "aot" / "format_1" / "affine.ricci") as opened:
        return {name: member._replace(is_packed=False) for name, member in opened.members().items()}


def _package(manifest: bytes) -> None:
    """It is sealed anew, since the seal alone would refuse every change."""
    with Path("p.ricci").open("wb+") as file:
        archive.write(file, _members() | {archive.MANIFEST: archive.Member(manifest)})
    for as_json in (False, True):
        inspect.inspect(Path("p.ricci"), as_json=as_json)
    loaded = ricci.load("p.ricci")
    loaded(np.ones((2, 4), np.float32))
    assert repr(loaded) and loaded.read("bias").size


_SAVED = {
    "format": 1,
    "ir": "s[N] +=! x[N, C] * g; y[N, C] = x[N, C] / s[N]",
    "inputs": ["x=float32[N:8, g]"],
    "outputs": ["y", "s"],
    "target": "reference",
    "constants": {"g": 4},
    "tf32": False,
    "quiet_division": True,
}


def _saved_op(content: bytes) -> None:
    saved_ops.folder().mkdir(parents=True, exist_ok=True)
    saved_ops.path_of("fuzzed").write_bytes(content)
    found = ricci.ops.fuzzed
    catalogue.forget("fuzzed")
    found.source()


PARSERS = {
    "notation": Parser(_PROGRAMS.text, _program, 1500),
    "declarations": Parser(_DECLARATIONS.text, _declaration, 1000),
    "compute_v1": Parser(_COMPUTATIONS.text, _computation, 800),
    "plan": Parser(_TABLES.file, _table, 300),
    "cutlass": Parser(_CONFIGURATIONS.file, _configuration, 300),
    "manifest": Parser(
        lambda chance: json_file(json.loads(_members()[archive.MANIFEST].content), chance), _package, 200
    ),
    "saved_op": Parser(lambda chance: json_file(_SAVED, chance), _saved_op, 300),
}
