"""Where Ricci keeps its files, and how it writes them."""

import os
import sys
from pathlib import Path

from ricci import leftovers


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


def make_private(folder: Path) -> None:
    """Makes it and its missing parents, for this user alone. One that exists stays as it is."""
    if folder.parent != folder and not folder.parent.exists():
        make_private(folder.parent)
    folder.mkdir(0o700, exist_ok=True)


def write_atomically(path: Path, content: bytes, is_disposable: bool = False) -> None:
    """A reader sees the old file or the new one, never a part. The user's data also outlasts a power cut."""
    leftovers.sweep_once(path.parent)
    partial = path.parent / leftovers.new_name()
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
            if not is_disposable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
