"""Programs of many layers: their shared kernels, their memory, and their launches as one chain."""

import pickle
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import ricci
from ricci import targets
from ricci.compilation import blueprints, crew, scheduler
from ricci.compilation.pipeline import compile_program
from ricci.errors import RangeError, TargetError
from ricci.ir import ops
from ricci.ir.dtypes import BFLOAT16
from ricci.ir.prims import Prim
from ricci.targets.device import Device
from tests.support.transformer import decoder
from tests.support.whole_programs import bind, expected, random_inputs, run

TOKENS = ops.counter(Prim.SIZE, "T", 2, 2**16, hint=5)


def test_a_decoder_agrees_with_the_interpreter_after_pickling() -> None:
    device, program = targets.find_device("cpu"), decoder(3, TOKENS, 2, 8, 24)
    executable = pickle.loads(pickle.dumps(compile_program(program, device.target, device=device)))
    for tokens in (2, 19):
        sizes = {TOKENS: tokens}
        inputs, bound = random_inputs(program, sizes), bind(executable, device, sizes)
        np.testing.assert_allclose(run(bound, inputs), expected(program, sizes, inputs), atol=1e-5)
    inputs[1][0] = 24
    with pytest.raises(RangeError, match="outside the cache"):
        run(bound, inputs)


def test_intermediates_lie_in_results_that_are_lent() -> None:
    device, sizes, plain = targets.find_device("cpu"), {TOKENS: 19}, decoder(3, TOKENS, 2, 8, 24)
    hidden = [s.results[0] for s in plain.statements if s.results[0].shape == (TOKENS, ops.const(48))]
    plain = replace(plain, outputs=(*plain.outputs, hidden[-1]))
    inputs, hosts = random_inputs(plain, sizes), []
    for program in (plain, replace(plain, lends_results=True)):
        executable = compile_program(program, device.target)
        for found, wanted in zip(
            run(bind(executable, device, sizes), inputs), expected(plain, sizes, inputs)
        ):
            np.testing.assert_allclose(found, wanted, atol=1e-5)
        tensors = executable.inputs + executable.results
        hosts.append({tensors[region.host] for region in executable.regions if region.host is not None})
    assert not hosts[0] and hidden[-1] in hosts[1] and hosts[1] <= set(plain.outputs)


CHAIN = """
    a[C] +=! x[N, C] * scale;  b[N] +=! x[N, C] * a[C];  c[C] +=! x[N, C] * b[N] + shift;
    d[N] +=! x[N, C] * c[C];  y[C] +=! x[N, C] * d[N]
"""


def test_a_chain_takes_scalars_and_sizes_on_any_thread(compiled_target: str) -> None:
    made = ricci.op(CHAIN, ["x=float32[N, C]", "scale=float32", "shift=int32"], target=compiled_target)

    def agrees(rows: int) -> bool:
        x = np.random.default_rng(rows).integers(-1, 2, (rows % 5, 7)).astype(np.float32)
        wanted = x.T @ x @ (x.T @ x @ (x.sum(0) * rows) + len(x) * -rows)
        return bool((made(x, float(rows), -rows) == wanted).all())

    with ThreadPoolExecutor(3) as threads:
        assert all(threads.map(agrees, range(30)))
    with ricci.profile() as profile:
        assert agrees(4)
    assert len(profile.kernels) == 5


def test_further_layers_and_programs_make_no_further_kernels() -> None:
    target = targets.find_target("cuda:sm_75")
    few = compile_program(decoder(1, 1, 2, 32, 4096, BFLOAT16), target)
    made = blueprints.blueprint_of.cache_info().misses
    many = compile_program(decoder(4, 1, 2, 32, 4096, BFLOAT16), target)
    assert blueprints.blueprint_of.cache_info().misses == made
    assert [launch.entry for launch in many.launches] == 4 * [launch.entry for launch in few.launches]
    assert len({launch.provenance.site for launch in few.launches}) < len(few.launches)  # one is split


def test_which_tensors_are_one_belongs_to_a_kernel() -> None:
    a, b = np.arange(9.0).reshape(3, 3), np.eye(3)
    assert (ricci.op("y[I, J] = a[I, J] + b[J, I] * a[J, I]")(a, b) == a + b.T * a.T).all()
    assert (ricci.op("y[I, J] = a[I, J] + b[J, I] * b[J, I]")(a, b) == a + b.T * b.T).all()


def test_a_shared_kernel_is_explained_in_each_op_s_own_names() -> None:
    x = np.zeros((64, 128), np.float32)[:, ::2]
    for name, axis in (("x", "C"), ("other", "K")):
        (kernel,) = ricci.op(f"y[N, {axis}] = {name}[N, {axis}] + 1", target="cpu").explain(x).kernels
        (remark,) = kernel.missed
        assert f"`{name}`" in remark and remark.endswith(axis)


@pytest.mark.parametrize("name", ["cpu", "cuda:sm_90a"])
def test_other_processes_schedule_the_same_kernels(name, monkeypatch) -> None:
    target, program = targets.find_target(name), decoder(2, 16, 2, 32, 4096, BFLOAT16)
    device = SimpleNamespace(load_ahead=lambda entry: None)
    monkeypatch.setattr(crew, "cores", lambda: 1)
    alone = compile_program(program, replace(target, precompile=None), device=device)
    monkeypatch.setattr(crew, "cores", lambda: 2)
    monkeypatch.setattr(crew, "_FEWEST_CORES", 2)
    monkeypatch.setattr(crew, "_FEWEST_FORMS", 2)
    monkeypatch.setattr(scheduler, "choose_parameters", None)  # nothing is left for this process to choose
    shared = compile_program(program, replace(target, precompile=None), device=device)
    assert [(k.entry, k.blocks, k.buffers, k.provenance) for k in shared.launches] == [
        (k.entry, k.blocks, k.buffers, k.provenance) for k in alone.launches
    ]


def test_compiling_waits_for_no_compiler_and_binding_meets_its_errors() -> None:
    may_finish, loads = threading.Event(), Counter()

    class Failing(Device):
        target, description, launcher = targets.find_target("cpu"), "", None

        def _load(self, entry):
            assert may_finish.wait(60)
            loads[entry.source] += 1
            if entry.source == last.source:
                raise TargetError("it does not compile")
            return entry

    device = Failing()
    executable = compile_program(decoder(1, 2, 2, 8, 24), device.target, device=device)
    last = executable.launches[-1].entry
    may_finish.set()
    with pytest.raises(TargetError, match="does not compile"):
        bind(executable, device, {})
    assert {count for source, count in loads.items() if source != last.source} == {1}
