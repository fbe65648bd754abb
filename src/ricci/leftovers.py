"""Temporary files and folders, named so that those of a killed process can be told from those in use."""

import contextlib
import os
import platform
import re
import shutil
import stat
import tempfile
import time
import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path

_SUFFIX = ".ricci-partial"
_NAME = re.compile(rf"\.([0-9a-f]{{8}})-(\d{{1,9}})-[\w.]+{re.escape(_SUFFIX)}")
_ABANDONED_SECONDS = 24 * 3600  # for a process that cannot be asked after


@cache
def _machine() -> str:
    """Where a process number means the same. Containers may share a folder, and a host's name too."""
    namespace = ""
    with contextlib.suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    return f"{zlib.crc32(ascii([platform.node(), namespace]).encode()):08x}"


def new_name(label: str = "") -> str:
    return f".{_machine()}-{os.getpid()}-{os.urandom(6).hex()}{label}{_SUFFIX}"


def among(folder: Path, label: str = "") -> list[Path]:
    """Whether or not they are still in use."""
    with contextlib.suppress(OSError):
        return [folder / name for name in os.listdir(folder) if name.endswith(label + _SUFFIX)]
    return []


def sweep(folder: Path) -> None:
    """Removes what this user's dead processes left there."""
    for path in among(folder):
        with contextlib.suppress(OSError):
            status = path.lstat()
            if (os.name != "posix" or status.st_uid == os.geteuid()) and _is_abandoned(path.name, status):
                shutil.rmtree(path) if stat.S_ISDIR(status.st_mode) else path.unlink()


sweep_once = cache(sweep)  # for a folder that is written often, and may be large


def _is_abandoned(name: str, status: os.stat_result) -> bool:
    owner = _NAME.fullmatch(name)
    if not owner or owner[1] != _machine() or os.name != "posix":
        return time.time() - status.st_mtime > _ABANDONED_SECONDS
    try:
        os.kill(int(owner[2]), 0)  # only asks
    except ProcessLookupError:
        return True
    return False


def new_folder(within: Path | None = None) -> Path:
    """For this user alone. The default place is the system's temporary folder."""
    sweep_once(within := within or Path(tempfile.gettempdir()))
    (folder := within / new_name()).mkdir(0o700)
    return folder


@contextlib.contextmanager
def scratch_folder(within: Path | None = None) -> Iterator[Path]:
    folder = new_folder(within)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
