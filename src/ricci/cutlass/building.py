"""Compiles a set's instances side by side, and links those that compiled."""

import hashlib
import os
import re
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ricci import cache, leftovers
from ricci.cutlass import descriptions
from ricci.cutlass.folder import LIBRARY, Measurements, read_instances, source_path
from ricci.cutlass.instances import Instance
from ricci.cutlass.nvcc import Nvcc
from ricci.cutlass.project import CODES, FLAGS, HEADERS, REGISTRY, without
from ricci.errors import StorageError, TargetError
from ricci.files import replacing
from ricci.host import cores

_JOB_BYTES = 3500 << 20  # that nvcc takes for one of Hopper's instances, at most
_HOST_FLAGS = ("-std=c++17", "-Xcompiler=-fPIC,-fvisibility=hidden")
_OBJECT = re.compile(r"[0-9a-f]{32}\.o")
_GROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass
class Built:
    compiled: list[str] = field(default_factory=list)
    cached: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)


def free_memory() -> int:
    """A container's limit counts too."""
    limits = []
    with suppress(OSError, IndexError):
        limits.append(int(re.findall(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())[0]) << 10)
    for path in _GROUP_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits, default=_JOB_BYTES)


def usual_jobs() -> int:
    return max(1, min(cores(), free_memory() // _JOB_BYTES))


class Builder:
    def __init__(self, folder: Path) -> None:
        self.folder, self.instances, self.nvcc = folder, read_instances(folder), Nvcc()
        self._headers = [self._text(name) for name in HEADERS]

    def _text(self, name: str) -> str:
        try:
            return (self.folder / name).read_text("utf-8", errors="replace")
        except OSError as error:
            cure = "Run `ricci cutlass generate` again."
            raise StorageError(f"cannot read `{self.folder / name}`: {error.strerror}. {cure}") from None

    def _object(self, name: str) -> Path:
        """Named for its sources, so that one from older sources is never linked."""
        digest = hashlib.sha256(repr([self._text(source_path(name)), *self._headers]).encode()).hexdigest()
        return (self.folder / LIBRARY).with_name(f"{digest[:32]}.o")

    def _make(self, name: str, instance: Instance) -> bool:
        """Whether it had to be compiled."""
        place, flags = self._object(name), [*_HOST_FLAGS, *FLAGS, *CODES[instance.architecture]]
        key = ["cutlass", descriptions.version(), self.nvcc.identity, *flags, place.stem]
        if is_new := (content := cache.get(key)) is None:
            place.unlink(missing_ok=True)
            content = self._output(
                [*flags, f"-I{descriptions.headers()}", "-c", source_path(name)], "kernel.o"
            )
            cache.put(key, content)
        with replacing(place) as file:
            file.write(content or b"")
        return is_new

    def _output(self, arguments: list[str], name: str) -> bytes:
        with leftovers.scratch_folder() as scratch:
            self.nvcc.run([*arguments, "-o", Path(scratch, name)], self.folder)
            return Path(scratch, name).read_bytes()

    def build(self, jobs: int, on_each: Callable[[], object] = bool) -> Built:
        built, _ = Built(), descriptions.headers()  # their lack is one error, not one for each instance
        try:
            (self.folder / LIBRARY).parent.mkdir(exist_ok=True)
        except OSError as error:
            raise StorageError(f"cannot make `{error.filename}`: {error.strerror}") from None
        threads = ThreadPoolExecutor(jobs)
        try:
            names = {threads.submit(self._make, name, i): name for name, i in self.instances.items()}
            for done in as_completed(names):
                try:
                    (built.compiled if done.result() else built.cached).append(names[done])
                except (TargetError, StorageError) as error:
                    built.failed[names[done]] = str(error)
                on_each()
        finally:
            threads.shutdown(cancel_futures=True)
        if len(built.failed) < len(self.instances):
            self._remove_all_but(self.link())
        return built

    def link(self) -> Mapping[str, Path]:
        """Of the objects that there are, and the measurements as they are now."""
        objects: dict[str, Path] = {}
        for name in self.instances:
            with suppress(StorageError):
                objects |= {name: path} if (path := self._object(name)).exists() else {}
        if not objects:
            raise StorageError(f"nothing in `{self.folder}` is compiled. Run `ricci cutlass build`.")
        Measurements.read(self.folder).write_table(self.folder)
        absent = [f"-D{without(name)}" for name in self.instances if name not in objects]
        paths = [os.path.relpath(path, self.folder) for path in objects.values()]
        with leftovers.scratch_folder() as scratch:  # thousands would overflow a command line
            (options := Path(scratch, "options")).write_text(" ".join([*absent, *paths]))
            flags = [*_HOST_FLAGS, "-O2", "-w", "-shared", f"-L{self.nvcc.libraries}", "-nodlink"]
            content = self._output([*flags, REGISTRY, f"--options-file={options}"], "library.so")
        with replacing(self.folder / LIBRARY) as file:
            file.write(content)
        return objects

    def _remove_all_but(self, objects: Mapping[str, Path]) -> None:
        for path in set((self.folder / LIBRARY).parent.iterdir()).difference(objects.values()):
            if _OBJECT.fullmatch(path.name):
                path.unlink(missing_ok=True)
