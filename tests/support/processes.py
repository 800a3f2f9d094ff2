"""Running Python and the CLI in a subprocess."""

import os
import subprocess
import sys

from tests.support.files import ROOT


def create_environment(**variables):
    return {**os.environ, "PYTHONPATH": str(ROOT), **{name: str(value) for name, value in variables.items()}}


def run_python(*arguments, **variables):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=create_environment(**variables), timeout=300)


def run_cli_process(*arguments, **variables):
    return run_python("-m", "wsoldeploy", *arguments, **variables)
