"""Writes the files that users name, so that a failure leaves what was there."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from ricci import leftovers
from ricci.errors import StorageError


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file to write instead. A reader sees the old file or the new one, even after a crash."""
    leftovers.sweep(path.parent)
    with standing_in(path) as partial, created(partial, is_program=False) as file:
        with suppress(FileNotFoundError):
            shutil.copymode(path, partial)  # private weights stay private
        yield file


def check_file(path: Path) -> None:
    """Fails now where `replacing` would fail after the work."""
    with writing(path):
        (partial := _partial(path)).touch(exist_ok=False)
        partial.unlink()


@contextmanager
def standing_in(path: Path, suffix: str = "") -> Iterator[Path]:
    """A name for a new file, which takes the place of `path` if all goes well."""
    with writing(path):
        partial = _partial(path, suffix)
        try:
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def created(path: Path, is_program: bool) -> Iterator[IO[bytes]]:
    mode = 0o777 if is_program else 0o666
    with open(path, "xb+", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def _partial(path: Path, suffix: str = "") -> Path:
    if path.exists() and not path.is_file():
        raise StorageError(f"cannot write `{path}`: it is not a regular file")
    return path.parent / leftovers.new_name(suffix)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except StorageError:
        raise
    except OSError as error:
        raise StorageError(f"cannot write `{path}`: {error.strerror or error}") from None
