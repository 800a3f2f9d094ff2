"""Running the CLI in a subprocess, measuring it, and printing Markdown tables. Linux only."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

_COMMAND = sys.executable, "-P", "-m", "wsoldeploy"  # PYTHONPATH selects another checkout


class ResourceUsage(NamedTuple):
    seconds: float
    peak_megabytes: float


def measure_command(*arguments: object, **environment: str) -> ResourceUsage:
    """Run `wsoldeploy` with `arguments`, and exit with its output if it fails."""
    command = [*_COMMAND, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output:
        start_time = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        if status:
            output.seek(0)
            sys.exit(output.read())
    return ResourceUsage(seconds, usage.ru_maxrss * 1024 / 1e6)


def measure_localize(input_path: Path, output_directory: Path, *options: str, **environment: str) -> ResourceUsage:
    return measure_command("localize", input_path, "--out", output_directory, *options, **environment)


def run_evaluate(*arguments: object) -> dict[str, Any]:
    command = [*_COMMAND, "evaluate", *map(str, arguments), "--json"]
    process = subprocess.run(command, capture_output=True, text=True)
    return json.loads(process.stdout) if process.returncode == 0 else sys.exit(process.stderr)


@contextmanager
def start_demo() -> Iterator[str]:
    """Run the demo on loopback, and yield its URL."""
    with subprocess.Popen([*_COMMAND, "demo", "--host", "127.0.0.1"], stdout=subprocess.PIPE, text=True) as process:
        try:
            urls = [word for word in process.stdout.readline().split() if word.startswith("http://")]
            yield urls[0] if urls else sys.exit("The demo did not start.")
        finally:
            process.terminate()


def print_header(*headings: str) -> None:
    print_row(*headings)
    print("|---" * len(headings) + "|")


def print_row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)
