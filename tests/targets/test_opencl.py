"""An OpenCL device's context, and parts of its buffers."""

import weakref

import numpy as np
import pytest

import ricci
from ricci import targets
from ricci.targets.opencl import runtime
from tests.support.toolchains import require_target


@pytest.fixture
def device():
    return targets.find_device(require_target("opencl"))


def test_a_device_holds_its_context(device, monkeypatch):
    alive = weakref.WeakValueDictionary()

    class Context(device.cl.Context):
        def __init__(self, devices):
            super().__init__(devices)
            alive[id(self)] = self

    monkeypatch.setattr(device.cl, "Context", Context)
    fresh = runtime.OpenCLDevice()
    fresh.free(fresh.allocate(4))
    assert len(alive) == 1


def test_parts_that_start_together_are_one_sub_buffer(device):
    memory = device.allocate(2048)
    spans = [(0, 32), (512, 8), (0, 64), (0, 1)]
    *parts, whole = runtime._buffers([*(device.part(memory, *span) for span in spans), memory])
    assert [(part.offset, part.size) for part in parts] == [(0, 64), (512, 8), (0, 64), (0, 64)]
    assert parts[0] is parts[2] is parts[3] and whole is memory


def test_a_part_of_a_part_is_copied_in_its_place(device):
    memory, found = device.allocate(2048), np.empty(512, np.int32)
    device.upload(memory, np.zeros(512, np.int32))
    part = device.part(device.part(memory, 512, 1024), 512, 8)
    device.upload(part, np.array([7, 9], np.int32))
    device.download(found, memory)
    assert {int(place): found[place] for place in np.flatnonzero(found)} == {256: 7, 257: 9}
    device.download(found[:2], part)
    assert found[:2].tolist() == [7, 9]


def test_a_short_intermediate_may_take_the_place_of_a_long_one(device):
    made = ricci.op("a[N] +=! x[N, C]; b[C] +=! x[N, C] * a[N]; c[] >=! b[C]; y[N, C] = x[N, C] - c[]")
    x = np.arange(48 * 40, dtype=np.int32).reshape(48, 40) % 5
    found = made(ricci.asarray(x, "opencl")).numpy()
    np.testing.assert_array_equal(found, x - (x.sum(1) @ x).max())
