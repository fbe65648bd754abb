"""Compiled kernels and graphs on disk. All is disposable: a missing or damaged entry is built again."""

import contextlib
import hashlib
import os
import re
import stat
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from ricci import folders, leftovers

PROCESS_START = time.time()  # a source file that has changed since may not be the code that runs
MOST_BYTES = 2 << 30
_FORMAT = "ricci kernel 1"
_SUFFIX = ".kernel"
_NAME = re.compile(f"[0-9a-f]{{64}}{re.escape(_SUFFIX)}")
_DIGEST_BYTES = 32
_BLOCK_BYTES = 4096  # the least that a file takes on a disk
_RECENT_SECONDS = 3600


def _entry(key: Iterable[str]) -> Path:
    return folders.cache() / (hashlib.sha256(repr([_FORMAT, *key]).encode()).hexdigest() + _SUFFIX)


def cached(key: Sequence[str], build: Callable[[], bytes]) -> bytes:
    """`key` lists all that the result depends on: the source, the compiler and its options."""
    if (content := get(key)) is None:
        put(key, content := build())
    return content


def get(key: Sequence[str]) -> bytes | None:
    path = _entry(key)
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            stored = file.read() if _is_private(status) else b""
    except OSError:
        return None
    if stored[:_DIGEST_BYTES] != _digest(path, stored[_DIGEST_BYTES:]):
        return None
    if time.time() - status.st_mtime > _RECENT_SECONDS:
        with contextlib.suppress(OSError):
            os.utime(path)  # many file systems keep no time of access
    return stored[_DIGEST_BYTES:]


def _is_private(status: os.stat_result) -> bool:
    """An entry is code, and anyone can compute its digest. Root may have filled the cache of an image."""
    if os.name != "posix":
        return True
    if status.st_uid in (os.geteuid(), 0) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return True
    warnings.warn(
        f"other users can write entries in `{folders.cache()}`, so those are compiled again."
        " If this recurs, set RICCI_CACHE_DIR to a folder of your own.",
        stacklevel=1,
    )
    return False


def put(key: Sequence[str], content: bytes) -> None:
    path = _entry(key)
    digest, size = _digest(path, content), _on_disk(_DIGEST_BYTES + len(content))
    if size > MOST_BYTES // 4:  # it would push out too much
        return
    with contextlib.suppress(OSError):  # a read-only or full cache costs only time
        folders.make_private(path.parent)
        folders.write_atomically(path, digest + content, is_disposable=True)
        # Listing is slow, and processes share no count. With the digest as dice, it is done about once for
        # each 1/128 of the limit that is written: 16 times in the room that it leaves.
        if int.from_bytes(digest) % (MOST_BYTES // 128) < size:
            _trim(MOST_BYTES * 7 // 8)


def _on_disk(size: int) -> int:
    return size + -size % _BLOCK_BYTES


def _trim(most_bytes: int) -> None:
    """Those go that were used longest ago."""
    for path, status in sorted(entries().items(), key=lambda entry: -entry[1].st_mtime_ns):
        if path.suffix == _SUFFIX and (most_bytes := most_bytes - _on_disk(status.st_size)) < 0:
            with contextlib.suppress(OSError):
                path.unlink()


def _digest(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.stem.encode() + payload).digest()


def entries() -> dict[Path, os.stat_result]:
    """Only Ricci's own files, since the user may have chosen a folder that holds others."""
    folder, found = folders.cache(), {}
    whole = (path for path in folder.glob(f"*{_SUFFIX}") if _NAME.fullmatch(path.name))
    for path in (*whole, *leftovers.among(folder)):
        with contextlib.suppress(OSError):  # another process may remove it meanwhile
            if not stat.S_ISDIR((status := path.lstat()).st_mode):
                found[path] = status
    return found
