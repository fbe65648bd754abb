"""Fetches a file once. A failure leaves nothing behind, so a file that exists is whole."""

import http.client
import os
import shutil
import urllib.request
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import TypeVar

from ricci import leftovers
from ricci.aot.paths import path_from
from ricci.errors import ArgumentError, Error, MissingFileError, StorageError

_Path = TypeVar("_Path", bound="str | os.PathLike[str]")
_SILENT_SECONDS = 60  # a server that sends nothing for this long has gone
_TRANSFER_FAULTS = OSError, http.client.HTTPException, ValueError  # the last for a malformed address
_ARCHIVE_FAULTS = zipfile.BadZipFile, zlib.error, EOFError, RuntimeError  # the last for a password


def download(path: _Path, url: str | None = None, is_zip: bool = False) -> _Path:
    """Returns `path`, after fetching it from `url` if it is absent.

    With `is_zip`, the address gives an archive that holds `path`, and is unpacked into the folder of `path`.
    """
    destination = path_from("path", path)
    if os.path.exists(destination):
        return path
    if url is None:
        raise MissingFileError(f"`{destination}` does not exist, and there is no `url` to fetch it from")
    if not isinstance(url, str) or not url.lower().startswith(("http://", "https://")):
        raise ArgumentError(f"`url` must start with http:// or https://, and is {url!r:.80}")
    with _failing_as(f"cannot write `{destination}`"):
        destination.parent.mkdir(parents=True, exist_ok=True)
        with leftovers.scratch_folder(destination.parent) as scratch:
            fetched = Path(scratch, "fetched")
            _fetch(url, fetched)
            if is_zip:
                _unpack(fetched, Path(scratch, "members"), destination)
            else:
                fetched.replace(destination)
    return path


@contextmanager
def _failing_as(problem: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except _TRANSFER_FAULTS + _ARCHIVE_FAULTS as error:
        raise StorageError(f"{problem}: {error}") from None


def _fetch(url: str, path: Path) -> None:
    problem = f"cannot fetch {url.partition('?')[0]}"  # a query may hold a token
    with _failing_as(problem), path.open("wb") as file:
        with urllib.request.urlopen(url, timeout=_SILENT_SECONDS) as response:
            shutil.copyfileobj(response, file)
            if response.length:  # what was promised and never came: reading in parts does not raise for it
                raise StorageError(f"{problem}: the connection ended {response.length:,} bytes early")
        file.flush()
        os.fsync(file.fileno())


def _unpack(archive: Path, scratch: Path, destination: Path) -> None:
    """Files that exist stay. `destination` comes last, since its presence means that all is there."""
    folder = destination.parent
    with _failing_as("cannot unpack the download"), zipfile.ZipFile(archive) as opened:
        for name in opened.namelist():
            spelled = PureWindowsPath(name)  # which takes both kinds of slash
            leaves = not (folder / name).resolve().is_relative_to(folder.resolve())
            if spelled.anchor or ".." in spelled.parts or leaves:
                raise StorageError(f"the archive's member `{name}` would lie outside `{folder}`")
        opened.extractall(scratch)
    wanted = scratch / destination.name
    if not wanted.exists():
        held = ", ".join(opened.namelist()[:5]) or "nothing"
        raise StorageError(f"the archive has no `{destination.name}`. It holds {held}.")
    for member in sorted(scratch.rglob("*")):
        place = folder / member.relative_to(scratch)
        if member.is_file() and not member.is_relative_to(wanted) and not os.path.lexists(place):
            place.parent.mkdir(parents=True, exist_ok=True)
            member.replace(place)
    if not destination.exists():  # another process may have been quicker
        wanted.replace(destination)
