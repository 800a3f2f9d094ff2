"""A wheel and a git URL each install and run outside the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.files import EXAMPLES, ROOT, read_results
from tests.support.processes import run_python

pytestmark = [pytest.mark.slow, pytest.mark.network]


def run_uv(*arguments):
    process = run_python("-m", "uv", *arguments, PYTHONPATH="")
    assert process.returncode == 0, process.stderr


def build_wheel():
    run_uv("build", ROOT, "--out-dir", "dist")  # builds the wheel from the source distribution
    return next(Path("dist").glob("*.whl"))


def get_git_url():
    """The URL refers to the last commit."""
    if not (ROOT / ".git").exists() or not shutil.which("git"):
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("get_requirement", [build_wheel, get_git_url])
def test_installed_package_localizes_without_torch(get_requirement, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    environment = tmp_path / "environment"
    run_uv("venv", "--python", sys.executable, environment)
    run_uv("pip", "install", "--python", environment, get_requirement())
    command = environment / "bin" / "wsoldeploy"
    (package,) = environment.glob("lib/*/site-packages/wsoldeploy")
    assert not (package.parent / "torch").exists()
    assert (package / "py.typed").exists()

    assert str(package) in subprocess.check_output([command, "info", "objects"], text=True)
    subprocess.run([command, "localize", package / "bundled/examples", "--out", "out"], check=True)
    paths_with_boxes = [record["path"] for record in read_results("out") if record["boxes"]]
    assert paths_with_boxes == sorted(path.name for path in EXAMPLES.glob("*.jpg"))
