"""Checks and times Ricci beside PyTorch. Run `python -m benchmarks --help`."""

import os


def keep_caches_in(folder: str) -> None:
    """To be called before torch is imported."""
    for variable in ("RICCI_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"):
        os.environ[variable] = os.path.join(folder, variable)
