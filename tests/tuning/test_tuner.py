"""Which candidate wins depends on the machine, so these tests assert only what holds whichever does."""

import json
import math
import os
import signal
import subprocess
import sys
import tempfile
from dataclasses import asdict

import numpy as np
import pytest

import ricci
from benchmarks.operators import operators
from ricci import targets
from ricci.compilation.pipeline import schedules_of
from ricci.runtime.measuring import trials, tuner
from ricci.runtime.measuring.workbench import Workbench
from ricci.runtime.problem import Problem
from ricci.tuning import store
from ricci.tuning.search import Search
from tests.support import sabotage
from tests.support.toolchains import require_target

SUM = "y[N] +=! x[N, C]"
X = np.random.default_rng(0).integers(-8, 8, (67, 300)).astype(np.float32)


def outcome_of(op, *args, count=4, seconds=None):
    return op._variants.tune(args, {}, count, seconds)


@pytest.mark.parametrize("name", ["cpu", "opencl", "vulkan", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_tuned_op_is_right_and_runs_what_was_recorded(name):
    op = ricci.op(SUM, target=require_target(name))
    op(X)
    assert op.tune(X, trials=4) is op
    np.testing.assert_array_equal(op(X), X.sum(1))
    (record,) = store.everything()
    assert record.seconds <= record.default_seconds
    shown = ", ".join(f"{k}={tuple(v) if isinstance(v, list) else v}" for k, v in record.parameters.items())
    assert ricci.op(SUM, target=name).explain(X).kernels[0].parameters == shown


def test_every_kernel_of_a_program_is_tuned():
    text = "h[M, N] +=! a[M, K] * b[K, N]; y[M, J] max=! h[M, N] + c[N, J]"
    op = ricci.op(text, [f"{name}=float32[40, 40]" for name in "abc"])
    outcome = outcome_of(op, count=5)
    assert (outcome.trials, outcome.failures, len(store.everything())) == (5, [], 2)
    a = X[:40, :40]
    np.testing.assert_array_equal(op(a, a, a), ((a @ a)[:, :, None] + a).max(1))


def test_trials_leave_the_callers_tensors_alone():
    op = ricci.op("t[i[N], C] +=. x[N, C] * scale")
    table, rows = np.zeros((5, 300), np.float32)[::-1], np.arange(67) % 5
    assert outcome_of(op, table, rows, X, 2.0).failures == []
    assert not table.any()
    op(table, rows, X, 2.0)
    np.testing.assert_array_equal(table, [2 * X[rows == row].sum(0) for row in range(5)])


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (sabotage.returns_at_once, "results differ"),
        (sabotage.crashes, "its process died"),
        (sabotage.hangs, "ran past"),
        (sabotage.does_not_compile, "compiler"),
        (sabotage.kills_the_compiler, "its process died"),
        (sabotage.hangs_the_compiler, "ran past"),
    ],
)
def test_a_bad_candidate_costs_one_trial(spoil, cause, monkeypatch):
    build, spoiled = tuner._Tuner._build, []

    def build_one_badly(self, plan):
        if spoiled or spoiled.append(plan):
            return build(self, plan)
        worker = tuner.Worker()
        try:
            limit = 2 if spoil is sabotage.hangs_the_compiler else 60
            return worker.call(limit, spoil, self.problem.program, self.target, plan)
        except ricci.Error as error:
            return error
        finally:
            worker.stop()

    monkeypatch.setattr(tuner._Tuner, "_build", build_one_badly)
    monkeypatch.setattr(tuner, "RUN_SECONDS", 4)
    op = ricci.op(SUM)
    outcome = outcome_of(op, X)
    (failure,) = outcome.failures
    assert cause in failure and outcome.trials == 4
    assert outcome.records[0].parameters != asdict(spoiled[0][0])
    np.testing.assert_array_equal(op(X), X.sum(1))


