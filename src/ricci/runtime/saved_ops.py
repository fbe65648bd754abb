"""Keeps named ops for later processes, as one JSON file each. A file holds text and no code."""

import json
import re
from pathlib import Path
from typing import Any

from ricci import folders
from ricci.errors import ArgumentError, StorageError

FORMAT = 1
_NAME = re.compile(r"[A-Za-z]\w{0,99}", re.ASCII)
_FIELDS = ("ir", "inputs", "outputs", "target", "constants", "tf32", "quiet_division")


def is_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def check_name(name: str) -> None:
    if not is_name(name):
        raise ArgumentError(
            f"an op cannot be saved as {name!r:.120}. Give it a `name` of up to 100 letters, digits and"
            " underscores, which starts with a letter."
        )


def folder() -> Path:
    return folders.home() / "ops"


def path_of(name: str) -> Path:
    """Some file systems ignore case, and Windows reserves names such as `aux`."""
    return folder() / f"op-{re.sub('[A-Z]', lambda capital: '+' + capital[0].lower(), name)}.json"


def names() -> list[str]:
    stems = (path.stem.removeprefix("op-") for path in folder().glob("op-*.json"))
    return list(filter(is_name, (re.sub(r"\+(.)", lambda marked: marked[1].upper(), s) for s in stems)))


def write(name: str, arguments: dict[str, Any]) -> None:
    path, kept = path_of(name), {field: arguments[field] for field in _FIELDS if field in arguments}
    try:
        folders.make_private(path.parent)
        folders.write_atomically(path, json.dumps({"format": FORMAT, **kept}, indent=2).encode() + b"\n")
    except OSError as error:
        raise StorageError(f"cannot save the op as `{path}`: {error.strerror}.") from None


def read(name: str) -> dict[str, Any] | None:
    """The arguments of `op_of`, or None if no op has this name."""
    path = path_of(name)
    try:
        saved = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise StorageError(f"cannot read `{path}`: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise damaged(name, str(error)) from None
    if not isinstance(saved, dict) or type(saved.get("format")) is not int:
        raise damaged(name, "it lacks `format`, a whole number")
    if saved["format"] > FORMAT:
        raise StorageError(f"`{path}` has format {saved['format']}, which needs a newer Ricci")
    if "ir" not in saved:
        raise damaged(name, "it lacks `ir`")
    return {field: saved[field] for field in _FIELDS if field in saved}


def damaged(name: str, cause: str) -> StorageError:
    return StorageError(f"`{path_of(name)}` is damaged. Save the op again, or remove the file: {cause}")
