"""Compiled kernels and graphs on disk. All is disposable: a missing or damaged entry is built again."""

import contextlib
import hashlib
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from ricci import folders

PROCESS_START = time.time()  # a source file that has changed since may not be the code that runs
_FORMAT = "ricci kernel 1"
_SUFFIX = ".kernel"
_DIGEST_BYTES = 32


def _entry(key: Iterable[str]) -> Path:
    return folders.cache() / (hashlib.sha256(repr([_FORMAT, *key]).encode()).hexdigest() + _SUFFIX)


def cached(key: Sequence[str], build: Callable[[], bytes]) -> bytes:
    """`key` lists all that the result depends on: the source, the compiler and its options."""
    if (content := get(key)) is None:
        put(key, content := build())
    return content


def get(key: Sequence[str]) -> bytes | None:
    path = _entry(key)
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[:_DIGEST_BYTES] == _digest(path, stored[_DIGEST_BYTES:]):
            return stored[_DIGEST_BYTES:]
    return None


def put(key: Sequence[str], content: bytes) -> None:
    path = _entry(key)
    with contextlib.suppress(OSError):  # a read-only or full cache costs only time
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folders.write_atomically(path, _digest(path, content) + content)


def _digest(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.stem.encode() + payload).digest()


def entries() -> list[Path]:
    """Only Ricci's own files, since the user may have chosen a folder that holds others."""
    patterns = f"{'[0-9a-f]' * 64}{_SUFFIX}", f"tmp*{folders.PARTIAL_SUFFIX}"
    return [path for pattern in patterns for path in folders.cache().glob(pattern)]
