"""The interfaces of the tools that Ricci replaces: `autort`, and `antares`, which needs PyTorch."""

import importlib

__all__ = ["antares", "autort"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'ricci.compat' has no attribute {name!r}")
    return importlib.import_module(f"ricci.compat.{name}")
