"""Programs of many layers: equal kernels are made once, and only equal ones."""

import pickle

import numpy as np
import pytest

import ricci
from ricci import targets
from ricci.errors import RangeError
from ricci.ir import ops
from ricci.ir.dtypes import BFLOAT16
from ricci.ir.prims import Prim
from ricci.runtime import blueprints
from ricci.runtime.pipeline import compile_program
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
