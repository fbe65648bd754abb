"""Tuning records on disk: SQLite under RICCI_HOME, and JSON to carry them between machines.

They are the user's data. Nothing here removes a record, or changes a file that it does not understand.
"""

import json
import math
import os
import sqlite3
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, astuple, dataclass, fields
from pathlib import Path
from typing import Any

from ricci import folders, forks
from ricci.errors import StorageError

FORMAT_VERSION = 1
_FORMAT_NAME = "ricci tuning records"
_APPLICATION_ID = int.from_bytes(b"Ricc")
_LARGEST_FILE = 256 << 20
_LOCK_SECONDS = 30
_SCHEMA = """
CREATE TABLE records (
    kernel TEXT NOT NULL, schedule TEXT NOT NULL, target TEXT NOT NULL, device TEXT NOT NULL,
    sizes TEXT NOT NULL, factors TEXT NOT NULL, parameters TEXT NOT NULL, defaults TEXT NOT NULL,
    seconds REAL NOT NULL, default_seconds REAL NOT NULL,
    PRIMARY KEY (kernel, schedule, target, device, sizes, factors)
)"""
_KEY = "kernel = ? AND schedule = ? AND target = ? AND device = ?"


@dataclass(frozen=True)
class Record:
    kernel: str
    schedule: str
    target: str
    device: str
    sizes: list[int]
    factors: list[int]
    parameters: dict[str, Any]
    default: dict[str, Any]  # the parameters that it was compared with
    seconds: float
    default_seconds: float

    def __post_init__(self) -> None:
        kinds = [str] * 4 + [list] * 2 + [dict] * 2 + [int | float] * 2
        for field, kind in zip(fields(self), kinds):
            value = getattr(self, field.name)
            numbers = value if kind is list and isinstance(value, list) else []
            if (
                not isinstance(value, kind)
                or isinstance(value, bool)
                or (isinstance(value, str) and any("\ud800" <= c <= "\udfff" for c in value))
                or any(type(number) is not int or not 0 <= number < 2**200 for number in numbers)
                or (isinstance(value, int | float) and not 0 < value < 1e9)
            ):
                raise ValueError(f"its `{field.name}` is {value!r:.60}")

    @property
    def row(self) -> tuple[Any, ...]:
        return tuple(json.dumps(v) if isinstance(v, list | dict) else v for v in astuple(self))


def _from_row(row: tuple[Any, ...]) -> Record:
    values: list[Any] = [*row[:4], *map(json.loads, row[4:8]), *row[8:]]
    return Record(*values)


_unsaved: list[Record] = []  # what could not be written still serves this process


def path() -> Path:
    return folders.home() / "tuning.sqlite"


def _newer(where: Path, version: object) -> StorageError:
    return StorageError(
        f"`{where}` has format {version}, and this Ricci reads format {FORMAT_VERSION}. Upgrade Ricci."
    )


@contextmanager
def _transaction(writing: bool) -> Iterator[sqlite3.Connection | None]:
    """None if there is nothing to read yet."""
    try:
        if writing:
            folders.make_private(path().parent)
        elif not path().exists():
            yield None
            return
        with (
            forks.held_off(),
            closing(sqlite3.connect(path(), timeout=_LOCK_SECONDS, isolation_level=None)) as database,
        ):
            database.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
            owner, version = (
                database.execute(f"PRAGMA {p}").fetchone()[0] for p in ("application_id", "user_version")
            )
            is_empty = not owner and not database.execute("SELECT 1 FROM sqlite_master").fetchone()
            if is_empty and writing:
                database.execute(_SCHEMA)
                database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            elif not is_empty and owner != _APPLICATION_ID:
                raise sqlite3.DatabaseError("it is another program's database")
            elif not is_empty and version != FORMAT_VERSION:
                raise _newer(path(), version)
            yield None if is_empty and not writing else database
            database.execute("COMMIT")
    except StorageError:
        raise
    except (sqlite3.Error, OSError, ValueError) as error:
        is_damaged = type(error) is sqlite3.DatabaseError or isinstance(error, ValueError)
        cure = "Move it aside, or set RICCI_HOME." if is_damaged else "RICCI_HOME chooses the folder."
        raise StorageError(f"cannot use the tuning records in `{path()}`: {error}. {cure}") from None


