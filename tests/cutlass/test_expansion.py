"""From a configuration to its instances, their names, and the reasons for those that are dropped."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ricci.cutlass import config, descriptions, expansion
from ricci.cutlass.instances import Instance
from ricci.cutlass.names import instance_named
from ricci.cutlass.rules import objection
from ricci.errors import ArgumentError, LimitError

EXAMPLES = Path(__file__).parents[2] / "examples" / "cutlass"
HOPPER = "cutlass3x_sm90_tensorop_gemm_"


def expand(text):
    return expansion.expand(config.parse(text, "c.toml"))


def test_the_float8_example_has_eight_kernels():
    found = expand((EXAMPLES / "float8.toml").read_text())
    expected = {
        f"{HOPPER}e4m3_e4m3_f32_void_bf16_{tile}_0_tn{d}_align16_warpspecialized_{loop}{fast}_epi_tma_rowwise"
        for tile, loop in (("64x128x128_2x1x1", "pingpong"), ("128x128x128_1x2x1", "cooperative"))
        for d in "tn"
        for fast in ("", "_fp8_fastaccum")
    }
    assert (set(found.instances), found.dropped) == (expected, [])


def test_the_other_examples():
    assert len(expand((EXAMPLES / "llm.toml").read_text()).instances) >= 24
    assert len(expand((EXAMPLES / "ampere.toml").read_text()).instances) == 6


@pytest.fixture(scope="module")
def their_names():
    """Of the kernels that NVIDIA's own generator makes."""
    library = descriptions.library()

    class Everything(library.manifest.Manifest):
        def append(self, operation):
            self.operations[operation.procedural_name()] = operation

    manifest = Everything()
    manifest.kernel_filter, manifest.instantiation_level = "*", 131  # the usual breadth
    for part in ("SM80_TensorOp_16816", "SM90_TensorOp_16b_WGMMA_gemm", "SM90_TensorOp_fp8_WGMMA_gemm"):
        getattr(library.generator, f"Generate{part}")(manifest, "13.0.0")
    return [name for name in manifest.operations if "gemm" in name and "grouped" not in name]


def test_cutlass_s_own_kernels_can_be_asked_for_by_name(their_names):
    assert len(their_names) > 5000
    assert list(expansion.only(their_names[::7], expansion.Expansion()).instances) == their_names[::7]


_INSTANCES = st.builds(
    Instance,
    architecture=st.sampled_from(["sm_80", "sm_90a"]),
    a=st.sampled_from(["float16", "bfloat16", "float8_e5m2", "int8"]),
    c=st.sampled_from(["none", "float32"]),
    d=st.sampled_from(["auto", "float32"]),
    layout_d=st.sampled_from(["row", "column"]),
    alignment=st.sampled_from([0, 4]),
    tile=st.sampled_from([(64, 64, 64), (128, 64, 64)]),
    mainloop=st.sampled_from(["auto", "auto", "cutlass", "warpspecialized"]),
    scheduler=st.sampled_from(["default", "default", "stream_k"]),
    scaling=st.sampled_from(["none", "tensor", "row"]),
    bias=st.booleans(),
)


@given(_INSTANCES.map(Instance.settled).filter(lambda instance: not objection(instance)))
def test_a_name_tells_all_of_its_instance(instance):
    assert instance_named(descriptions.name_of(instance)).settled() == instance


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ('b = "float16"', "one type"),
        ('accumulator = "float16"', "bfloat16 accumulates in float32"),
        ('d = "int8"', "integers only"),
        ('a = "int8"; d = "int32"; bias = true', "int32 takes no scales"),
        ("fast_accumulation = true", "is for float8"),
        ('a = "e4m3"; layout_b = "row"', "contiguous along K"),
        ("alignment = 1", "4, 8 or 16 bytes"),
        ('tile = "96x128x64"', "multiple of 64"),
        ('tile = "128x512x64"', "up to 256"),
        ('cluster = "4x4x1"', "1, 2, 4 or 8 blocks"),
        ('tile = "64x24x64"; cluster = "2x1x1"', "parts of 8"),
        ('tile = "64x64x64"; mainloop = "cooperative"', "multiple of 128"),
        ('mainloop = "pingpong"; scheduler = "stream_k"', "stream-K needs"),
        ('mainloop = "cutlass"; epilogue = "tma"', "own choice"),
        ('alignment = 4; cluster = "2x1x1"', "cp.async"),
        ('scaling = "row"; epilogue = "nosmem"', "need the TMA epilogue"),
        ('tile = "128x256x64"; mainloop = "pingpong"', "registers"),
        ("alignment = 4; bias = true", "below 16 bytes"),
        ('tile = "64x48x48"; alignment = 4', "divide this tile evenly"),
        ('tile = "64x24x64"; bias = true', "multiple of 16"),
        ("stages = 1", "at least 2"),
        ("stages = 7", "227 KiB"),
        ('architecture = "sm_80"; a = "e4m3"', "no float8"),
        ('architecture = "sm_80"; cluster = "2x1x1"', "no clusters"),
        ('architecture = "sm_80"; mainloop = "pingpong"', "one mainloop"),
        ('architecture = "sm_80"; c = "float32"', "D's type"),
        ('architecture = "sm_80"; tile = "256x256x32"', "between 64x64 and 128x256"),
        ('architecture = "sm_80"; tile = "128x128x16"', "64 or 128 bytes"),
        ('architecture = "sm_80"; stages = 2', "at least 3"),
        ('architecture = "sm_80"; stages = 6', "163 KiB"),
        ('include = ["*pingpong*", "f32_f32"]', "no `include` pattern"),
        ('exclude = "128x128*cooperative"', "`exclude` pattern `128x128*cooperative`"),
    ],
)
def test_a_dropped_combination_has_its_reason(settings, reason):
    found = expand('a = "bfloat16"\ntile = "128x128x64"\n[[family]]\n' + settings.replace("; ", "\n"))
    assert not found.instances and reason in found.dropped[0].reason


