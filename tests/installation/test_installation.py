"""Install the package as its users do, and run the README's example outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.examples import ROOT, script

pytestmark = pytest.mark.slow

UV = ROOT / ".tools" / "bin" / "uv"
WHERE = "import mlxgp_pymc; print(mlxgp_pymc.__file__)"
EACH_DEPENDENCY = """
import pyarrow, mlxgp_pymc as mx
data = pyarrow.Table.from_pandas(mx.datasets.motorcycle())
model = mx.MLxGP(data, "times", "accel", ["A", "B"])
model.sample(20, tune=20, chains=1).save("draws.nc")
print(mx.compare(model.fit(), mx.load("draws.nc")), mx.cross_validate(model, folds=2))
"""


def run(*command, cwd, **variables):
    environment = os.environ | {"MPLBACKEND": "Agg"} | variables
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(requirement, folder, *options):
    """A new environment with `requirement` and, by default, the newest dependencies."""
    python = folder / "env" / "bin" / "python"
    run(UV, "venv", "--python", sys.executable, "env", cwd=folder)
    run(UV, "pip", "install", "--python", python, "--upgrade", *options, requirement, cwd=folder)
    return python


def run_the_readme(python, folder, wrapper=(), **variables):
    example = script(ROOT / "README.md")
    assert "mx.MLxGP(" in example
    (folder / "example.py").write_text(example, encoding="utf-8")
    run(*wrapper, python, "example.py", cwd=folder, **variables)
    assert run(python, "-c", WHERE, cwd=folder).startswith(str(folder))


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """What is committed, and nothing else."""
    folder = tmp_path_factory.mktemp("clone")
    run("git", "clone", ROOT, ".", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(clone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(UV, "build", "--python", sys.executable, "--out-dir", folder, cwd=clone)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_the_whole_package_and_nothing_else(wheel, clone):
    packed = zipfile.ZipFile(wheel).namelist()
    source = run("git", "ls-files", "mlxgp_pymc", cwd=clone).split()
    assert {name for name in packed if ".dist-info/" not in name} == set(source)
    assert "mlxgp_pymc/py.typed" in packed
    assert any(name.endswith("LICENSE") for name in packed)


def test_from_a_wheel_in_a_read_only_folder(wheel, tmp_path):
    python = install(wheel, tmp_path)
    files = set((tmp_path / "env").rglob("*"))
    folders = {path: path.stat().st_mode for path in files if path.is_dir()}
    # Root ignores permissions, so it runs the example without that privilege.
    wrapper = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    try:
        for folder in folders:
            folder.chmod(0o555)
        run_the_readme(python, tmp_path, wrapper, XDG_CACHE_HOME=str(tmp_path / "cache"))
    finally:
        for folder, mode in folders.items():
            folder.chmod(mode)
    assert not list((tmp_path / "env").rglob("*.nbi"))
    assert list((tmp_path / "cache").rglob("*.nbi")), "numba kept nothing in the user's cache"


def test_on_the_lowest_declared_versions(clone, tmp_path):
    declared = "--resolution", "lowest-direct", "--requirements", clone / "pyproject.toml"
    python = install(clone, tmp_path, *declared)
    run_the_readme(python, tmp_path)
    run(python, "-c", EACH_DEPENDENCY, cwd=tmp_path)


def test_from_a_git_url(clone, tmp_path):
    run_the_readme(install(f"git+{clone.as_uri()}", tmp_path), tmp_path)


@pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba")
def test_from_the_environment_file(clone, tmp_path):
    prefix = tmp_path / "env"
    run("micromamba", "create", "--yes", "--prefix", prefix, "--file", "environment.yml", cwd=clone)
    run_the_readme(prefix / "bin" / "python", tmp_path)