def may_have_records() -> bool:
    return bool(_unsaved) or os.path.exists(path())


def find(kernel: str, schedule: str, target: str, device: str | None) -> list[Record]:
    """None is any device. An op runs without its records, so an unreadable store is only a warning."""
    key, query = (
        (kernel, schedule, target),
        "SELECT * FROM records WHERE kernel = ? AND schedule = ? AND target = ?",
    )
    found = [record for record in reversed(_unsaved) if record.row[:3] == key]
    try:
        with _transaction(writing=False) as database:
            found += map(_from_row, database.execute(query, key) if database else ())
    except StorageError as error:
        warnings.warn(str(error), stacklevel=2)
    return [record for record in found if device in (None, record.device)]


def everything() -> list[Record]:
    with _transaction(writing=False) as database:
        return list(
            map(
                _from_row,
                database.execute("SELECT * FROM records ORDER BY 1, 2, 3, 4, 5") if database else (),
            )
        )


def in_force() -> list[Record]:
    """All that `find` may return."""
    return [*_unsaved, *everything()]


def save(records: list[Record]) -> None:
    """These replace earlier ones for the same kernel, which were among their candidates."""
    try:
        with _transaction(writing=True) as database:
            assert database
            database.executemany(
                f"INSERT OR REPLACE INTO records VALUES ({', '.join('?' * 10)})", [r.row for r in records]
            )
    except StorageError as error:
        _unsaved.extend(records)
        warnings.warn(f"{error} The result serves this process only.", stacklevel=2)


def merge(records: Iterable[Record]) -> int:
    """Of two for the same kernel, sizes and device, the faster stays. Returns how many were taken."""
    taken = 0
    with _transaction(writing=True) as database:
        assert database
        for record in records:
            query = f"SELECT seconds FROM records WHERE {_KEY} AND sizes = ? AND factors = ?"
            if record.seconds < (database.execute(query, record.row[:6]).fetchone() or [math.inf])[0]:
                database.execute(f"INSERT OR REPLACE INTO records VALUES ({', '.join('?' * 10)})", record.row)
                taken += 1
    return taken


def read_file(file: Path) -> list[Record]:
    """All of an exported file, or an error."""
    try:
        with file.open("rb") as opened:
            content = opened.read(_LARGEST_FILE + 1)
        if len(content) > _LARGEST_FILE:
            raise ValueError(f"it is above the limit of {_LARGEST_FILE >> 20} MiB")
        document = json.loads(content)
        if not isinstance(document, dict) or document.get("format") != _FORMAT_NAME:
            raise ValueError("it was not written by `ricci cache export`")
        if type(version := document.get("version")) is not int:
            raise ValueError(f"its `version` is {version!r:.60}, not a whole number")
        if version == FORMAT_VERSION and not isinstance(document.get("records"), list):
            raise ValueError("it has no list of records")
    except (OSError, ValueError, RecursionError) as error:
        raise StorageError(
            f"cannot read tuning records from `{file}`: {getattr(error, 'strerror', error)}"
        ) from None
    if version != FORMAT_VERSION:
        raise _newer(file, version)
    records = []
    for number, entry in enumerate(document["records"], 1):
        try:
            records.append(Record(**entry))
        except (TypeError, ValueError) as error:
            raise StorageError(f"record {number} of `{file}` is damaged: {error}") from None
    return records


def write_file(file: Path, records: list[Record]) -> int:
    """Adds to what the file holds already, and refuses to replace anything else. Returns the total."""
    if os.path.exists(file) and not os.path.isfile(file):
        raise StorageError(f"cannot write `{file}`: it is not a regular file")
    held = read_file(file) if os.path.exists(file) and file.stat().st_size else []
    fastest = {record.row[:6]: record for record in sorted([*held, *records], key=lambda r: -r.seconds)}
    listed = [asdict(fastest[key]) for key in sorted(fastest)]
    text = json.dumps({"format": _FORMAT_NAME, "version": FORMAT_VERSION, "records": listed}, indent=1)
    try:
        folders.write_atomically(Path(os.path.realpath(file)), text.encode())  # a link stays a link
    except OSError as error:
        raise StorageError(f"cannot write `{file}`: {error.strerror}") from None
    return len(listed)
