"""Where Ricci keeps its files, and how it writes them."""

import os
import sys
import tempfile
from pathlib import Path

PARTIAL_SUFFIX = ".ricci-partial"


def _folder(variable: str, windows: str, macos: str, xdg_variable: str, xdg_default: str) -> Path:
    if chosen := os.environ.get(variable):
        return Path(os.path.expanduser(chosen))
    user = Path(os.path.expanduser("~"))
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or user) / "ricci" / windows
    if sys.platform == "darwin":
        return user / "Library" / macos / "ricci"
    return Path(os.environ.get(xdg_variable) or user / xdg_default) / "ricci"


def cache() -> Path:
    """For what can be made again."""
    return _folder("RICCI_CACHE_DIR", "Cache", "Caches", "XDG_CACHE_HOME", ".cache")


def home() -> Path:
    """For the user's data."""
    return _folder("RICCI_HOME", "Data", "Application Support", "XDG_DATA_HOME", ".local/share")


def write_atomically(path: Path, content: bytes) -> None:
    """A reader sees the old file or the new one, never a part."""
    descriptor, partial = tempfile.mkstemp(dir=path.parent, suffix=PARTIAL_SUFFIX)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)