def test_interrupts_keep_the_best_so_far(monkeypatch, request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    race, close = tuner._Tuner._race, tuner._Tuner.close

    def race_then_interrupt(self, *arguments):
        race(self, *arguments)
        os.kill(os.getpid(), signal.SIGINT)

    def interrupt_then_close(self):
        os.kill(os.getpid(), signal.SIGINT)
        close(self)

    monkeypatch.setattr(tuner._Tuner, "_race", race_then_interrupt)
    monkeypatch.setattr(tuner._Tuner, "close", interrupt_then_close)
    outcome = outcome_of(ricci.op(SUM), X, count=1000)
    assert outcome.interrupted and 1 < outcome.trials < 1000
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert len(store.everything()) == 1


def test_no_trial_begins_after_the_time_is_up():
    assert outcome_of(ricci.op(SUM), X, count=1000, seconds=0).trials == 1


@pytest.mark.parametrize("options", [{"trials": 0}, {"trials": 2.5}, {"seconds": -1}, {"seconds": math.nan}])
def test_bad_limits_are_named(options):
    with pytest.raises(ricci.Error, match=next(iter(options))):
        ricci.op(SUM).tune(X, **options)


def test_there_may_be_nothing_to_tune():
    ricci.op(SUM, target="reference").tune(X)
    ricci.op(SUM).tune(X[:0])
    assert store.everything() == []
    with pytest.raises(ricci.Error, match="Pass example arguments"):
        ricci.op(SUM).tune()


def test_a_script_needs_no_main_guard_and_a_terminal_shows_a_bar(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(f"import ricci\nprint('ran')\nricci.op({SUM!r}, ['x=float32[9, 99]']).tune(trials=3)\n")
    environment = {**os.environ, "FORCE_COLOR": "1", "TERM": "xterm"}
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, env=environment)
    assert (done.returncode, done.stdout) == (0, "ran\n")
    assert "tuning" in done.stderr and "3/3" in done.stderr


def test_the_command_line_reports_each_kernel():
    command = [
        sys.executable,
        "-m",
        "ricci",
        "tune",
        SUM,
        "-i",
        "x=float32[9, 99]",
        "--trials",
        "3",
        "--json",
    ]
    report = json.loads(subprocess.check_output(command))
    assert (report["trials"], report["failures"], report["records"]) == (3, [], str(store.path()))
    assert [kernel["schedule"] for kernel in report["kernels"]] == ["rows"]


@pytest.mark.parametrize(("size", "name"), [("cpu", "cpu"), ("cuda", "cuda:sm_90a")])
def test_the_model_offers_distinct_candidates_that_build(size, name):
    target = targets.find_target(name)
    for operator in operators(size, seed=3)[::3]:
        program = Problem.declared(operator.ir, operator.specs()).program
        searches = list(map(Search, schedules_of(program, target)))
        proposed = [search.propose(8, local=False) for search in searches]
        assert all(len({search.default, *found}) == 9 for search, found in zip(searches, proposed))
        assert all(search.schedule.estimate(search.default) < math.inf for search in searches)
        assert trials.compile_program(program, target, tuple(found[-1] for found in proposed)).launches


def test_local_search_finds_what_the_model_does_not_know():
    program = Problem.declared(SUM, ["x=float32[4096, 4096]"]).program
    search = Search(*schedules_of(program, targets.find_target("cpu")))
    for turn in range(8):
        for candidate in search.propose(8, local=turn > 0):
            search.times[candidate] = 1.1 - 0.2 * (candidate.ahead == 16) - 0.2 * (candidate.task == 1 << 17)
    (best,) = search.leaders(1)
    assert (best.ahead, best.task) == (16, 1 << 17)


@pytest.mark.gpu
def test_nothing_is_tuned_during_graph_capture():
    import torch

    op, x, graph = ricci.op(SUM), torch.from_numpy(X).cuda(), torch.cuda.CUDAGraph()
    with pytest.warns(UserWarning, match="captured"), torch.cuda.graph(graph):
        y = op.tune(x)(x)
    graph.replay()
    np.testing.assert_array_equal(y.cpu(), X.sum(1))
    assert store.everything() == []


@pytest.mark.parametrize("function", ["log", "sqrt"])
def test_a_wrong_candidate_cannot_hide_among_nans(function):
    device = targets.find_device("cpu")
    problem = Problem.declared(f"y[N] +=! {function}(x[N, C])", ["x=float32[9, 99]"])
    with Workbench(device, problem) as bench:
        bench.expect(right := bench.load(trials.compile_program(problem.program, device.target)))
        assert bench.agrees(right)
        assert not bench.agrees(bench.load(sabotage.returns_at_once(problem.program, device.target, None)))


def test_a_killed_worker_leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    worker = tuner.Worker()
    assert worker.call(60, tempfile.mkdtemp).startswith(str(tmp_path))
    worker.stop()
    assert list(tmp_path.iterdir()) == []


def test_tuning_variable_sizes_also_serves_the_sizes_measured():
    ricci.op(SUM, ["x=float32[N:4096, 300]"]).tune(X, trials=2)
    assert [record.sizes for record in store.everything()] == [[4096, 300], [67, 300]]
