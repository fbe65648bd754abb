"""A side in a process of its own: it starts fresh, its memory is its own, and its crash loses no other."""

import contextlib
import multiprocessing
import os
import traceback
from multiprocessing.connection import Connection
from typing import Any

from benchmarks import keep_caches_in


class SideFailed(Exception):
    pass


def _serve(connection: Connection, caches: str, arguments: tuple[Any, ...]) -> None:
    keep_caches_in(caches)
    os.environ["RICCI_HOME"] = os.path.join(caches, "RICCI_HOME")  # so that the times are untuned
    from benchmarks.sides import Side

    side = Side(*arguments)
    with contextlib.suppress(EOFError, ConnectionError):  # the benchmark is over
        connection.send(None)
        while method := connection.recv():
            try:
                connection.send(getattr(side, method)())
            except Exception:
                connection.send(SideFailed(traceback.format_exc()))


class Remote:
    """It starts at once, and its first answer says that it is ready."""

    def __init__(self, caches: str, patience: float, *arguments: Any) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, caches, arguments))
        self._process.start()
        theirs.close()
        self._patience, self._owed = patience, 1

    def ask(self, method: str) -> None:
        """Does not wait."""
        self._owed += 1
        with contextlib.suppress(ConnectionError):  # `answer` says why
            self._connection.send(method)

    def answer(self) -> Any:
        """Waits for all that was asked, and returns the last result."""
        result = None
        while self._owed:
            self._owed -= 1
            if not self._connection.poll(self._patience):
                self._process.kill()
                raise SideFailed(f"no answer in {self._patience:.0f} s")
            try:
                result = self._connection.recv()
            except (EOFError, ConnectionError):
                self._process.join(5)
                raise SideFailed(f"its process ended with status {self._process.exitcode}") from None
            if isinstance(result, SideFailed):
                raise result
        return result

    def dismiss(self) -> None:
        self._connection.close()

    def join(self) -> None:
        self._process.join(15)
        self._process.kill()
