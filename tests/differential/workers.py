"""Runs trials in other processes."""

import faulthandler
import multiprocessing
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from threading import local

from ricci import targets
from tests.support.differential import check_trial
from tests.support.toolchains import STAND_IN_BACK_ENDS

targets.BACK_ENDS |= STAND_IN_BACK_ENDS
AGREED, REFUSED = "agreed", "refused by both, or beyond the device"


def verdict_on(trial, target):
    """Its kind, and for a failure the details."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return AGREED if check_trial(trial, target) else REFUSED, ""
    except Exception as error:
        return type(error).__name__, "".join(traceback.format_exception(error)[-3:])[:1500]


class Worker(local):
    """A process for each thread, so that a kernel that kills one is blamed on the right program."""

    pool = None

    def verdict_on(self, trial, target):
        self.pool = self.pool or ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn"), faulthandler.enable
        )
        try:
            return self.pool.submit(verdict_on, trial, target).result()
        except BrokenProcessPool:
            self.pool = None
            return "crash", "the process died"
