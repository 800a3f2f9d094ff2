"""`localize --ray` on a local Ray instance, in a network namespace that has only loopback."""

import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.files import ROOT, write_lines
from tests.support.output_directories import (
    LEFT_BOX,
    OUTPUT,
    append_bytes,
    list_reported_files,
    read_visible_files,
    write_input,
)
from tests.support.processes import create_environment

NAMESPACE_COMMAND = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
# As /proc/net/tcp writes them.
LOOPBACK_ADDRESSES = {"0100007F", "00000000000000000000000001000000", "0000000000000000FFFF00000100007F"}

# Each Python process of Ray imports this. It blocks non-loopback connections, and kills the first reader of 40.png.
AUDIT_HOOK = """
import os, sys

def audit_event(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        address = arguments[1] if event == "socket.connect" else arguments
        if isinstance(address, tuple) and address[0] not in ("127.0.0.1", "::1", "localhost", None):
            open({directory!r} + "/blocked", "a").write(repr(address))
            raise OSError("only loopback is allowed")
    if event == "open" and str(arguments[0]).endswith("/40.png") and not os.path.exists({directory!r} + "/killed"):
        open({directory!r} + "/killed", "w").close()
        os.kill(os.getpid(), 9)

sys.addaudithook(audit_event)
"""


@pytest.fixture
def run_in_namespace(tmp_path):
    """Return a function that runs the CLI, and returns its status, its output and its listening addresses."""
    if not shutil.which("unshare") or subprocess.run([*NAMESPACE_COMMAND, "true"], capture_output=True).returncode:
        pytest.skip("network namespaces are unavailable")
    write_lines("hook/sitecustomize.py", AUDIT_HOOK.format(directory=str(tmp_path)))
    environment = create_environment(PYTHONPATH=f"{tmp_path / 'hook'}{os.pathsep}{ROOT}", HOME=tmp_path)

    def run_command(*arguments):
        command = [*NAMESPACE_COMMAND, sys.executable, "-m", "wsoldeploy", *map(str, arguments)]
        with open("output.txt", "w") as log:
            process = subprocess.Popen(command, env=environment, start_new_session=True, stdout=log, stderr=log)
        addresses = collect_listening_addresses(process)
        return process.returncode, Path("output.txt").read_text(), addresses

    return run_command


def collect_listening_addresses(process, timeout=300):
    addresses, deadline = set(), time.monotonic() + timeout
    while process.poll() is None:
        if time.monotonic() > deadline:
            os.killpg(process.pid, signal.SIGKILL)
        with suppress(OSError):  # the process may have exited
            if os.readlink(f"/proc/{process.pid}/ns/net") != os.readlink("/proc/self/ns/net"):
                for table in Path(f"/proc/{process.pid}/net").glob("tcp*"):
                    rows = [line.split() for line in table.read_text().splitlines()[1:]]
                    addresses |= {row[1].split(":")[0] for row in rows if row[3] == "0A"}
        time.sleep(0.2)
    return addresses


@pytest.mark.slow
def test_ray_matches_local_rerun_after_worker_kill(run_localize, run_in_namespace, color_model):
    options = ("--save", "overlays", "--format", "csv,coco")
    for index in range(70):
        write_input(f"{index}.png", LEFT_BOX)
    Path("in/corrupt.png").write_text("not an image")
    run_localize(*options, expected_status=1)
    for index in range(5, 70):
        write_input(f"{index}.png", (index, 8, index + 30, 40))
    edited_files = {"overlays/9.png.jpg": append_bytes(OUTPUT / "overlays/9.png.jpg")}
    run_localize(*options, output="expected", expected_status=1)

    arguments = ("localize", "in", "--model", color_model, "--device", "cpu", "--ray", "--out", OUTPUT)
    status, output, addresses = run_in_namespace(*arguments)
    assert status == 1, output
    assert "70 done, 1 failed" in output
    assert "Reused   5 " in output
    assert list_reported_files(output) == list(edited_files)
    assert read_visible_files() == read_visible_files("expected") | edited_files
    assert Path("killed").exists()
    assert not Path("blocked").exists(), Path("blocked").read_text()
    assert addresses
    assert addresses <= LOOPBACK_ADDRESSES


def test_ray_client_address_is_rejected_before_any_write(run_localize):
    write_input("a.png")
    with socket.create_server(("127.0.0.1", 0)) as server:
        result = run_localize("--ray", f"ray://127.0.0.1:{server.getsockname()[1]}", expected_status=2)
        assert select.select([server], [], [], 0)[0] == []
    assert "--ray cannot be a ray:// client address" in result.err
    assert not OUTPUT.exists()
