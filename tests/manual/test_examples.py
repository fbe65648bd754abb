"""Every block of README.md and docs/. `reader.py` has the rules, and `accounts.py` the exceptions."""

import os
import struct
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

from ricci import targets
from ricci.aot.architectures import X86_64, host_machine
from ricci.cli import timing
from ricci.runtime import offers
from tests.manual.accounts import ACCOUNTS, Runs, account_of
from tests.manual.pages import PAGES, ROOT, examples, steps
from tests.manual.reader import Reader
from tests.support.effort import EFFORT
from tests.support.homes import home  # noqa: F401
from tests.support.toolchains import require_target

torch = pytest.importorskip("torch")

from examples import mnist  # noqa: E402

_REGISTERS_A_DEVICE = ROOT / "docs" / "device.md"
_FOR_X86 = ("c-interface.md", "packages.md")
_ON_HOPPER = {account.page for account in ACCOUNTS if account.runs is Runs.ON_HOPPER}
_WITH_EXAMPLES = [page for page in PAGES if examples(page) and page != _REGISTERS_A_DEVICE]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """It has the repository's `examples`, and a tiny data set. What a page registers is forgotten."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "digits").mkdir()
    for part in mnist.PARTS:
        array = np.random.default_rng(0).integers(0, 3, (256, 8, 8) if "images" in part else 256, np.uint8)
        header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
        (tmp_path / "digits" / part).write_bytes(header + array.tobytes())
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("RICCI_TARGET", "cpu")
    monkeypatch.setattr(offers, "_offers", {})
    monkeypatch.setattr(timing, "_WARM_UP_SECONDS", 0)
    monkeypatch.setattr(timing, "_MEASURING_SECONDS", 0)
    torch.manual_seed(0)
    with mock.patch.dict(targets.BACK_ENDS):
        yield tmp_path


@pytest.mark.parametrize("page", _WITH_EXAMPLES, ids=lambda page: page.stem)
def test_page(page):
    if page.name in _FOR_X86 and host_machine() != X86_64:
        pytest.skip("its paths are those of x86-64")
    Reader().follow(page)


def test_the_page_that_registers_a_torch_device():
    """A process can have only one, and keeps it. An ordinary run only checks that block."""
    if EFFORT <= 1:
        return Reader().follow(_REGISTERS_A_DEVICE)
    require_target("vulkan")
    paths = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
    command = [sys.executable, "-m", "tests.manual.reader", _REGISTERS_A_DEVICE]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("name", sorted(_ON_HOPPER))
def test_page_on_hopper(name):
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("this needs Hopper, and a build of PyTorch for CUDA")
    Reader(has_hopper=True).follow(ROOT / "docs" / name)


def test_every_account_is_of_a_step():
    used = [account_of(step) for page in PAGES for step in steps(page)]
    assert [account for account in ACCOUNTS if account not in used] == []


def test_what_does_not_always_run_says_why_and_names_a_real_test():
    for account in ACCOUNTS:
        assert account.runs is Runs.ALWAYS or account.why, account
        if account.elsewhere:
            path, name = account.elsewhere.split("::")
            assert f"def {name}(" in (ROOT / path).read_text(), account


def test_a_later_step_uses_every_file():
    for found in map(steps, PAGES):
        for place, step in enumerate(found):
            if step.file:
                uses = step.file, f'"{step.file.removesuffix(".py")}"'
                assert any(use in later.text for later in found[place + 1 :] for use in uses), step


@pytest.mark.parametrize(
    ("blocks", "complaint"),
    [
        ("```rust\nfn main() {}\n```", "needs an account"),
        ("```\ny[N] = x[N]\n```", "needs an account"),
        ("    indented = 1", "needs an account"),
        ("```text\nno one's output\n```", "needs an account"),
        ("```ricci\ny[N] = x[N]\n```", "needs an account"),
        ("```sh\necho 1\necho 2 && true\n```", "needs an account"),
        ("```python\nprint(1)\n```\n```text\n2\n```", "It printed"),
        ("```python\npass\n```\n```text\nRangeError: ...\n```", "It printed"),
        ("```python\nimport ricci\nricci.op('y[N] =')\n```", "line 1"),
        ("```sh\nricci run 'y[N] ='\n```", "exit status is 1"),
        ("```sh\npip install '.[fortran]'\n```", "no such extra"),
        ("```sh\npython -m benchmarks.planning --no-such-flag\n```", "2"),
        ("```sh\npython -m pytest tests/absent\n```", "tests/absent"),
    ],
    ids=range(13),
)
def test_a_wrong_or_unaccounted_block_fails(blocks, complaint, folder):
    (page := folder / "page.md").write_text(f"# Page\n\n{blocks}\n")
    with pytest.raises((Exception, SystemExit)) as raised:
        Reader().follow(page)
    assert complaint in str(raised.value)
