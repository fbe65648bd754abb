"""Writes a package's file, or its members into a folder, so that a failure leaves what was there."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from ricci import leftovers
from ricci.aot.archive import MANIFEST, Member, checksum
from ricci.errors import StorageError

_OF_MANIFEST = ".manifest"


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file to write instead. A reader sees the old file or the new one, even after a crash."""
    leftovers.sweep(path.parent)
    with _standing_in(path) as partial, _created(partial, is_program=False) as file:
        with suppress(FileNotFoundError):
            shutil.copymode(path, partial)  # private weights stay private
        yield file


def check_file(path: Path) -> None:
    """Fails now where `replacing` would fail after the work."""
    with _writing(path):
        (partial := _partial(path)).touch(exist_ok=False)
        partial.unlink()


def write_folder(folder: Path, members: Mapping[str, Member]) -> list[str]:
    """Returns those that differed. None takes its place until all are written, and only Ricci's own go."""
    # The manifest takes its place last, so one that a killed process left lists the files that it replaced.
    manifests = folder / MANIFEST, *leftovers.among(folder, _OF_MANIFEST)
    earlier = {name for manifest in manifests for name in _earlier_files(folder, manifest)}
    changed = {name: member for name, member in members.items() if not _holds(folder / name, member)}
    for name, member in changed.items():
        path = folder / name
        if name not in earlier and os.path.lexists(path) and _content(path) != member.content:
            cure = "Remove it, or choose another folder."
            raise StorageError(f"`{path}` was not written by Ricci, or was changed. {cure}")
    with ExitStack() as partials:
        for name, member in changed.items():
            with _writing(folder / name):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
            # Each is closed at once, since a model may have more kernels than a process may open files.
            with _created(partials.enter_context(_standing_in(folder / name)), member.is_program) as file:
                file.write(member.content)
    for inner in {(folder / name).parent for name in (*members, *earlier)}:
        leftovers.sweep(inner)
    for name in earlier - members.keys():
        with suppress(OSError):
            (folder / name).unlink()
            os.removedirs((folder / name).parent)
    return list(changed)


def _holds(path: Path, member: Member) -> bool:
    return _content(path) == member.content and (not member.is_program or os.access(path, os.X_OK))


def _earlier_files(folder: Path, path: Path) -> set[str]:
    """Those that a manifest lists, and nobody has changed since."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        manifest, root = json.loads(path.read_bytes()), folder.resolve()
        if manifest["producer"].startswith("ricci "):
            return {path.name} | {
                name
                for name, listed in manifest["files"].items()
                if (root / name).resolve().is_relative_to(root)
                and (content := _content(root / name)) is not None
                and checksum(content) == listed["sha256"]
            }
    return set()


def _content(path: Path) -> bytes | None:
    with suppress(OSError):
        return path.read_bytes() if path.is_file() else None
    return None


@contextmanager
def _standing_in(path: Path) -> Iterator[Path]:
    """A name for a new file, which takes the place of `path` if all goes well."""
    with _writing(path):
        partial = _partial(path)
        try:
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def _created(path: Path, is_program: bool) -> Iterator[IO[bytes]]:
    mode = 0o777 if is_program else 0o666
    with open(path, "xb+", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def _partial(path: Path) -> Path:
    if path.exists() and not path.is_file():
        raise StorageError(f"cannot write `{path}`: it is not a regular file")
    return path.parent / leftovers.new_name(_OF_MANIFEST * (path.name == MANIFEST))


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except StorageError:
        raise
    except OSError as error:
        raise StorageError(f"cannot write `{path}`: {error.strerror or error}") from None
