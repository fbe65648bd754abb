"""How far each back end has been proved. docs/backends.md has the same words, which a test checks."""

from typing import Literal, NamedTuple


class Proof(NamedTuple):
    level: Literal["on hardware", "on a software driver", "emulated"]
    detail: str

    def __str__(self) -> str:
        return f"{self.level}: {self.detail}"


PROOFS = {
    "cpu": Proof("on hardware", "x86-64; aarch64 only under QEMU"),
    "cuda": Proof("on hardware", "an H100; code for other GPUs has run there, or is compiled only"),
    "opencl": Proof("on hardware", "an H100; also PoCL, and Oclgrind for races and bounds"),
    "vulkan": Proof("on hardware", "an H100; also lavapipe"),
    "directx": Proof(
        "on a software driver",
        "its WGSL, and its HLSL through glslang, on lavapipe; never on Windows or by Microsoft's compilers",
    ),
    "metal": Proof(
        "emulated",
        "its MSL and launcher on a stand-in, and its WGSL on lavapipe; never on a Mac or by Apple's compiler",
    ),
    "hip": Proof(
        "emulated",
        "its text and launcher on a stand-in; compiled only for gfx90a, gfx942 and gfx1100; on no GPU",
    ),
    "sycl": Proof("on a software driver", "Intel's CPU runtime; on no GPU"),
    "reference": Proof("on hardware", "compared with PyTorch and NumPy"),
}
