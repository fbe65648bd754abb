"""`ricci plan`: its reports, the files that it reads, and what it leaves when it fails."""

import errno
import json
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

from ricci import files
from ricci.cli import buffer_table, sheet
from ricci.cli.buffer_table import BufferTable
from tests.support.packing import checked_peak, jigsaw

HEADER = "id,lower,upper,size\n"
PAIR = HEADER + "a,0,2,8\nb,1,2,4\n"
PLANNED = "id,lower,upper,size,offset\na,0,2,8,0\nb,1,2,4,8\n"


def write(content):
    Path("in.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return "in.csv"


def test_the_report_and_the_file(cli):
    outcome = cli("plan", write(PAIR), "-o", "out.csv")
    assert (outcome.status, outcome.err) == (0, "")
    assert "peak         12 (1.000x" in outcome.out and "lower bound  12" in outcome.out
    assert Path("out.csv").read_text() == PLANNED


def test_a_capacity_is_missed_and_then_met_by_searching(cli):
    blocks = jigsaw(0, 60)
    write(HEADER + "".join(f"{n},{b.start},{b.stop},{b.size}\n" for n, b in enumerate(blocks)))
    capacity = cli.json("plan", "in.csv")["peak"] - 1
    missed = cli("plan", "in.csv", f"--capacity={capacity}", "--json")
    assert missed.status == 3 and "--seconds" in missed.err and not json.loads(missed.out)["fits"]
    report = cli.json("plan", "in.csv", f"--capacity={capacity}", "--seconds=600", "-o", "out.csv")
    offsets = [int(line.split(",")[-1]) for line in Path("out.csv").read_text().splitlines()[1:]]
    assert checked_peak(blocks, offsets) == report["peak"] <= capacity
    hopeless = cli("plan", "in.csv", "--capacity=1023", "--seconds=inf")
    assert hopeless.status == 3 and "no plan can fit" in hopeless.err


def test_the_exact_mode_reports_its_proof(cli):
    pytest.importorskip("ortools")
    assert cli.json("plan", write(PAIR), "--exact")["optimal"]


@pytest.mark.parametrize("rows", ["", "a,0,1,0\n"])
def test_nothing_to_place(cli, rows):
    assert cli("plan", write(HEADER + rows), "--seconds=1", "--plot=p.svg", "-o", "out.csv").status == 0


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: b"\xfe\xff" + text.encode("utf-16-be"),
        lambda text: text.encode("cp1252"),
    ],
)
@pytest.mark.parametrize(("delimiter", "newline"), [(";", "\r\n"), ("\t", "\r"), (",", "\n")])
def test_everything_else_in_the_file_is_kept(cli, encode, delimiter, newline):
    template = (
        'Größe; by size, roughly\n\n SIZE ;"Id";Upper;lower;note{}\n8.0;007;2;0; "é; ""x""\nmore"{}\n'
        ";;;;\n# a comment\n4;b;2;1{}"
    )

    def saved(*added):
        return encode(template.format(*added).replace(";", delimiter).replace("\n", newline))

    cli.json("plan", write(saved("", "", "")), "-o", "in.csv")
    assert Path("in.csv").read_bytes() == saved(";offset", ";0", ";;8")


def test_an_old_offset_is_replaced_with_a_warning(cli):
    outcome = cli("plan", write('id,Offset,lower,upper,size\n"a,b",99,0,1,"8"\n'), "-o", "out.csv")
    assert outcome.err.startswith("warning:")
    assert Path("out.csv").read_text() == 'id,Offset,lower,upper,size\n"a,b",0,0,1,"8"\n'


@pytest.mark.parametrize(
    ("cells", "sizes"),
    [
        (["1 024", "1'024", "1024,00", "+7"], [1024, 1024, 1024, 7]),
        (["1.048.576", "2.000"], [1048576, 2000]),
        (["1.200E+03"], [1200]),
        (["1024.000", "2.000"], [1024, 2]),
        (["1,024.00", "1.024000e+03"], [1024, 1024]),
    ],
)
def test_numbers(cli, cells, sizes):
    write("id;lower;upper;size\n" + "".join(f"{n};0;1;{cell}\n" for n, cell in enumerate(cells)))
    assert [block.size for block in BufferTable("in.csv").blocks] == sizes


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ("c,0,1,4 KB", "size `4 KB` is not a whole number"),
        ("c,0.5,1,4", "lower `0.5` is not a whole number"),
        ("c,0,1,1.024", "thousands or decimals"),
        ("c,0,1,1.05E+06", "rounded"),
        ("c,0,1," + "9" * 19, "more than 18 digits"),
        ("c,0,1,1,024", "5 cells"),
        ("Total,0,2,2", "row of totals"),
        ("c,0", "no upper, size"),
        ("c,3,3,4", "must be more than lower"),
        ("c,0,1,-4", "negative"),
        ("a,0,1,4", "on line 3 too"),
        ('"c,0,1,4\nd,0,1,4', "quotes"),
    ],
)
def test_a_bad_row_is_named_by_its_line(cli, row, complaint):
    Path("out.csv").write_text("old")
    message = cli.error(
        "plan", write(f'Title\n{HEADER}a,0,1,1\n\n"two\nlines",0,1,1\n{row}\n'), "-o", "out.csv"
    )
    assert "line 7: " in message and complaint in message and Path("out.csv").read_text() == "old"


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "no header"),
        (b"id,lower,upper,bytes\n", "Line 1 lacks size"),
        (b"id,lower,upper,size,Size\n", "two columns"),
        (b"PK\3\4\0\0", "Save it as CSV"),
        (HEADER + "x\n" * 12, "and 2 more"),
    ],
)
def test_a_bad_file(cli, content, complaint):
    assert complaint in cli.error("plan", write(content))


@pytest.mark.parametrize(("module", "limit"), [(sheet, "MOST_BYTES"), (buffer_table, "MOST_BLOCKS")])
def test_limits(cli, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 1)
    assert "limit" in cli.error("plan", write(PAIR))


@pytest.mark.parametrize("options", ["-o no/out.csv", "-o .", "--plot p.png", "-o p.svg --plot p.svg"])
def test_destinations_are_tested_before_anything_is_read(cli, options):
    assert "cannot read" not in cli.error("plan", "absent.csv", *options.split())


def test_a_failed_write_loses_neither_the_old_file_nor_the_plan(cli, monkeypatch, tmp_path):
    (spare := tmp_path / "spare").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(spare))
    write(PAIR)
    created = files.created

    def on_a_full_disk(path, is_program):
        if path.parent != spare:
            raise OSError(errno.ENOSPC, "No space left on device")
        return created(path, is_program)

    monkeypatch.setattr(files, "created", on_a_full_disk)
    message = cli.error("plan", "in.csv", "-o", "in.csv")
    (saved,) = spare.iterdir()
    assert str(saved) in message and saved.read_text() == PLANNED and Path("in.csv").read_text() == PAIR


def test_the_plot_is_well_formed_whatever_the_ids(cli):
    cli.json(
        "plan", write(HEADER.encode() + b"<a&\xe9\x01>,0,2,8\nb,1,2,4\n"), "--plot=p.svg", "--capacity=16"
    )
    svg = ElementTree.parse("p.svg").getroot()
    assert [title.text.split(":")[0] for title in svg.findall(".//{*}title")] == ["<a&??>", "b"]
    assert {"peak 12", "lower bound 12", "capacity 16"} <= set(svg.itertext())
