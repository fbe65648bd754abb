"""Chooses a package's variant for this machine from its manifest, as its library would."""

import ctypes
import importlib
import platform
import re
import sys
from functools import cache
from typing import NamedTuple

from ricci.aot.loading.probes import PROBES
from ricci.aot.manifest import Library, Manifest, Variant, family_of
from ricci.errors import ArgumentError, TargetError

FAMILY_ORDER = ("cpu", "cuda", *PROBES)  # host arrays try them so
_MACHINES = {"x86_64": "x86-64", "amd64": "x86-64", "arm64": "aarch64"}
_DRIVER = "libcuda.so.1"
_OLDEST_DRIVER = 13000
_MAJOR, _MINOR, _SHARED_BYTES = 75, 76, 97  # of CUdevice_attribute


class Gpu(NamedTuple):
    major: int
    minor: int
    shared_bytes: int  # the most for one block
    driver: int  # as in CUDA_VERSION


def machine() -> tuple[str, str]:
    name = platform.machine().lower()
    return sys.platform, _MACHINES.get(name, name)


def has_feature(name: str) -> bool:
    """NumPy has asked both the processor and the operating system."""
    present = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
    return bool(present.get("FMA3" if name == "fma" else name.upper().replace(".", "")))


@cache
def gpu(ordinal: int) -> Gpu | None:
    try:
        driver = ctypes.CDLL(_DRIVER)
    except OSError:
        return None
    device, values = ctypes.c_int(), {key: ctypes.c_int() for key in (_MAJOR, _MINOR, _SHARED_BYTES)}
    if driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), ordinal):
        return None
    if driver.cuDriverGetVersion(ctypes.byref(version := ctypes.c_int())):
        return None
    if any(driver.cuDeviceGetAttribute(ctypes.byref(value), key, device) for key, value in values.items()):
        return None
    return Gpu(values[_MAJOR].value, values[_MINOR].value, values[_SHARED_BYTES].value, version.value)


def library_of(manifest: Manifest) -> Library | None:
    return next((x for x in manifest.libraries if (x.system, x.machine) == machine()), None)


def best(manifest: Manifest, wanted: str, ordinal: int = 0) -> str | None:
    """`wanted` is a family or one target. A driver is opened only if a variant of its own is in question."""
    held = (v for v in _held(manifest) if wanted in (v.family, v.target))
    ranked = [(rank, v.target) for v in held if (rank := _rank(v, ordinal))]
    return max(ranked)[1] if ranked else None


def choose(manifest: Manifest, label: str, wanted: str | None, ordinal: int = 0) -> str:
    for wish in [wanted] if wanted else FAMILY_ORDER:
        if found := best(manifest, wish, ordinal):
            return found
    holds = "; ".join(f"{', '.join(x.targets)} for {x.system} on {x.machine}" for x in manifest.libraries)
    asked = f" for `{wanted}`" if wanted else ""
    here = _described(manifest, ordinal)
    raise TargetError(f"no variant of `{label}`{asked} fits this machine ({here}). It holds {holds}.")


def next_best(manifest: Manifest, refused: str) -> str | None:
    later = FAMILY_ORDER[FAMILY_ORDER.index(family_of(refused)) + 1 :]
    return next(filter(None, (best(manifest, family) for family in later)), None)


def check_wish(wanted: object) -> None:
    if wanted is not None and not (isinstance(wanted, str) and family_of(wanted) in FAMILY_ORDER):
        raise ArgumentError(
            f"`target` is {', '.join(FAMILY_ORDER)} or one of the package's targets, not {wanted!r}"
        )


def _held(manifest: Manifest) -> list[Variant]:
    """By this machine's library."""
    library = library_of(manifest)
    return [variant for variant in manifest.variants if library and variant.target in library.targets]


def _objection(variant: Variant, ordinal: int) -> str | None:
    """Of a driver that is not CUDA's."""
    try:
        PROBES[variant.family](variant, ordinal)
    except TargetError as error:
        return str(error).removesuffix(".")
    return None


def _rank(variant: Variant, ordinal: int) -> tuple[int, ...]:
    """Higher is better, and nothing means that it does not fit."""
    if variant.family == "cpu":
        merit = len(variant.features), variant.target != "cpu:generic"
        return merit if all(map(has_feature, variant.features)) else ()
    if variant.family in PROBES:
        return () if _objection(variant, ordinal) else (0,)
    parts, device = re.fullmatch(r"cuda:(sm|compute)_(\d+)(\d)([af]?)", variant.target), gpu(ordinal)
    if not (parts and device) or variant.shared_bytes > device.shared_bytes or device.driver < _OLDEST_DRIVER:
        return ()
    is_machine_code = parts[1] == "sm"
    built, own = (int(parts[2]), int(parts[3])), (device.major, device.minor)
    is_portable, is_exact = not (is_machine_code or parts[4]), parts[4] == "a"
    fits = built == own if is_exact else built <= own and (is_portable or built[0] == own[0])
    return (is_machine_code, *built, is_exact, bool(parts[4])) if fits else ()


def _described(manifest: Manifest, ordinal: int) -> str:
    facts, held = [" on ".join(machine())], _held(manifest)
    needed = dict.fromkeys(name for v in held if v.family == "cpu" for name in v.features)
    if lacking := [name for name in needed if not has_feature(name)]:
        facts.append(f"without {' '.join(lacking)}")
    if any(variant.family == "cuda" for variant in manifest.variants):
        device = gpu(ordinal)
        facts.append(f"with a GPU of sm_{device.major}{device.minor}" if device else "with no CUDA device")
        if device and device.driver < _OLDEST_DRIVER:
            facts.append(f"whose driver is older than CUDA {_OLDEST_DRIVER // 1000}")
    objections = {v.family: _objection(v, ordinal) for v in held if v.family in PROBES}
    return "; ".join(
        [", ".join(facts), *(f"{family}: {text}" for family, text in objections.items() if text)]
    )
