"""Tensors that live on a real GPU: streams, graphs, alignment, and faults that arrive late."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ricci
from ricci.errors import ArgumentError, DivisionError, RangeError

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu

MATMUL = "c[M, N] +=! a[M, K] * b[K, N]"
TWO_KERNELS = "s[C] +=! x[N, C]; y[N] +=! x[N, C] * s[C] + {}"  # `s` goes through the arena
SLEEP_CYCLES = 200_000_000


@pytest.fixture(autouse=True)
def _torch_has_cuda():
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    yield
    with contextlib.suppress(RangeError, DivisionError):  # so that one failure does not become several
        ricci.synchronize()


def whole(*shape, dtype=torch.float32, seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    return torch.randint(-4, 5, shape, generator=torch.Generator().manual_seed(seed)).to("cuda", dtype)


def indices(*values):
    return torch.tensor(values, device="cuda")


def two_kernels(x, offset=0):
    return (x * x.sum(0) + offset).sum(1)


def test_results_stay_on_the_device():
    x, made = whole(33, 70), ricci.op(TWO_KERNELS.format(0))
    for _ in range(2):
        result = made(x)
        assert result.device == x.device
        assert torch.equal(result, two_kernels(x))
    assert made.explain(x).target.startswith("cuda")


def test_a_call_runs_on_the_current_stream():
    made, x, later = ricci.op(TWO_KERNELS.format(0)), whole(33, 70), whole(33, 70, seed=1)
    made(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(SLEEP_CYCLES)  # a kernel on any other stream would read the old values
        x.copy_(later)
        result = made(x)
    torch.cuda.synchronize()
    assert torch.equal(result, two_kernels(later))


def test_calls_on_two_streams_do_not_share_intermediates():
    made, streams = ricci.op(TWO_KERNELS.format(0)), [torch.cuda.Stream(), torch.cuda.Stream()]
    inputs, results = [whole(256, 512, seed=seed) for seed in range(2)], []
    torch.cuda.synchronize()
    for turn in range(40):
        with torch.cuda.stream(streams[turn % 2]):
            results.append(made(inputs[turn % 2]))
    torch.cuda.synchronize()
    assert all(torch.equal(result, two_kernels(inputs[turn % 2])) for turn, result in enumerate(results))


@pytest.mark.parametrize("warm", [True, False], ids=["warm", "first call"])
def test_graph_capture_and_replay(warm):
    offset = 11 + warm  # no other test has loaded this kernel
    made, x, graph = ricci.op(TWO_KERNELS.format(offset)), whole(33, 70), torch.cuda.CUDAGraph()
    if warm:
        made(x)
    with torch.cuda.graph(graph):
        result = made(x)
    for seed in (1, 2):
        made(whole(33, 70, seed=9))  # a later launch must not change the captured one
        x.copy_(whole(33, 70, seed=seed))
        graph.replay()
        assert torch.equal(result, two_kernels(x, offset))


def test_a_captured_write_happens_once_a_replay_and_reports_its_faults():
    t, i, graph = torch.zeros(3, device="cuda"), indices(0, 2, 2), torch.cuda.CUDAGraph()
    made = ricci.op("t[i[N]] +=. k")
    with torch.cuda.graph(graph):
        made(t, i, 0.5)
    graph.replay()
    graph.replay()
    assert t.tolist() == [1, 0, 2]
    i.fill_(3)
    graph.replay()
    with pytest.raises(RangeError, match="`t`"):
        ricci.synchronize()
    assert t.tolist() == [1, 0, 2]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("rows, depth, columns", [(3, 13, 5), (64, 64, 64)])
def test_misaligned_operands(rows, depth, columns, dtype):
    matmul, double = ricci.op(MATMUL), ricci.op("y[N, M] = x[N, M] * 2")
    memory, b = (
        whole(rows * depth + 8, dtype=getattr(torch, dtype)),
        whole(depth, columns).to(getattr(torch, dtype)),
    )
    for start in (0, 1, 2, 8, 0):
        a = memory[start : start + rows * depth].view(rows, depth)
        assert torch.equal(matmul(a, b).double(), a.double() @ b.double())
        assert torch.equal(double(a), a * 2)
    ricci.synchronize()


def test_views():
    made, x = ricci.op("y[N] +=! x[N, C] * C"), whole(64, 193)
    negated = torch.complex(x, x).conj().imag
    for view in (
        x[:, :64],
        x[:, 1:65],
        x[:, :64].T,
        x[:, :192:3],
        x[:1, :64].expand(64, 64),
        negated[:, :64],
    ):
        assert torch.equal(made(view), (view * torch.arange(64, device="cuda")).sum(1))


def test_out():
    made, x = ricci.op("y[N, M] = x[M, N] + 9"), whole(64, 64)
    for view in (lambda m: m[:4096], lambda m: m[1:4097], lambda m: m[::2]):
        memory, expected = torch.zeros(2, 8192, device="cuda")
        out = view(memory).view(64, 64)
        assert made(x, out=out) is out
        view(expected).view(64, 64).copy_(x.T + 9)
        assert torch.equal(memory, expected)
    expected = x.T + 9
    assert torch.equal(made(x, out=x), expected)


def test_a_write_through_an_alias():
    memory = whole(100_000)
    expected = memory[:-1] + 1
    ricci.op("t[N] =. x[N] + 1")(memory[1:], memory[:-1])
    assert torch.equal(memory[1:], expected)


def test_variable_sizes_and_scalars():
    made = ricci.op("y[N] +=! x[N, C] * k")
    for length in [*range(100), 4096, 4097, 70_000]:
        x = whole(5, length)
        assert torch.equal(made(x, length % 7 * 0.5), x.sum(1) * (length % 7 * 0.5))
    assert made(whole(0, 5), 1.0).shape == (0,)


@pytest.mark.parametrize("seen_at", ["the next call", "synchronize"])
@pytest.mark.parametrize(
    "index, divisor, kind", [(2**40, 1, RangeError), (-1, 1, RangeError), (0, 0, DivisionError)]
)
def test_a_fault_is_raised_later_and_once(index, divisor, kind, seen_at):
    made, x, good = ricci.op("y[N] = x[i[N]] // d[N]"), indices(6, 8), (indices(1, 0), indices(2, 3))
    made(x, indices(0, index), indices(1, divisor))
    torch.cuda.synchronize()
    with pytest.raises(kind, match=r"x\[i\[N\]\]"):
        made(x, *good) if seen_at == "the next call" else ricci.synchronize()
    assert made(x, *good).tolist() == [4, 2]
    ricci.synchronize()


def test_a_fault_outlives_its_op():
    ricci.op("y[N] = x[i[N]]")(whole(2), indices(2))
    with pytest.raises(RangeError, match="whose size is 2"):
        ricci.synchronize()


def test_eight_threads():
    made, inputs = ricci.op(TWO_KERNELS.format("k")), [whole(33, 70, seed=seed) for seed in range(8)]
    torch.cuda.synchronize()

    def work(seed):
        with torch.cuda.stream(torch.cuda.Stream()) if seed % 2 else contextlib.nullcontext():
            return [made(inputs[seed], k) for k in range(50)]

    with ThreadPoolExecutor(8) as threads:
        kept = list(threads.map(work, range(8)))
    torch.cuda.synchronize()
    for x, results in zip(inputs, kept):
        assert all(torch.equal(result, two_kernels(x, k)) for k, result in enumerate(results))


def test_the_wrong_device_is_named():
    text, x = "y[N] = a[N] + b[N]", whole(3)
    for host in (x.cpu(), np.ones(3, np.float32)):
        with pytest.raises(ArgumentError, match="`a` is on cuda:0 and `b` is on cpu"):
            ricci.op(text)(x, host)
    with pytest.raises(ArgumentError, match="`out` is on cpu, but the arguments are on cuda:0"):
        ricci.op(text)(x, x, out=x.cpu())
    for name in ("cpu", "reference"):
        with pytest.raises(ArgumentError, match=f"`a` is on cuda:0, but the op's target is {name}"):
            ricci.op(text, target=name)(x, x)


def test_one_op_serves_the_host_and_the_device():
    for made in (ricci.op("y[N] = x[N] + 1"), ricci.op("y[N] = x[N] + 1", target="cuda")):
        for x in [whole(3), whole(3).cpu()] * 2:
            assert made(x).device == x.device
            assert torch.equal(made(x), x + 1)


def test_offsets_past_32_bits():
    x = torch.zeros(32769, 65536, dtype=torch.int8, device="cuda")
    x[0, 5], x[32767, -1], x[32768, 3], x[32768, -1] = 1, 3, 4, 5
    row_max = ricci.op("y[N] >=! x[N, C]")
    assert torch.equal(row_max(x), x.amax(1))
    assert row_max(x[::32768, :8]).tolist() == [1, 4]


def test_a_dlpack_array_on_the_device():
    class Foreign:
        __dlpack__, __dlpack_device__ = (x := whole(8)).__dlpack__, x.__dlpack_device__

    assert torch.equal(ricci.op("y[N] = x[N] * 2")(Foreign()), Foreign.x * 2)


def test_cupy():
    cupy = pytest.importorskip("cupy")
    x = cupy.asarray(np.arange(12, dtype=np.float32).reshape(3, 4))
    result = ricci.op("y[N] +=! x[N, C]")(x.T)
    assert isinstance(result, cupy.ndarray)
    assert result.get().tolist() == [12, 15, 18, 21]
