"""Reads a kernel's name back into its parameters."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from itertools import product
from typing import Any

from ricci.cutlass.descriptions import SCALING_SUFFIXES
from ricci.cutlass.instances import AMPERE, BY_CUTLASS, HOPPER, NONE, TYPES, Instance

_TYPE = "|".join(TYPES.values())
_NUMBER = "[0-9]{1,4}"
_SHAPE = f"{_NUMBER}x{_NUMBER}x{_NUMBER}"
_FUSION = "(?P<scaling>_tensorwise|_rowwise)?(?P<bias>_bias)?"
_HOPPER = re.compile(
    f"cutlass3x_sm90_tensorop_gemm_(?P<a>{_TYPE})_(?P<b>{_TYPE})_(?P<accumulator>{_TYPE})_(?P<c>{_TYPE})"
    f"_(?P<d>{_TYPE})_(?P<tile>{_SHAPE})_(?P<cluster>{_SHAPE})_(?P<stages>{_NUMBER})_(?P<layouts>[tn]{{3}})"
    f"_align(?P<alignment>{_NUMBER})(?P<stream_k>_stream_k)?(?:_cpasync)?(?P<named>_warpspecialized)?"
    f"(?:_(?P<mainloop>pingpong|cooperative))?(?P<fast>_fp8_fastaccum)?(?:_epi_(?P<epilogue>tma|nosmem))?{_FUSION}"
)
_AMPERE = re.compile(
    f"cutlass_tensorop_(?:(?P<d>{_TYPE})_)?(?P<accumulator>[hsi])168(?:16|32)gemm(?:_(?P<a>{_TYPE}))?"
    f"_(?P<tile>{_NUMBER}x{_NUMBER}_{_NUMBER})x(?P<stages>{_NUMBER})_(?P<layouts>[tn]{{2}})"
    f"_align(?P<alignment>{_NUMBER})(?P<stream_k>_stream_k)?{_FUSION}(?P<source>_source)?"
)
_USUAL_STARTS = [
    "cutlass3x_sm90_tensorop_gemm_bf16_bf16_f32_void_bf16_128x128x64_1x1x1_0_tnt_align8",
    "cutlass_tensorop_bf16_s16816gemm_bf16_128x128_32x3_tn_align8",
]
_ENDINGS = (
    ("", "_stream_k"),
    ("", "_warpspecialized", "_warpspecialized_pingpong", "_warpspecialized_cooperative"),
    ("", "_fp8_fastaccum"),
    ("", "_epi_tma", "_epi_nosmem"),
    SCALING_SUFFIXES.values(),
    ("", "_bias"),
)
_OWN_TYPES = {theirs: ours for ours, theirs in TYPES.items()} | {"h": "float16", "s": "float32", "i": "int32"}
_SCALINGS = {suffix or None: scaling for scaling, suffix in SCALING_SUFFIXES.items()}


def instance_named(name: str) -> Instance | None:
    """It is not settled, and it may be one that the rules forbid."""
    if not (found := _HOPPER.fullmatch(name) or _AMPERE.fullmatch(name)):
        return None
    layouts = [{"t": "row", "n": "column"}[letter] for letter in found["layouts"].ljust(3, "n")]
    parameters: dict[str, Any] = {
        **dict(zip(("layout_a", "layout_b", "layout_d"), layouts)),
        **{key: int(found[key]) for key in ("stages", "alignment")},
        "tile": _shape(found["tile"]),
        "scheduler": "stream_k" if found["stream_k"] else "default",
        "scaling": _SCALINGS[found["scaling"]],
        "bias": bool(found["bias"]),
    }
    parameters |= _on_hopper(found) if found.re is _HOPPER else _on_ampere(found)
    is_sensible = NONE not in (parameters["a"], parameters["d"]) and 0 not in parameters["tile"]
    return Instance(**parameters) if is_sensible else None


def nearest_name(text: str, known: Iterable[str] = ()) -> str:
    """Among those known, and those that begin as the text does."""
    begun = _HOPPER.match(text) or _AMPERE.match(text)
    starts = [text[: begun.end("alignment")]] if begun else _USUAL_STARTS
    names = filter(instance_named, map("".join, product(starts, *_ENDINGS)))
    return get_close_matches(text[:300], [*known, *names], 1, cutoff=0)[0]


def _shape(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.split("[x_]", text)))


def _on_hopper(found: re.Match[str]) -> dict[str, Any]:
    return {
        "architecture": HOPPER,
        **{key: _OWN_TYPES[found[key]] for key in ("a", "b", "c", "d", "accumulator")},
        "cluster": _shape(found["cluster"]),
        "mainloop": found["mainloop"] or ("warpspecialized" if found["named"] else BY_CUTLASS),
        "epilogue": found["epilogue"] or BY_CUTLASS,
        "fast_accumulation": bool(found["fast"]),
    }


def _on_ampere(found: re.Match[str]) -> dict[str, Any]:
    """These names leave out a type that is the accumulator's."""
    types = {key: _OWN_TYPES[found[key] or found["accumulator"]] for key in ("a", "d", "accumulator")}
    return {"architecture": AMPERE, **types, "c": types["d"] if found["source"] else NONE}
