"""A set's folder, and the two files there that Ricci reads back: the manifest and the measurements."""

import json
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from ricci.aot.archive import MANIFEST
from ricci.cutlass.instances import Instance
from ricci.cutlass.names import instance_named
from ricci.errors import StorageError
from ricci.files import replacing

T = TypeVar("T")

FORMAT = 1
KIND, _MEASURED_KIND = "cutlass kernels", "cutlass measurements"
MEASUREMENTS, TABLE = "measurements.json", "table.inc"
LIBRARY = "build/libricci_cutlass.so"
_TABLE_TITLE = f"// Made by Ricci from {MEASUREMENTS}. BEST(name, swizzle, M, N, K, C, bias, fast sums)"
SWIZZLES = (1, 2, 4, 8)


def source_path(name: str) -> str:
    return f"kernels/{name}.cu"


def _read(path: Path, kind: str, convert: Callable[[Any], T]) -> T:
    try:
        document = json.loads(path.read_bytes())
        if not isinstance(document, dict) or document.get("kind") != kind:
            raise ValueError("it was not written by `ricci cutlass`")
        if document["format"] != FORMAT:
            raise ValueError(
                f"it has format {document['format']!r:.20}, and this Ricci reads {FORMAT}. Upgrade it"
            )
        return convert(document)
    except (OSError, ValueError, RecursionError) as error:
        raise StorageError(f"cannot read `{path}`: {getattr(error, 'strerror', error)}") from None
    except (LookupError, TypeError) as error:
        raise StorageError(f"`{path}` is damaged: {error!r}") from None


def _named(name: str) -> Instance:
    if not (instance := instance_named(name)):
        raise ValueError(f"`{name:.200}` is no kernel's name")
    return instance.settled()


def read_instances(folder: Path) -> dict[str, Instance]:
    """Each comes from its name, so that nothing else in the file reaches a compiler."""
    if not (folder / MANIFEST).exists():
        raise StorageError(
            f"`{folder}` has no {MANIFEST}. Make it with `ricci cutlass generate CONFIG -o DIR`."
        )
    return _read(folder / MANIFEST, KIND, lambda manifest: {n: _named(n) for n in manifest["instances"]})


@dataclass(frozen=True)
class Row:
    """One kind of problem at one shape, with a row-major D. Times are in seconds."""

    device: str
    kind: str
    shape: list[int]  # M, N, K
    has_c: bool
    has_bias: bool
    is_fast: bool
    best: str
    swizzle: int
    seconds: float
    single: float | None  # of the one instance that is fastest over all shapes of this kind
    cublas: float | None
    ricci: float | None
    instances: dict[str, float]  # of each that can take it

    def __post_init__(self) -> None:
        _named(self.best)
        if len(self.shape) != 3 or not all(
            type(n) is int and 0 < n < 2**31 for n in (*self.shape, self.swizzle)
        ):
            raise ValueError(f"a row has the shape {self.shape!r:.60} and the swizzle {self.swizzle!r:.20}")


@dataclass
class Measurements:
    """The table is made from the rows of the device that was profiled last."""

    device: str = ""
    rows: list[Row] = field(default_factory=list)
    wrong: dict[str, str] = field(default_factory=dict)  # by instance, what was seen

    @staticmethod
    def read(folder: Path) -> "Measurements":
        def convert(saved: Any) -> Measurements:
            wrong = {name: saved["wrong"][name] for name in saved["wrong"] if _named(name)}
            return Measurements(saved["device"], [Row(**row) for row in saved["rows"]], wrong)

        _table_lines(folder)  # so that a stranger's file there is found before any work
        path = folder / MEASUREMENTS
        return _read(path, _MEASURED_KIND, convert) if path.exists() else Measurements()

    def add(self, rows: Iterable[Row]) -> None:
        by_problem = {(row.device, row.kind, *row.shape): row for row in (*self.rows, *rows)}
        self.rows = [by_problem[key] for key in sorted(by_problem)]

    def write_table(self, folder: Path) -> bool:
        """Whether it differed."""
        lines = [_TABLE_TITLE]
        for row in self.rows:
            if row.device == self.device:
                flags = (str(bool(flag)).lower() for flag in (row.has_c, row.has_bias, row.is_fast))
                lines.append(f'BEST("{row.best}", {", ".join(map(str, (row.swizzle, *row.shape, *flags)))})')
        lines += (f'WRONG("{name}")' for name in sorted(self.wrong))
        if differs := lines != _table_lines(folder):
            with replacing(folder / TABLE) as file:
                file.write("".join(f"{line}\n" for line in lines).encode())
        return differs

    def save(self, folder: Path) -> None:
        document = {"kind": _MEASURED_KIND, "format": FORMAT, **asdict(self)}
        with replacing(folder / MEASUREMENTS) as file:
            file.write(json.dumps(document, indent=1).encode())


def _table_lines(folder: Path) -> list[str]:
    try:
        lines = (folder / TABLE).read_text("utf-8", errors="replace").splitlines()
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise StorageError(f"cannot read `{folder / TABLE}`: {error.strerror}") from None
    if lines and not lines[0].startswith("// Made by Ricci"):
        raise StorageError(
            f"`{folder / TABLE}` was not written by Ricci. Remove it, or choose another folder."
        )
    return lines
