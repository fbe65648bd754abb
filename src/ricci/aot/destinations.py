"""Writes a package's members into a folder, so that a failure leaves what was there."""

import json
import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from ricci import leftovers
from ricci.aot.archive import MANIFEST, Member, checksum
from ricci.errors import StorageError
from ricci.files import created, standing_in, writing

_OF_MANIFEST = ".manifest"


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
            with writing(folder / name):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
            # Each is closed at once, since a model may have more kernels than a process may open files.
            partial = partials.enter_context(standing_in(folder / name, _OF_MANIFEST * (name == MANIFEST)))
            with created(partial, member.is_program) as file:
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
