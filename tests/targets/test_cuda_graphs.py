"""Chains of kernels that are replayed as CUDA graphs."""

import ctypes
import gc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

import ricci
from ricci import targets
from ricci.compilation.pipeline import compile_program
from ricci.ir.dtypes import FLOAT16, FLOAT32
from ricci.runtime.arrays.layouts import Layout
from ricci.runtime.runner import Bound
from ricci.runtime.signature import symbolic_signature
from ricci.targets.cuda import graphs
from tests.support.toolchains import STAND_IN, require_target

pytestmark = pytest.mark.filterwarnings("error:CUDA cannot replay")

SUMS = """
    a[C] +=! x[N, C] * scale;  b[N] +=! x[N, C] * a[C];  c[C] +=! x[N, C] * b[N]
    y[N] +=! x[N, C] * c[C] + shift
"""
SQUARES = "; ".join(f"{b}[I, J] +=! {a}[I, K] * {a}[K, J]" for a, b in pairwise("xabcy"))
CREATE, PATCH, LAUNCH = "cuGraphCreate", "cuGraphExecKernelNodeSetParams", "cuGraphLaunch"
_REFUSE = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 2)


def sums(x, scale, shift):
    return (x * (x.T @ (x @ (x.sum(0) * scale))) + shift).sum(1)


def whole(seed, shape=(5, 7)):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(-1, 2, shape).astype(np.float32)


