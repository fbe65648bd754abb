"""A package's file: a zip archive, with a manifest that has each member's checksum, and a seal over all.

The seal is the archive's comment, and so its last bytes. It is the SHA-256 of every byte before it.
"""

import hashlib
import json
import os
import re
import stat
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from ricci.aot.schema import Malformed
from ricci.errors import Error, PackageError, StorageError

FORMAT = 1
MANIFEST = "manifest.json"
_SEAL, _SEAL_DIGITS = b"ricci sha256 ", 64
_ZIP = b"PK\3\4"
_LARGEST_MANIFEST = 256 << 20
_CHUNK = 1 << 20
# What `zipfile` and `json` raise for bytes that are not what they should be.
_MALFORMED = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    RuntimeError,
    ValueError,
    LookupError,
    TypeError,
    OSError,
)


class Member(NamedTuple):
    content: bytes
    is_program: bool = False
    is_packed: bool = True  # weights would shrink little, and load slowly


def with_manifest(description: Mapping[str, Any], members: Mapping[str, Member]) -> dict[str, Member]:
    files = {name: {"bytes": len(m.content), "sha256": checksum(m.content)} for name, m in members.items()}
    manifest = json.dumps({"format": FORMAT, **description, "files": files}, indent=1)
    return {MANIFEST: Member(manifest.encode()), **members}


def write(file: IO[bytes], members: Mapping[str, Member]) -> None:
    """Equal members give equal bytes, since no date is kept."""
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = _SEAL + b"0" * _SEAL_DIGITS
        for name, member in members.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (stat.S_IFREG | (0o755 if member.is_program else 0o644)) << 16
            archive.writestr(entry, member.content, zipfile.ZIP_DEFLATED if member.is_packed else None)
    seal = _seal_of(file)
    file.seek(-_SEAL_DIGITS, os.SEEK_END)
    file.write(seal)


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator["Archive"]:
    """It has been checked as a whole."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise PackageError(f"`{path}` is not a Ricci package: it is no regular file")
        file = Path(path).open("rb")  # noqa: SIM115
    except OSError as error:
        raise StorageError(f"cannot read `{path}`: {error.strerror}") from None
    with file:
        yield Archive(file, str(path))


class Archive:
    def __init__(self, file: IO[bytes], label: str) -> None:
        self.label = label
        if file.read(len(_ZIP)) != _ZIP:
            raise PackageError(f"`{label}` is not a Ricci package, or its start is damaged")
        with self.reading("it is truncated, or its list of members is broken"):
            self._zip = zipfile.ZipFile(file)
        self._check_paths()
        with self.reading("its manifest cannot be read"):
            self.manifest = self._read_manifest()
            self._files = {name: (f["bytes"], f["sha256"]) for name, f in self.manifest["files"].items()}
        if strangers := sorted({*self._files, MANIFEST} ^ set(self._zip.namelist())):
            raise self._damaged(f"{strangers[0]!r} was added or removed")
        if self._zip.comment != _SEAL + _seal_of(file):
            for name in self._files:  # to name the culprit
                self.read(name)
            raise self._damaged("its checksum does not match. It was changed, or packed again")

    def _damaged(self, problem: str) -> PackageError:
        return PackageError(f"the package `{self.label}` is damaged: {problem}")

    @contextmanager
    def reading(self, problem: str) -> Iterator[None]:
        try:
            yield
        except Error:
            raise
        except Malformed as error:
            raise self._damaged(f"{problem}: {error}") from None
        except _MALFORMED:
            raise self._damaged(problem) from None

    def _check_paths(self) -> None:
        for entry in self._zip.infolist():
            parts, is_link = entry.filename.split("/"), stat.S_ISLNK(entry.external_attr >> 16)
            if is_link or ".." in parts or not parts[0] or re.search(r"[\\:]", entry.filename):
                raise PackageError(
                    f"the package `{self.label}` is refused: the path of its member {entry.filename!r}"
                    f" {'is a link, and may lead' if is_link else 'leads'} outside its folder"
                )
        if len(set(self._zip.namelist())) < len(self._zip.namelist()):
            raise self._damaged("two members have one name")

    def _read_manifest(self) -> dict[str, Any]:
        """A newer format may have other rules for all the rest, so its number is looked at first."""
        if MANIFEST not in self._zip.namelist():
            raise PackageError(f"`{self.label}` is not a Ricci package: it has no {MANIFEST}")
        if self._zip.getinfo(MANIFEST).file_size > _LARGEST_MANIFEST:
            raise self._damaged(f"its manifest passes the limit of {_LARGEST_MANIFEST >> 20} MiB")
        with self._zip.open(MANIFEST) as member:
            manifest: dict[str, Any] = json.loads(member.read(_LARGEST_MANIFEST))
        if type(manifest["format"]) is not int or manifest["format"] < 1:
            raise self._damaged(f"its format is {manifest['format']!r}")
        if manifest["format"] > FORMAT:
            raise PackageError(
                f"the package `{self.label}` has the newer format {manifest['format']}, and this version of"
                f" Ricci reads formats up to {FORMAT}. Upgrade Ricci."
            )
        if not isinstance(manifest["files"], dict):
            raise self._damaged("its manifest lists no files")
        return manifest

    def read(self, name: str) -> bytes:
        problem = f"{name!r} does not match its checksum"
        with self.reading(problem):
            size, digest = self._files[name]
            content = self._zip.read(name) if self._zip.getinfo(name).file_size == size else None
        if content is None or checksum(content) != digest:
            raise self._damaged(problem)
        return content

    def members(self) -> dict[str, Member]:
        modes = {entry.filename: entry.external_attr >> 16 for entry in self._zip.infolist()}
        listed = {name: Member(self.read(name), bool(modes[name] & stat.S_IXUSR)) for name in self._files}
        return {MANIFEST: Member(self._zip.read(MANIFEST)), **listed}


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _seal_of(file: IO[bytes]) -> bytes:
    digest, length = hashlib.sha256(), file.seek(0, os.SEEK_END) - _SEAL_DIGITS
    file.seek(0)
    for start in range(0, length, _CHUNK):
        digest.update(file.read(min(_CHUNK, length - start)))
    return digest.hexdigest().encode()
