"""The file of `ricci antares save`: generated code, under comments that say how to make it again.

Antares' own files have the same two comments, so they can be read too.
"""

import hashlib
import re
from dataclasses import dataclass

from ricci.compat import compute_v1
from ricci.compat.computation import Computation
from ricci.errors import ArgumentError, Error

FORMAT = 1
_FIELD = re.compile(r"\s*//\s*(RICCI_FORMAT|BACKEND|COMPUTE_V1|CODE_SHA256)\s*:(.*)")


@dataclass(frozen=True)
class KernelFile:
    backend: str
    computation: Computation
    is_as_saved: bool  # whether its code is what Ricci wrote


def text_of(backend: str, computation: Computation, code: str) -> str:
    fields = {
        "RICCI_FORMAT": FORMAT,
        "BACKEND": backend,
        "COMPUTE_V1": computation.as_compute_v1(),
        "CODE_SHA256": _digest(code),
    }
    return "".join(f"// {name}: {value}\n" for name, value in fields.items()) + f"\n{code}"


def read(text: str, label: str) -> KernelFile:
    fields: dict[str, str] = {}
    code = []
    for line in re.split(r"\r\n?|\n", text):
        if found := _FIELD.fullmatch(line):
            fields.setdefault(found[1], found[2].strip())
        else:
            code.append(line)
    if (version := fields.get("RICCI_FORMAT", "1")) != str(FORMAT):
        raise ArgumentError(f"`{label}` has format {version:.20}, which needs a newer Ricci")
    if lacking := [name for name in ("BACKEND", "COMPUTE_V1") if not fields.get(name)]:
        raise ArgumentError(
            f"`{label}` has no line `// {lacking[0]}: ...`. Make it with `ricci antares save`."
        )
    try:
        computation = compute_v1.read(fields["COMPUTE_V1"])
    except Error as error:
        raise type(error)(f"in `{label}`: {error}") from None
    backend = fields["BACKEND"].split()[0]  # Antares adds a device's name
    return KernelFile(backend, computation, fields.get("CODE_SHA256") == _digest("\n".join(code)))


def _digest(code: str) -> str:
    """Editors change white space."""
    return hashlib.sha256("".join(code.split()).encode()).hexdigest()