def test_float8_without_tma_counts_as_fast():
    """That mainloop never moves its sums to float32."""
    found = expand('a = "e4m3"\ntile = "128x128x128"\nalignment = [8, 16]')
    assert [instance.is_fast for instance in found.instances.values()] == [True, False]


def test_lists_multiply_and_what_differs_is_shown():
    found = expand(
        'a = ["f16", "bf16"]\ntile = [[64, 64, 64], [128, 64, 64]]\nmainloop = ["auto", "cooperative"]'
    )
    assert len(found.instances) == len(found.dropped) == 4
    assert found.dropped[0][:2] == ("family 1", "a=float16 tile=64x64x64 mainloop=cooperative")
    assert found.dropped[1].reason.startswith(f"it repeats {HOPPER}f16_f16_f32_void_f16_128x64x64")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('tiles = "64x64x64"', "there is no key `tiles`. The nearest is `tile`"),
        ('d = ["float32", "bflaot16"]', "`d` cannot be `bflaot16`. The nearest is `bfloat16`"),
        ('architecture = "sm_90"', "`architecture` cannot be `sm_90`. The nearest is `sm_90a`"),
        ('cluster = "2x1"', "`cluster` cannot be `2x1`. It takes M, N and K"),
        ('a = "fp8"', "`a` cannot be `fp8`. The nearest is `float"),
        ("stages = -3", "`stages` cannot be `-3`"),
        ("bias = 1", "`bias` cannot be `1`"),
        ("scaling = []", "`scaling` is an empty list"),
        ("include = 3", "`include` cannot be `3`"),
    ],
)
def test_an_error_has_its_place(line, message):
    text = f'a = "int8"\ntile = "64x64x64"\n[[family]]\nd = "float32"\nbias = true\n\n[[family]]\n{line}\n'
    with pytest.raises(ArgumentError, match=re.escape(f"`c.toml`, line 8, family 2: {message}")):
        expand(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "`a` is missing"),
        ('\n[[family]]\na = "int8"', "line 2, family 1: `tile` is missing"),
        ("a = bfloat16", "not valid TOML.*line 1"),
        ("\n[[families]]", "line 2: there is no key `families`. The nearest is `family`"),
        (
            f'kernels = "{HOPPER}s8_s8_s32_void_s32_64x64x64_1x1x1_0_tnt_align16_warpspecialized_epi_tm"',
            "nearest is `.*s8_s8.*align16_warpspecialized_epi_tma`",
        ),
        ("family = 3", "begins with the line"),
        ('kernels = ["cutlass_simt_sgemm"]', "no name of a dense GEMM"),
        (
            'kernels = "cutlass_tensorop_s16816gemm_f16_128x128_32x9_tn_align1"',
            "cannot be built: the alignment",
        ),
        ('kernels = "cutlass_tensorop_s16832gemm_f16_128x128_32x3_tn_align8"', "nearest is .*s16816gemm"),
    ],
)
def test_other_errors(text, message):
    with pytest.raises(ArgumentError, match=message):
        expand(text)


def test_a_huge_sweep_is_refused_before_it_is_expanded():
    shapes = [f"{m}x{n}x1" for m in range(1, 100) for n in range(1, 100)]
    with pytest.raises(LimitError, match="9,509,900,499 combinations, and the limit is 10,000"):
        config.parse(f"a = 'int8'\ntile = {shapes}\ncluster = {shapes}\nstages = {list(range(1, 100))}", "c")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_list(cli, encoding):
    text = "# Größe\r\na = 'BFloat16'\r\ntile = ['64 X 64 X 64', '96x64x64']\r\n"
    Path("c.toml").write_bytes(text.encode(encoding))
    name, dropped, counts = cli("cutlass", "list", "c.toml").out.splitlines()
    assert name.startswith(HOPPER) and dropped.startswith("dropped from family 1 (tile=96x64x64): on sm_90a")
    assert counts == "instances: 1, dropped: 1"
    assert cli.json("cutlass", "list", "--kernel", name)["instances"][name]["tile"] == [64, 64, 64]
    assert f"The nearest is `{name}`" in cli.error("cutlass", "list", "c.toml", "--kernel", name[:-1])
