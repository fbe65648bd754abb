"""Runs functions in a child process, so that a crash or a hang there costs the caller only that call."""

import contextlib
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from ricci import forks, leftovers
from ricci.errors import Error, TargetError

T = TypeVar("T")
_PICKLE_DEPTH = 20_000  # fused expressions are deep
_SERVE = "import sys; sys.path[:] = sys.argv[2:]; from ricci.worker import serve; serve()"


class WorkerLost(TargetError):
    """The process died or hung. The next call starts another."""


class Worker:
    """It is started afresh, not forked, since neither OpenMP nor CUDA survives a fork."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._folder = ""  # for its temporary files, which a killed compiler would leave behind
        self._closed = False
        self._lock = threading.Lock()

    @forks.held_off(is_awaited=True)
    def start(self) -> "subprocess.Popen[bytes]":
        with self._lock:
            if self._closed:
                raise WorkerLost("its work has ended")
            if self._process is None:
                try:
                    self._folder = self._folder or str(leftovers.new_folder())
                    self._process = _spawn(self._folder)
                except OSError as error:
                    raise WorkerLost(f"its process could not start: {error}") from None
            return self._process

    def call(self, seconds: float, function: Callable[..., T], *arguments: Any) -> T:
        """Raises the `ricci.Error` that the function raised; any other failure as a TargetError."""
        request, process = pickle.dumps((function, arguments)), self.start()
        assert process.stdin and process.stdout
        alarm = threading.Timer(seconds, _kill, [process])
        alarm.start()
        try:
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            outcome = pickle.load(process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            hung = alarm.finished.is_set() or not alarm.is_alive()
            self.stop()
            raise WorkerLost(f"it ran past {seconds:.0f} s" if hung else "its process died") from None
        finally:
            alarm.cancel()
        if isinstance(outcome, Error):
            raise outcome
        return outcome  # type: ignore[no-any-return]

    def stop(self, for_good: bool = False) -> None:
        with self._lock:
            process, self._process = self._process, None
            folder, self._folder = self._folder, ""
            self._closed |= for_good
        if process:
            _kill(process)
            with contextlib.suppress(OSError, ValueError), process:  # closes its pipes, and reaps it
                pass
        if folder:
            shutil.rmtree(folder, ignore_errors=True)


def _spawn(folder: str) -> "subprocess.Popen[bytes]":
    paths = [str(Path(__file__).parents[1]), *map(str, sys.path)]
    # NumPy's own pool of threads would only spin. A session of its own keeps Ctrl-C from it.
    return subprocess.Popen(
        [sys.executable, "-c", _SERVE, folder, *paths],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1", "TMPDIR": folder, "TMP": folder},
        start_new_session=True,
    )


def _kill(process: "subprocess.Popen[bytes]") -> None:
    """With any compiler that it has started."""
    if process.returncode is None:
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL) if hasattr(os, "killpg") else process.kill()


def _exit_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    _clean_up()
    os._exit(1)


def _clean_up() -> None:
    """For when the caller was killed, and cannot."""
    shutil.rmtree(sys.argv[1], ignore_errors=True)


def serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a driver prints must not mix with the replies
    sys.setrecursionlimit(_PICKLE_DEPTH)
    threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            request = pickle.load(sys.stdin.buffer)
            try:
                function, arguments = pickle.loads(request)
                reply = pickle.dumps(function(*arguments))
            except Exception as error:
                reply = pickle.dumps(error if isinstance(error, Error) else TargetError(repr(error)))
            replies.write(reply)
            replies.flush()
    _clean_up()
