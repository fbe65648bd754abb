"""A program for Oclgrind to watch: it runs every sample on OpenCL, or one with its barriers left out."""

import sys
from contextlib import suppress
from dataclasses import replace
from random import Random

import numpy as np

import ricci
from ricci import targets
from ricci.errors import LimitError
from ricci.ir import monoids, ops
from ricci.ir.dtypes import INT32
from ricci.ir.tensor import Program, Scan, tensor_over
from ricci.targets.opencl.dialect import OpenCL
from tests.support.direct import run_program
from tests.support.parameters import choosing, random_mix
from tests.support.samples import SAMPLES


def main(mode: str) -> None:
    assert "Oclgrind" in targets.find_device("opencl").description
    if mode == "planted race":
        OpenCL.barrier = ";"
        SAMPLES["matmul"].run("opencl")
        return
    for name, sample in SAMPLES.items():
        print(name, file=sys.stderr)
        sample.check("opencl")
        with choosing(random_mix(Random(name))), suppress(LimitError):
            sample.check("opencl")
    _scan()
    _idle_threads()


def _idle_threads() -> None:
    with choosing(lambda schedule: replace(schedule.default(), threads=32, team=1)):
        op = ricci.op("h[T] = max(h[T - 1].outside(0), 0) + x[T]", target="opencl")
        assert op(np.ones(9, np.int32)).tolist() == list(range(1, 10))
        assert ricci.op("x[] =. 2 * x[]", target="opencl")(np.array(3, np.int32)) == 6
    op = ricci.op("s[N] +=! x[N, C]; t[N] =. 2 * t[N] + s[N]", target="opencl")
    assert op(np.ones((2, 64), np.int32), np.ones(2, np.int32)).tolist() == [66, 66]


def _scan() -> None:
    """Several batches, which use the same shared memory, and a ragged one."""
    axis, values = ops.axis("T", ops.const(4501)), np.arange(4501, dtype=np.int32)
    x, y = (tensor_over(name, INT32, [axis]) for name in "xy")
    program = Program((x,), (Scan((y,), (axis,), (x.read([axis]),), axis, monoids.SUM),), (y,))
    np.testing.assert_array_equal(run_program(program, "opencl", [values])[0], values.cumsum())


if __name__ == "__main__":
    main(sys.argv[1])
