"""Text as people save and paste it gives the same result, or an error that names the character."""

import numpy as np
import pytest

import ricci
from ricci.cli.buffer_table import BufferTable
from ricci.cli.inputs import parse_constants, parse_inputs
from ricci.cli.program_file import read_program
from ricci.compat import compute_v1
from ricci.cutlass import config

PROGRAM = "a[N] +=! x[N] scan N  # running\ny[N] = a[N].cast('int32') - 1 where N in 4"
DECLARATION = "x=float32[n:4, 2]"
COMPUTATION = "- n = 9 - 1\neinstein_v2('y[N] = x[N]', {'x': {'dtype': 'int8', 'shape': [n]}})"
CONFIGURATION = "a = 'int8'\ntile = '64x64x64'\ninclude = 'a-b'"
TABLE = "id,lower,upper,size\na,-1,2,3"


def table(text, folder):
    (folder / "t.csv").write_bytes(text.encode())
    return BufferTable(str(folder / "t.csv")).blocks


READERS = {
    PROGRAM: lambda text, _: ricci.op(text, ["x=float32[4]"], target="reference").source(),
    DECLARATION: lambda text, _: ricci.op("y[A] +=! x[A, B]", [text], target="reference").source(),
    COMPUTATION: lambda text, _: compute_v1.read(text),
    CONFIGURATION: lambda text, _: config.parse(text, "c.toml"),
    TABLE: table,
}


@pytest.mark.parametrize("sample", [PROGRAM, DECLARATION, COMPUTATION])
def test_the_same_result(sample):
    saved = "\ufeff" + sample.replace("\n", "\r\n").replace(", ", ",\t").replace("  ", "\t") + ";\r\n"
    assert READERS[sample](saved, None) == READERS[sample](sample, None)


@pytest.mark.parametrize("sample", [PROGRAM, DECLARATION])
@pytest.mark.parametrize("newline", "\r\x85\u2028\u2029")
def test_other_spaces_and_ends_of_lines(sample, newline):
    pasted = sample.replace(" ", "\xa0").replace("\n", newline)
    assert READERS[sample](pasted, None) == READERS[sample](sample, None)


@pytest.mark.parametrize(
    "sample, old, new, name",
    [
        (PROGRAM, "-", "\u2212", "minus sign"),
        (PROGRAM, "'", "\u2018", "left single quotation mark"),
        (DECLARATION, ", ", "\xd7", "multiplication sign"),
        (DECLARATION, "2]", "2\u200b]", "zero width space"),
        (COMPUTATION, "-", "\u2212", r"U\+2212"),
        (COMPUTATION, "int8", "int8\u200b", "zero width space"),
        (COMPUTATION, "shape", "shape\xa0", "no-break space"),
        (CONFIGURATION, "'", "\u201c", "left double quotation mark"),
        (CONFIGURATION, " =", "\xa0=", "no-break space"),
        (CONFIGURATION, "\n", ";\n", "semicolon"),
        (CONFIGURATION, "int8", "int8\u200b", "zero width space"),
        (TABLE, "-", "\u2212", "minus sign"),
        (TABLE, "upper", "upper\u200b", "zero width space"),
        (TABLE, "a,", "\u201ca,b\u201d,", "left double quotation mark"),
    ],
)
def test_the_character_is_named(tmp_path, sample, old, new, name):
    with pytest.raises(ricci.Error, match=name):
        READERS[sample](sample.replace(old, new), tmp_path)


def test_a_dash_in_a_file_of_another_encoding(tmp_path):
    (tmp_path / "mes opérations.txt").write_bytes("y[N] = x[N] \u2013 1".encode("cp1252"))
    with pytest.raises(ricci.Error, match="a byte that is not UTF-8"):
        ricci.op(read_program(str(tmp_path / "mes opérations.txt")))


@pytest.mark.parametrize("spec, name", [("ij\u2212>i", "minus sign"), ("ij\u2192i", "rightwards arrow")])
def test_an_arrow_in_einsum(spec, name):
    with pytest.raises(ricci.Error, match=name):
        ricci.einsum(spec, np.ones((2, 2)))


@pytest.mark.parametrize(
    "text, name", [("s=\u22121", "minus sign"), ("\u2018x=float32[4]\u2019", "left single quotation mark")]
)
@pytest.mark.parametrize("parse", [lambda texts: parse_inputs(texts, {}), parse_constants])
def test_a_value_on_the_command_line(parse, text, name):
    with pytest.raises(ricci.Error, match=name):
        parse([text])
