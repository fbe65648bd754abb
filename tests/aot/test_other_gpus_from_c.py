"""Libraries for OpenCL, SYCL and HIP, through the C interface alone."""

from functools import cache

import numpy as np
import pytest

from ricci.aot.listing import FAULT_SITE_BYTES
from ricci.aot.loading import lending
from ricci.aot.printing.c_text import fixed_file
from ricci.ir.tensor import BOUNDARY
from ricci.targets import find_device
from ricci.targets.cpu.runtime import open_library
from ricci.targets.legalize.constants import GRID_ROW
from tests.support.c_interface import (
    HOST,
    NAME,
    Instance,
    Status,
    image_of,
    on_host,
    refusal,
    routines_for,
    tensor,
)
from tests.support.effort import seeded, thorough
from tests.support.mock_hip import MockHip, mocked
from tests.support.packaged_ops import TABLE, lookup, lookup_op, normal, softmax, softmax_op
from tests.support.random_packages import check_random_package
from tests.support.toolchains import require_hiprtc, require_target


@cache
def library(op, *targets):
    return open_library(image_of(routines_for(op(), targets)))


@pytest.fixture
def opencl():
    with Instance(library(softmax_op, require_target("opencl"))) as instance:
        yield instance


@thorough
@seeded(3)
def test_random_programs_on_opencl(seed):
    check_random_package(seed, require_target("opencl"), image_of)


@thorough
@seeded(3)
def test_random_programs_on_vulkan(seed):
    def load(routines):
        opened = open_library(image_of(routines))
        getattr(opened, f"ricci_{NAME}_lend_device")(lending.lent_device().functions)
        return opened

    check_random_package(seed, require_target("vulkan"), load)


def test_the_c_runtime_has_the_compiler_s_constants():
    assert f"GRID_ROW = {GRID_ROW} " in fixed_file("vulkan.c")
    assert f"FAULT_SITE_BYTES = {FAULT_SITE_BYTES} " in fixed_file("package.h")
    assert f"PART_ALIGNMENT = {BOUNDARY} " in fixed_file("opencl_memory.c")


def test_tensors_may_share_an_opencl_allocation(opencl):
    x = normal(8, 128)
    both = opencl.upload(np.concatenate([x, x]))
    opencl.call(
        tensor("float32", x.shape, both.data), on_host(1.0), tensor("float32", x.shape, both.data + x.nbytes)
    )
    np.testing.assert_allclose(opencl.download(both), np.concatenate([x, softmax(x, 1.0)]), rtol=1e-5)


def test_opencl_refuses_what_is_not_in_its_buffers(opencl):
    x, y, k = opencl.upload(normal(8, 128)), opencl.upload(normal(8, 128)), on_host(1.0)
    opencl.call(x, k, y)
    with refusal(Status.ARGUMENT, "takes no stream"):
        opencl.call(x, k, y, stream=1)
    with refusal(Status.ALIGNMENT, "on this device, `x` must start on a multiple of"):
        opencl.call(tensor("float32", (1, 4), x.data + 16), k, tensor("float32", (1, 4), y.data))
    with refusal(
        Status.ARGUMENT, "the 4608 bytes of `x` do not lie in memory from this instance's `allocate`"
    ):
        opencl.call(tensor("float32", (9, 128), x.data), k, tensor("float32", (9, 128), y.data))
    with refusal(Status.ARGUMENT, "bytes of `x` do not lie"):
        opencl.call(tensor("float32", (8, 128), 1 << 20), k, y)
    with Instance(opencl.library) as other, refusal(Status.ARGUMENT, "bytes of `x` do not lie"):
        other.call(x, k, [other.upload(normal(8, 128)) for _ in range(2)][1])
    opencl.release(y.data)
    with refusal(Status.ARGUMENT, "bytes of `y` do not lie"):
        opencl.call(x, k, y)
    with refusal(Status.ARGUMENT, "bytes of `memory` do not lie"):
        opencl.download(y)
    with refusal(Status.MEMORY, f"allocating {2**37} bytes"):
        opencl.allocate(2**37)


@pytest.mark.parametrize("name", ["opencl", "sycl"])
def test_a_later_call_reports_a_fault_once(name):
    with Instance(library(lookup_op, require_target(name))) as instance:
        i = np.arange(50) % 5
        t, places, wrong, seen, y = map(instance.upload, (TABLE, i, i + 1, TABLE[:1], np.zeros(50, np.int32)))
        instance.call(t, wrong, seen, on_host(3), y)
        instance.download(y)
        with refusal(Status.RANGE, "outside dimension 0"):
            instance.call(t, places, seen, on_host(3), y)
        instance.call(t, places, seen, on_host(3), y), instance.wait()
        np.testing.assert_array_equal(instance.download(y), lookup(TABLE, i, 3))
        with refusal(Status.ARGUMENT, "`t` "):
            instance.call(tensor("int32", [5], 1 << 20), places, seen, on_host(3), y)
    with refusal(Status.TARGET, "device"):
        Instance(library(lookup_op, name), device=99)


def test_any_target_prefers_the_cpu_s_kernels_to_a_driver_on_the_cpu():
    has_gpu = find_device(require_target("opencl")).flush_bytes > 0
    with Instance(library(softmax_op, "opencl", HOST), target="any") as instance:
        assert instance.target == ("opencl" if has_gpu else HOST)


def test_vulkan_runs_only_from_python():
    with refusal(Status.TARGET, "vulkan (it runs only from Python"):
        Instance(library(softmax_op, "vulkan"))


def test_hip_takes_the_caller_s_stream_and_only_the_device_s_memory():
    require_hiprtc()
    mock, routines = MockHip("gfx1100"), routines_for(lookup_op(), ["hip:gfx1100"])
    mock.learn(routines)
    with Instance(mocked(image_of(routines))) as instance:
        t, i, seen, y = map(instance.upload, (TABLE, np.arange(5), TABLE[:1], TABLE))
        instance.call(t, i, seen, on_host(3), y, stream=7)
        assert set(mock.launches) == {(0, 7)}
        np.testing.assert_array_equal(instance.download(y, 7), lookup(TABLE, np.arange(5), 3))
        with refusal(Status.ARGUMENT, "`t` is not in the memory of GPU 0"):
            instance.call(tensor("int32", [5], 1 << 20), i, seen, on_host(3), y)
        assert not mock.last_error
        mock.captured.add(7)
        with refusal(Status.ARGUMENT, "the context must give an arena"):
            instance.call(t, i, seen, on_host(3), y, stream=7)
        mock.captured.clear()
    assert not mock.modules and not mock.thread.mode
