"""Fixtures for every target, a cache of the tests' own, and reproducible random examples.

RICCI_TEST_EFFORT=20 runs the slowest cases too, and twenty times the random examples. RICCI_TEST_SEED=7 runs
other ones. RICCI_TEST_TARGETS="vulkan opencl" gives those targets to every test that takes one.
"""

import gc
import os
import shutil
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from ricci import targets
from tests.support.effort import EFFORT
from tests.support.platforms import PLATFORMS, SHARES, SUITE, is_chosen
from tests.support.toolchains import (
    COMPILED_TARGETS,
    STAND_IN,
    STAND_IN_BACK_ENDS,
    require_target,
)

targets.BACK_ENDS |= STAND_IN_BACK_ENDS

_NAMED_TARGETS = os.environ.get("RICCI_TEST_TARGETS", "").split()
_SEED = os.environ.get("RICCI_TEST_SEED")
settings.register_profile(
    "ricci",
    max_examples=round(100 * EFFORT),
    derandomize=_SEED is None,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("ricci")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "gpu: needs a CUDA device")
    config.addinivalue_line("markers", "platform(name): the conformance suite on a further platform")
    if _SEED is not None:
        config.option.hypothesis_seed = _SEED
    if hasattr(config, "workerinput"):  # a worker inherits the environment of the main process
        return
    folder, environment = tempfile.mkdtemp(prefix="ricci-tests-"), pytest.MonkeyPatch()
    for variable in ("RICCI_CACHE_DIR", "RICCI_HOME", "POCL_CACHE_DIR"):
        environment.setenv(variable, os.path.join(folder, variable.lower()))
    for variable in ("RICCI_TARGET", "RICCI_DEBUG"):
        environment.delenv(variable, raising=False)
    environment.setenv("OMP_WAIT_POLICY", "passive")  # spinning threads would take the other workers' cores
    if EFFORT <= 1:  # PoCL would compile each kernel twice, and vectorise it
        environment.setenv("POCL_WORK_GROUP_SPECIALIZATION", "0")
        environment.setenv("POCL_WORK_GROUP_METHOD", "loops")
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    config.add_cleanup(environment.undo)


def pytest_runtest_setup(item: pytest.Item) -> None:
    settings.load_profile("ricci")  # PyTorch's test library loads its own when it is imported
    if item.get_closest_marker("gpu"):
        require_target("cuda")


def pytest_runtest_logfinish() -> None:
    """What outlives a test is not scanned again. Late in a run, a full collection would take seconds."""
    gc.collect()
    gc.freeze()


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Every platform runs the conformance suite. The other tests need only one target of each kind."""
    conforms = metafunc.definition.nodeid.startswith(SUITE)
    compiled = _NAMED_TARGETS or [*COMPILED_TARGETS, *(PLATFORMS if conforms else ())]
    marked = [pytest.param(name, marks=_marks(name)) for name in compiled]
    given = {n.strip() for m in metafunc.definition.iter_markers("parametrize") for n in _names(m.args[0])}
    for fixture, more in (("target", [targets.REFERENCE] * (not _NAMED_TARGETS)), ("compiled_target", [])):
        if fixture in metafunc.fixturenames and fixture not in given:
            metafunc.parametrize(fixture, more + marked, indirect=True)


def _marks(name: str) -> list[pytest.MarkDecorator]:
    is_sampled = name in SHARES and not _NAMED_TARGETS
    return [pytest.mark.gpu] * (name == "cuda") + [pytest.mark.platform(name)] * is_sampled


def _names(argnames):
    return argnames.split(",") if isinstance(argnames, str) else argnames


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    chosen = [all(is_chosen(item.nodeid, *m.args) for m in item.iter_markers("platform")) for item in items]
    config.hook.pytest_deselected(items=[item for item, runs in zip(items, chosen) if not runs])
    items[:] = [item for item, runs in zip(items, chosen) if runs]


@pytest.fixture
def target(request: pytest.FixtureRequest) -> str:
    return require_target(request.param)


@pytest.fixture
def compiled_target(request: pytest.FixtureRequest) -> str:
    return require_target(request.param)


# Hopper's instructions, and Ampere's, which later GPUs run too.
_WITH_MATRIX_UNITS = [f"{STAND_IN}:sm_90a", f"{STAND_IN}:sm_80"]
_WITH_MATRIX_UNITS += [pytest.param(name, marks=pytest.mark.gpu) for name in ("cuda", "cuda:sm_80")]


@pytest.fixture(params=_WITH_MATRIX_UNITS)
def matrix_target(request: pytest.FixtureRequest) -> str:
    return require_target(request.param)


@pytest.fixture
def exact_convolutions():
    """Not through `allow_tf32`, which PyTorch's test library forbids once it is imported."""
    cudnn = pytest.importorskip("torch").backends.cudnn
    before = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"
    yield
    cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = before
