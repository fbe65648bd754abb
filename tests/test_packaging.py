"""Installs Ricci as users do, and uses it outside the checkout. Dependencies are borrowed, not fetched."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

import ricci

ROOT = Path(__file__).parent.parent


def output_of(*command, cwd):
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH" and not k.startswith("GIT_")}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(project):
    # `build` makes the wheel from a source distribution, so this tests both.
    output_of(sys.executable, "-m", "build", "--no-isolation", cwd=project)
    (built,) = project.glob("dist/*.whl")
    assert built.name == f"ricci-{ricci.__version__}-py3-none-any.whl"
    return str(built)


def git_url(project):
    settings = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        output_of("git", *settings, *command, cwd=project)
    return f"git+{project.as_uri()}"


@pytest.mark.parametrize("distribute", [wheel, git_url])
def test_installed_package_works_outside_the_checkout(tmp_path, distribute):
    project, home = tmp_path / "project", tmp_path / "environment"
    shutil.copytree(ROOT / "src", project / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, project)
    requirement = distribute(project)

    venv.create(home, symlinks=os.name != "nt")
    paths = sysconfig.get_paths("venv", vars={"base": str(home), "platbase": str(home)})
    packages, scripts = Path(paths["purelib"]), Path(paths["scripts"])
    # Python does not read the .pth files of a folder added this way, so an editable Ricci stays out.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    install = ["pip", "install", "--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    output_of(scripts / "python", "-m", *install, "--no-compile", requirement, cwd=tmp_path)
    shutil.rmtree(project, ignore_errors=True)

    location = output_of(scripts / "python", "-c", "import ricci; print(ricci.__file__)", cwd=tmp_path)
    assert Path(location.strip()).parent.samefile(packages / "ricci")
    assert (packages / "ricci" / "py.typed").exists()
    arguments = ["run", "y[N] +=! x[N, C]", "-i", "x=float32[8, 40]", "--check", "--json", "--repeats=1"]
    for command in ([scripts / "ricci"], [scripts / "python", "-m", "ricci"]):
        assert json.loads(output_of(*command, *arguments, cwd=tmp_path))["check"]["passed"]


def test_import_needs_numpy_only(tmp_path):
    script = (
        "import sys, numpy; before = set(sys.modules); import ricci;"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before})"
    )
    imported = set(output_of(sys.executable, "-c", script, cwd=tmp_path).split())
    assert imported - sys.stdlib_module_names - {"numpy"} == {"ricci"}