@pytest.fixture(params=[f"{STAND_IN}:sm_90a", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return targets.find_device(require_target(request.param))


@pytest.fixture
def calls(monkeypatch):
    """How often each of the driver's functions was called."""
    counted, call = Counter(), graphs._Nodes.call

    def counting(nodes, name, *arguments):
        counted[name] += 1
        call(nodes, name, *arguments)

    gc.collect()  # the graphs of earlier tests
    monkeypatch.setattr(graphs._Nodes, "call", counting)
    return counted


class Chained:
    """An op's kernels, on memory that the test holds."""

    def __init__(self, device, text=SUMS, dtype=FLOAT32, shape=(5, 7)):
        script, layout = ricci.op(text)._script, Layout(dtype, shape, ())
        signature = symbolic_signature(script, [layout if name == "x" else 1.0 for name in script.parameters])
        x = replace(signature.tensors["x"], aligned=True)
        executable = compile_program(script.elaborate({"x": x}, signature.numbers), device.target)
        self.device, self.memory, self.dtype = device, [], dtype.numpy
        self.bound = Bound(executable, device, {}, {"x": 0, "scale": 1, "shift": 2})
        self.arena = self.allocate(self.bound.arena_bytes)

    def allocate(self, size=1 << 16):
        self.memory.append(self.device.allocate(size))
        return self.memory[-1]

    def holding(self, array):
        self.device.upload(memory := self.allocate(array.nbytes), array)
        return memory

    def launch(self, x, y, scale=1.0, shift=0.0, stream=0):
        self.bound.launch([x, y], self.arena, 0, [None, scale, shift], stream)

    def read(self, y):
        self.device.synchronize()
        self.device.download(result := np.empty(self.bound.shapes[0], self.dtype), y)
        return result


@pytest.fixture
def chained(device):
    made = []
    yield lambda *args: made.append(Chained(device, *args)) or made[-1]
    for memory in (memory for chain in made for memory in chain.memory):
        device.free(memory)


def test_a_repeated_call_is_one_launch(chained, calls):
    chain = chained()
    x, y = chain.holding(whole(0)), chain.allocate()
    for seed in range(4):
        chain.device.upload(x, whole(seed))
        chain.launch(x, y)
        assert (chain.read(y) == sums(whole(seed), 1, 0)).all()
    assert (calls[CREATE], calls[LAUNCH], calls[PATCH]) == (1, 3, 0)


def test_a_kernel_that_does_not_wait_starts_after_those_that_do(chained):
    text = SUMS.replace("y[N] +=! x[N, C] * c[C] + shift", "y[I, J] +=! x[I, C] * c[C] * x[J, C] + shift")
    chain = chained(text, FLOAT32, (64, 48))
    waits = [launch.entry.waits for launch in chain.bound.executable.launches]
    if chain.device.overlaps_kernels:
        assert waits[1] and not all(waits[2:])
    x, y = chain.holding(whole(0, (64, 48))), chain.allocate()
    for seed in range(6):
        chain.device.upload(x, given := whole(seed, (64, 48)))
        chain.launch(x, y)
        assert (chain.read(y) == given * (given.T @ (given @ given.sum(0))) @ given.T).all()


def test_a_scalar_patches_only_the_kernels_that_take_it(chained, calls):
    chain = chained()
    x, y = chain.holding(whole(0)), chain.allocate()
    for scale, shift in [(1, 0), (1, 0), (2, 0), (2, -3), (1, 0)]:
        chain.launch(x, y, scale, shift)
        assert (chain.read(y) == sums(whole(0), scale, shift)).all()
    assert (calls[CREATE], calls[PATCH]) == (1, 4)


def test_results_stay_valid_while_later_calls_go_to_other_addresses(chained, calls):
    chain = chained()
    pairs = [(chain.holding(whole(seed)), chain.allocate()) for seed in range(12)]
    for scale, (x, y) in enumerate(pairs):  # without waiting, so a graph is patched while it runs
        chain.arena = chain.allocate() if scale % 3 else chain.arena
        chain.launch(x, y, scale)
    assert all((chain.read(y) == sums(whole(seed), seed, 0)).all() for seed, (_, y) in enumerate(pairs))
    assert (calls[CREATE], calls[LAUNCH]) == (1, 11)


@pytest.mark.parametrize("period", [2, graphs._MOST_GRAPHS + 3])
def test_addresses_that_come_back_get_graphs_of_their_own_up_to_a_limit(chained, calls, period):
    chain = chained()
    pairs = [(chain.holding(whole(seed)), chain.allocate()) for seed in range(period)]
    for scale in (1, 2, 3, 3):
        calls[PATCH] = 0
        for x, y in pairs:
            chain.launch(x, y, scale)
        assert all((chain.read(y) == sums(whole(seed), scale, 0)).all() for seed, (_, y) in enumerate(pairs))
    assert calls[CREATE] == min(period, graphs._MOST_GRAPHS) and bool(calls[PATCH]) == (period > 2)
    del chain.bound
    gc.collect()
    assert calls["cuGraphDestroy"] == calls["cuGraphExecDestroy"] == calls[CREATE]


def test_tensor_maps_follow_their_arrays(chained, calls):
    chain = chained(SQUARES, FLOAT16, (128, 128))
    launches = chain.bound.executable.launches
    if chain.device.target.name.endswith("sm_90a"):
        assert all(launch.views for launch in launches)
        assert len({launch.entry.source for launch in launches}) < len(launches)  # nodes share a description
    for seed in range(4):
        x = np.random.default_rng(seed).permutation(np.eye(128, dtype=np.float16))
        chain.arena, y = chain.allocate(chain.bound.arena_bytes), chain.allocate()
        chain.launch(chain.holding(x), y)
        assert (chain.read(y) == np.linalg.matrix_power(x.astype(float), 16)).all()
    assert calls[LAUNCH] == 3


def test_threads_do_not_patch_each_other_s_launches(chained):
    chain = chained()
    jobs = [(chain.holding(whole(seed)), chain.allocate(), chain.allocate(), seed) for seed in range(24)]

    def launch(x, y, arena, scale):
        chain.bound.launch([x, y], arena, 0, [None, scale, 0], 0)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(launch, *zip(*jobs)))
    assert all((chain.read(y) == sums(whole(seed), seed, 0)).all() for _, y, _, seed in jobs)


def _captured(device, launch):
    """Replays what `launch` puts on the stream that it is given."""
    if device.target.name.startswith(STAND_IN):
        device.captures[1] = []
        launch(1)
        launches = device.captures.pop(1)
        return lambda: [step.run() for step in launches]
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        launch(torch.cuda.current_stream().cuda_stream)
    return graph.replay


def test_the_user_s_own_capture_takes_the_kernels_themselves(chained, calls):
    chain = chained()
    x, y, other = chain.holding(whole(0)), chain.allocate(), chain.allocate()
    for _ in range(2):
        chain.launch(x, other)
    replay = _captured(chain.device, lambda stream: chain.launch(x, y, 2, stream=stream))
    assert calls[LAUNCH] == 1
    for seed in (1, 2):
        chain.launch(x, other, 3)
        chain.device.upload(x, whole(seed))
        replay()
        assert (chain.read(y) == sums(whole(seed), 2, 0)).all()


@pytest.mark.parametrize("refused", [name for name in graphs._SIGNATURES if "Destroy" not in name])
def test_if_the_driver_refuses_kernels_are_launched_one_by_one(chained, monkeypatch, refused):
    chain = chained()
    address_of, refuse = chain.device.address_of, ctypes.cast(_REFUSE, ctypes.c_void_p).value
    monkeypatch.setattr(
        chain.device, "address_of", lambda name, *rest: refuse if name == refused else address_of(name, *rest)
    )
    x, y = chain.holding(whole(0)), chain.allocate()
    with pytest.warns(UserWarning, match=f"{refused} gave error 2.*one by one") as warned:
        for scale in range(5):
            chain.launch(x, y, scale)
            assert (chain.read(y) == sums(whole(0), scale, 0)).all()
    assert len(warned) == 1


def test_an_interrupted_patch_is_made_good(chained, monkeypatch):
    chain, call = chained(), graphs._Nodes.call
    (x, other), y = (chain.holding(whole(seed)) for seed in range(2)), chain.allocate()

    def interrupted(*arguments):
        call(*arguments)
        raise KeyboardInterrupt

    for _ in range(2):
        chain.launch(x, y)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(graphs._Nodes, "call", interrupted)
        chain.launch(other, y, 2)
    chain.launch(other, y, 3)
    assert (chain.read(y) == sums(whole(1), 3, 0)).all()


@pytest.mark.gpu
def test_torch_s_results_stay_valid_on_any_stream(calls):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    made, streams, results = ricci.op(SUMS), [torch.cuda.Stream() for _ in range(2)], []
    inputs = [torch.from_numpy(whole(seed)).cuda() for seed in range(20)]
    torch.cuda.synchronize()
    for turn, x in enumerate(inputs):
        with torch.cuda.stream(streams[turn % 2]):
            results.append(made(x, float(turn), 1.0))
    torch.cuda.synchronize()
    assert all(torch.equal(y, sums(x, turn, 1)) for turn, (x, y) in enumerate(zip(inputs, results)))
    assert calls[LAUNCH]
