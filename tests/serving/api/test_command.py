"""`wsoldeploy serve` as a process, and its container."""

import json
import re
import signal
import socket
import subprocess
import sys
import tomllib
from contextlib import contextmanager

import pytest

from tests.serving.api.servers import (
    RED_PNG,
    TIMEOUT_SECONDS,
    begin_request,
    connect_socket,
    create_client,
    read_response,
    start_server,
    wait_for_request_count,
    wait_until,
)
from tests.support.files import ROOT
from tests.support.processes import create_environment, run_python
from wsoldeploy.serving.api.server import open_listener

pytestmark = pytest.mark.slow

# Runs the CLI, in which importing one of the heavy packages fails.
LAUNCHER = "import sys; sys.modules.update(gradio=None, torch=None); from wsoldeploy.cli.main import main; main()"


@contextmanager
def start_process(*options):
    command = [sys.executable, "-c", LAUNCHER, "serve", "--port", "0", "--device", "cpu", *map(str, options)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, text=True, env=create_environment()) as process:
        try:
            line = process.stdout.readline()
            assert line.startswith("The API is at http://127.0.0.1:"), line or process.stderr.read()
            with create_client(line.split()[4]) as client:
                yield process, client
        finally:
            process.kill()


def is_listening(client):
    try:
        connect_socket(client).close()
    except ConnectionError:
        return False
    return True


def read_dockerfile_commands(instruction):
    """Return the JSON array of each exec-form `instruction`."""
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
    return [json.loads(array) for array in re.findall(rf"^{instruction} [^\[\n]*(\[.*\])$", text, re.MULTILINE)]


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_serve_finishes_requests_in_progress_after_signal(color_model, signal_number):
    with (
        start_process("--model", color_model, "--upload-timeout", TIMEOUT_SECONDS) as (process, client),
        begin_request(client, len(RED_PNG), RED_PNG[:10]) as connection,
    ):
        wait_for_request_count(client, 1)
        process.send_signal(signal_number)
        wait_until(lambda: not is_listening(client))
        connection.sendall(RED_PNG[10:])
        status, record, _ = read_response(connection)
        assert (status, record["label"]) == (200, "red")
        assert process.communicate(timeout=TIMEOUT_SECONDS) == ("", "")
        assert process.returncode == 0


def test_serve_applies_its_options(stain_model):
    options = ("--threshold", 0.9, "--class", "Tumor", "--mpp", 2, "--precision", "float", "--access-log")
    limits = {"max_megabytes": 3, "max_megapixels": 4, "max_windows": 5, "max_requests": 6, "upload_timeout": 70}
    limit_options = [f"--{name.replace('_', '-')}={value}" for name, value in limits.items()]
    with start_process("--model", stain_model, *options, *limit_options) as (process, client):
        model = client.get("/model").json()
        assert (model["threshold"], model["class"], model["mpp"], model["limits"]) == (0.9, "tumor", 2, limits)
        assert '"GET /model HTTP/1.1" 200' in process.stdout.readline()
        assert "the limit is 5" in client.post("/localize", content=RED_PNG).json()["error"]


def test_serve_reports_busy_port_before_loading_model(run_cli):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        result = run_cli("serve", "--port", port, "--model", "missing.onnx", expected_status=2)
    assert result.err == f"Error: Port {port} of 127.0.0.1 is in use: stop that program, or set another --port.\n"


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [(("--host", ""), "--host is empty"), (("--class", "pink"), "Invalid --class 'pink'")],
)
def test_serve_rejects_invalid_option(run_cli, color_model, options, expected_text):
    assert expected_text in run_cli("serve", "--port", 0, "--model", color_model, *options, expected_status=2).err


def test_open_listener_disables_nagle_algorithm_for_connections():
    with open_listener("127.0.0.1", 0) as listener, socket.create_connection(listener.getsockname()):
        connection, _ = listener.accept()
        with connection:
            assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_dockerfile_health_check_follows_server(color_model):
    ((_, option, script),) = read_dockerfile_commands("HEALTHCHECK")
    with start_server(color_model) as client:
        script = script.replace(":8000/", f":{client.base_url.port}/")
        assert run_python(option, script).returncode == 0
    assert run_python(option, script).returncode == 1


def test_docker_context_has_all_files_of_wheel():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    included_names = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    expected_names = {"pyproject.toml", project["project"]["readme"], *wheel["packages"], *wheel["force-include"]}
    assert expected_names <= set(included_names)
