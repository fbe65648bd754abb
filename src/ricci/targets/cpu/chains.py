"""Runs a chain of kernels in one native call. A fixed C function walks tables, so no model compiles it."""

import ctypes
from array import array
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from ricci.targets.device import Chain, Entry, Wiring
from ricci.targets.dialect import ENTRY

_SOURCE = f"""\
#include <stdint.h>
typedef struct {{ int64_t given, parts, steps, most_arguments, words[]; }} Wiring;
typedef struct {{ void (*function)(const int64_t*); int64_t blocks; }} Kernel;

void {ENTRY}(const Wiring* wiring, const Kernel* kernels, const int64_t* offsets, const int64_t* values) {{
  const int64_t given = wiring->given, threads = values[given], scratch = values[given + 1];
  const int64_t *hosts = wiring->words, *next = hosts + wiring->parts;
  int64_t arguments[wiring->most_arguments + 3];
  for (int64_t step = 0; step < wiring->steps; ++step) {{
    const Kernel kernel = kernels[*next++];
    const int64_t count = *next++;
    for (int64_t i = 0; i < count; ++i) {{
      const int64_t place = *next++, part = place - given;
      arguments[i] = part < 0 ? values[place] : values[hosts[part]] + offsets[part];
    }}
    arguments[count] = kernel.blocks;
    arguments[count + 1] = kernel.blocks == 1 ? 1 : threads;
    arguments[count + 2] = scratch;
    if (kernel.blocks > 0) kernel.function(arguments);
  }}
}}
"""
# Takes the three tables, then the call's values followed by the number of threads and their scratch space.
RUNNER = Entry(_SOURCE, buffers=4, numbers=(), threads=1, shared_bytes=0)


def tables(chain: Chain, functions: Sequence[Any]) -> tuple[bytes, bytes, bytes]:
    addresses = (ctypes.c_int64.from_buffer(function).value for function in functions)
    kernels = [word for address, (_, blocks) in zip(addresses, chain.kernels) for word in (address, blocks)]
    return _wiring_table(chain.wiring), _words(kernels), _words(chain.offsets)


@lru_cache(maxsize=64)
def _wiring_table(wiring: Wiring) -> bytes:
    given, most = wiring.handles + len(wiring.numbers), max(len(places) for _, places in wiring.steps)
    steps = [word for kernel, places in wiring.steps for word in (kernel, len(places), *places)]
    return _words([given, len(wiring.hosts), len(wiring.steps), most, *wiring.hosts, *steps])


def _words(numbers: Sequence[int]) -> bytes:
    return array("q", numbers).tobytes()
