"""A program for Oclgrind to watch: it runs every sample on OpenCL, or one with its barriers left out."""

import sys
from contextlib import suppress
from random import Random

from ricci import targets
from ricci.errors import LimitError
from ricci.targets.opencl.dialect import OpenCL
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


if __name__ == "__main__":
    main(sys.argv[1])
