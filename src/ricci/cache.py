"""Compiled kernels on disk. Everything here is disposable: a missing or damaged entry is built again."""

import contextlib
import hashlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

_FORMAT = "ricci kernel 1"
_SUFFIX = ".kernel"
_DIGEST_BYTES = 32


def directory() -> Path:
    if chosen := os.environ.get("RICCI_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    home = Path(os.path.expanduser("~"))
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or home) / "ricci" / "Cache"
    if sys.platform == "darwin":
        return home / "Library" / "Caches" / "ricci"
    return Path(os.environ.get("XDG_CACHE_HOME") or home / ".cache") / "ricci"


def cached(key: Iterable[str], build: Callable[[], bytes]) -> bytes:
    """`key` lists all that the result depends on: the source, the compiler and its options."""
    name = hashlib.sha256(repr([_FORMAT, *key]).encode()).hexdigest()
    path = directory() / (name + _SUFFIX)
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[:_DIGEST_BYTES] == _digest(name, stored[_DIGEST_BYTES:]):
            return stored[_DIGEST_BYTES:]
    built = build()
    with contextlib.suppress(OSError):  # a read-only or full cache costs only time
        _write_atomically(path, _digest(name, built) + built)
    return built


def _digest(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(name.encode() + payload).digest()


def _write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, partial = tempfile.mkstemp(dir=path.parent, suffix=_SUFFIX + ".partial")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)


def entries() -> list[Path]:
    """Only Ricci's own files, since the user may have chosen a folder that holds others."""
    return [*directory().glob(f"{'[0-9a-f]' * 64}{_SUFFIX}"), *directory().glob(f"tmp*{_SUFFIX}.partial")]
