"""`bench`, `tune`, `doctor` and the profiler on every platform, and what is claimed for each."""

import os
from pathlib import Path

import numpy as np
import pytest

import ricci
from ricci import targets
from ricci.cli import doctor
from ricci.runtime.measuring import peaks, profiler
from ricci.targets.proofs import PROOFS
from ricci.tuning import store
from tests.support.effort import usually
from tests.support.platforms import PLATFORMS
from tests.support.toolchains import HIP_STAND_INS, METAL_STAND_IN, require_target

ROW_SUM, X = "y[N] +=! x[N, C]", np.random.default_rng(0).integers(-8, 8, (67, 300)).astype(np.float32)
_EVERY = ["opencl", *PLATFORMS]
_HARDWARE = [name for name, share in PLATFORMS.items() if share == 1]


@pytest.fixture
def small_peaks(monkeypatch):
    """An emulator would take minutes for the usual sizes."""
    rate, copy = peaks._rate, peaks.Problem.declared("y[N] = x[N]", ["x=float32[4096]"])
    monkeypatch.setattr(peaks, "_copy", lambda scale: copy)
    monkeypatch.setattr(
        peaks, "_rate", lambda device, make, scales, kind: rate(device, make, scales[:1], kind)
    )


@pytest.mark.parametrize("name", usually("vulkan", *_HARDWARE, among=_EVERY))
def test_bench(cli, name, small_peaks):
    report = cli.json("bench", "-t", require_target(name))
    assert report["device"] == targets.find_device(name).description
    assert all(0 < figure < 1e15 for figure in report["measured"].values())


@pytest.mark.parametrize("name", usually(HIP_STAND_INS[0], *_HARDWARE, among=_EVERY))
def test_tune(cli, name, tmp_path, monkeypatch):
    stand_ins = {family: home for family, home in targets.BACK_ENDS.items() if home.startswith("tests.")}
    # Trials run in other processes, which must know the stand-ins too.
    (tmp_path / "sitecustomize.py").write_text(
        f"import ricci.targets\nricci.targets.BACK_ENDS |= {stand_ins}\n"
    )
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), str(Path(ricci.__file__).parents[1])]))
    monkeypatch.setenv("RICCI_HOME", str(tmp_path / "home"))
    report = cli.json(
        "tune", ROW_SUM, "-i", "x=float32[67, 300]", "-t", require_target(name), "--trials", "3"
    )
    (record,) = store.everything()
    assert (report["trials"], report["failures"]) == (3, []) and 0 < record.seconds <= record.default_seconds
    np.testing.assert_array_equal(ricci.op(ROW_SUM, target=name)(X), X.sum(1))


@pytest.mark.parametrize("name", _EVERY)
def test_profile(name, monkeypatch):
    monkeypatch.setattr(profiler, "roofline", lambda device: peaks.Roofline(1e9, 1e9))
    op, x = ricci.op(ROW_SUM), ricci.asarray(X, require_target(name))
    op(x)
    with ricci.profile() as profile:
        y = [op(x), op(x)][1]
    assert [(kernel.calls, 0 < kernel.seconds < 10) for kernel in profile.kernels] == [(2, True)]
    np.testing.assert_array_equal(y.numpy(), X.sum(1))


@pytest.mark.parametrize("name", ["vulkan", HIP_STAND_INS[0], METAL_STAND_IN])
def test_doctor_runs_a_kernel(cli, name, monkeypatch):
    monkeypatch.setattr(doctor, "_TARGETS", ())
    monkeypatch.setenv("RICCI_TARGET", require_target(name))
    (finding,) = cli.json("doctor")["targets"]
    assert finding["works"] and targets.find_device(name).description in finding["detail"]


def test_the_doctor_and_the_manual_claim_the_same(cli, monkeypatch):
    monkeypatch.setattr(doctor, "_examine", lambda name: doctor.Finding(name, True, "a device"))
    shown, manual = cli("doctor").out, (Path(__file__).parents[2] / "docs" / "backends.md").read_text()
    own = {name for name, home in targets.BACK_ENDS.items() if home.startswith("ricci.")}
    assert PROOFS.keys() == {*own, targets.REFERENCE}
    for name, proof in PROOFS.items():
        assert f"proved {proof}\n" in shown
        assert f"| `{name}` | {proof.level} | {proof.detail} |" in manual


def test_the_ipu_is_named_as_unsupported(cli):
    assert "does not support Graphcore's IPU" in cli.error(
        "run", ROW_SUM, "-i", "x=float32[2, 2]", "-t", "ipu"
    )
