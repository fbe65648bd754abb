"""A forked child gets right results or an error, and never waits for a thread that it lacks."""

import os

import pytest

from tests.runtime.processes import output_of, start
from tests.support.effort import thorough, usually
from tests.support.toolchains import require_target

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")

_START = """
import os, signal, threading, numpy, ricci
x, SUM = numpy.ones((512, 4096), "float32"), "y[N] +=! x[N, C]"

def in_child(work):
    if not (child := os.fork()):
        signal.alarm(120)
        try:
            print(work(), flush=True)
        except ricci.Error as error:
            print(error, flush=True)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


def lines_of(code, **environment):
    return output_of(start(_START + code, OMP_NUM_THREADS="2", **environment)).splitlines()


def test_a_child_forked_after_threads_ran_can_call_and_compile():
    code = """
row_sum = ricci.op(SUM)
assert row_sum.explain(x).kernels[0].blocks > 1
row_sum(x)
in_child(lambda: (row_sum(x).min().item(), ricci.op("y[N] >=! x[N, C]")(x).min().item()))
print(row_sum(x)[0])
"""
    assert lines_of(code) == ["(4096.0, 1.0)", "4096.0"]


def test_a_fork_while_another_thread_compiles(tmp_path):
    code = """
import subprocess
row_sum, compiling, forking, run = ricci.op(SUM), threading.Event(), threading.Event(), subprocess.run
subprocess.run = lambda *args, **options: (compiling.set(), forking.wait(), run(*args, **options))[-1]
os.register_at_fork(before=forking.set)
threading.Thread(target=row_sum, args=[x]).start()
compiling.wait()
in_child(lambda: row_sum(x)[0])
print(row_sum(x)[0])
"""
    assert lines_of(code, RICCI_CACHE_DIR=str(tmp_path)) == ["4096.0"] * 2


@pytest.mark.parametrize("name", usually("opencl", among=["opencl", "vulkan"]))
def test_a_child_is_refused_the_device_of_its_parent(name):
    code = f"""
few, places = x[0, :5], numpy.arange(5, dtype="int32")
gather, staged = (ricci.op("y[N] = x[i[N]]", target=target) for target in (None, "{require_target(name)}"))
held = gather(ricci.asarray(few, "{name}"), ricci.asarray(places, "{name}"))
staged(few, places)
in_child(lambda: staged(few, places))
in_child(held.numpy)
in_child(lambda: (gather(few, places).sum().item(), ricci.synchronize()))
print(staged(few, places).sum())
"""
    *refusals, on_host, in_parent = lines_of(code)
    assert ["before this process was forked" in line for line in refusals] == [True, True]
    assert (on_host, in_parent) == ("(5.0, None)", "5.0")


@thorough
@pytest.mark.parametrize("name", ["cpu", "opencl"])
def test_a_package_that_the_parent_ran(name, tmp_path):
    code = f"""
path = {str(tmp_path / "sum.ricci")!r}
ricci.package(ricci.op(SUM), path, targets=["{require_target(name)}"], example_inputs=[x])
loaded = ricci.load(path)
loaded(x)
in_child(lambda: loaded(x)[0])
in_child(lambda: ricci.load(path)(x)[0])
print(loaded(x)[0])
"""
    *in_children, in_parent = lines_of(code)
    expected = "4096.0" if name == "cpu" else "before this process was forked"
    assert [expected in line for line in in_children] == [True, True] and in_parent == "4096.0"


@pytest.mark.parametrize("method", usually("fork", among=["fork", "spawn", "forkserver"]))
def test_workers_of_a_data_loader(method):
    pytest.importorskip("torch")
    code = f"""
import torch
torch.ones(1 << 22).exp()  # starts the threads that the two libraries share, before Ricci has run anything
in_child(lambda: ricci.op(SUM)(x)[0])
row_sum, batches = ricci.op(SUM), [torch.full((512, 1024 + n), float(n)) for n in range(4)]
row_sum(batches[0])
settings = dict(batch_size=None, num_workers=2, timeout=120, multiprocessing_context="{method}")
print([y[0].item() for y in torch.utils.data.DataLoader(batches, collate_fn=row_sum, **settings)])
"""
    assert lines_of(code) == ["4096.0", "[0.0, 1025.0, 2052.0, 3081.0]"]
