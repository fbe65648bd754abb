"""The conformance suite, and the platforms that run it."""

import os
import sys
import zlib

from tests.support.effort import EFFORT, SEED
from tests.support.toolchains import HIP_STAND_INS, HLSL_ON_VULKAN, METAL_STAND_IN, RUNS_SYCL

SUITE = tuple(
    f"tests/{path}"
    for path in (
        "notation/",
        "library/",
        "test_yardstick.py",
        "transforms/test_gradients.py",
        "targets/test_arithmetic.py",
        "runtime/test_device_arrays.py",
    )
)

# The share of the suite that each runs by default. Hardware runs all of it, wherever it may be present.
PLATFORMS = {
    "vulkan": 0.15,
    HLSL_ON_VULKAN: 0.1,
    METAL_STAND_IN: 0.1,
    **dict.fromkeys(HIP_STAND_INS, 0.08),
    **dict.fromkeys(["sycl"] * RUNS_SYCL, 0.1),
    **dict.fromkeys({"darwin": ["metal", "metal:mps"], "win32": ["directx"]}.get(sys.platform, []), 1),
    **dict.fromkeys(["hip"] * os.path.exists("/dev/kfd"), 1),
}


# Every test that takes a target gets OpenCL, but PoCL is the slowest compiler.
SHARES = PLATFORMS | {"opencl": 0.4}


def is_chosen(test: str, platform: str) -> bool:
    """RICCI_TEST_SEED chooses the share, and RICCI_TEST_EFFORT above 1 runs everything."""
    return EFFORT > 1 or zlib.crc32(f"{SEED} {test}".encode()) < SHARES[platform] * 2**32
