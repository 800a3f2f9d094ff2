"""A Space's directory, installed as a Space installs it, and uploads to a mock hub."""

import base64
import hashlib
import json
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from tests.support.browser import start_demo_server
from tests.support.files import read_results, save_image
from tests.support.images import RED_BOX, create_color_image
from tests.support.processes import run_cli_process
from wsoldeploy.serving.space import list_space_requirements

COMPARISON_SCRIPT = """
from wsoldeploy.serving.demo.analysis import Analyzer
from wsoldeploy.serving.demo.controller import Controller
from wsoldeploy.serving.demo.examples import index_examples
from wsoldeploy.serving.model_pool import ModelPool
import time
controller = Controller(Analyzer(ModelPool([])), index_examples([]))
assert "TokenCut" in controller.render_initial_view()["updates"]["pseudo"]["value"]
selection = {"image": "example-0/parthenon.jpg", "model": "objects", "is_comparing": True, "clip_name": "temple"}
request = {"requested": selection, "displayed": selection, "has_result": True}
while (view := controller.update_view(request))["is_incomplete"]:
    time.sleep(0.1)
print(view["updates"]["comparison"]["value"])
"""


class MockHubHandler(BaseHTTPRequestHandler):
    """Implements the requests of an upload and a download."""

    def do_POST(self):
        body, repositories = self.rfile.read(int(self.headers["content-length"])), self.server.repositories
        url = f"http://127.0.0.1:{self.server.server_port}/me/it"
        if self.path == "/api/repos/create":
            self.send_content({"url": url}, 409 if repositories else 200)
            repositories.append(json.loads(body))
        elif "/preupload/" in self.path:
            files = [file | {"uploadMode": "regular", "shouldIgnore": False} for file in json.loads(body)["files"]]
            self.send_content({"files": files})
        elif "/commit/" in self.path:
            files = [line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"]
            self.server.files |= {file["path"]: base64.b64decode(file["content"]) for file in files}
            self.send_content({"commitUrl": f"{url}/commit/{'1' * 40}", "commitOid": "1" * 40})
        else:
            self.send_content({})

    def do_GET(self):
        content = self.server.files.get(self.path.partition("?")[0].rpartition("/")[2])
        self.send_content(content or {}, 200 if content else 404)

    do_HEAD = do_GET  # noqa: N815

    def send_content(self, content, status=200):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", len(content))
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("X-Repo-Commit", "1" * 40)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHubHandler) as server:
        server.repositories, server.files = [], {}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def run_with_hub(hub, *arguments, expected_status=0):
    variables = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HUB_CACHE": Path("hub").absolute()}
    process = run_cli_process(*arguments, **variables, HF_TOKEN="test-token")
    assert process.returncode == expected_status, process.stderr
    return process


def is_private(repository):
    return repository.get("private") or repository.get("visibility") == "private"


@pytest.mark.slow
@pytest.mark.network
def test_lite_space_runs_in_new_environment(run_cli, color_model, monkeypatch):
    from gradio_client import Client, handle_file

    example = save_image(create_color_image(), "it's mine.png")
    run_cli("space", "written", "--lite", "--model", color_model, "--example", example, expected_status=0)
    metadata = yaml.safe_load(Path("written/README.md").read_text(encoding="utf-8").split("---")[1])
    assert metadata.items() >= {"sdk": "gradio", "python_version": "3.14", "app_file": "app.py"}.items()

    # A Space installs the requirements and its own Gradio before it has the other files.
    shutil.copy("written/requirements.txt", ".")
    python = Path("environment/bin/python").absolute()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "environment"], check=True)
    install_arguments = ["install", "-q", "-r", "requirements.txt", f"gradio=={metadata['sdk_version']}"]
    subprocess.run([sys.executable, "-m", "uv", "pip", *install_arguments, "--python", python], check=True)
    monkeypatch.chdir(shutil.move("written", "space"))
    monkeypatch.setenv("PYTHONPATH", "")
    with start_demo_server("app.py", python=python, PYTHONPATH="") as url:
        client = Client(url, verbose=False, analytics_enabled=False)
        record = client.predict(handle_file(save_image(create_color_image(), "a.png")), api_name="/localize")
    assert "s mine.png" in json.dumps(client.config)
    assert record["label"] == "red"
    assert record["boxes"][0]["xyxy"] == list(RED_BOX)

    page = subprocess.check_output([python, "-X", "utf8", "-c", COMPARISON_SCRIPT], encoding="utf-8")
    assert page.count('data-state="ready"') == 7  # all but CLIP, whose stored box is for another name
    assert page.count("It needs the train extra") == 1


def test_full_space_requirements_cover_comparison_on_cpu():
    names = {line.split(">")[0] for line in list_space_requirements(lite=False)}
    assert names >= {"onnxruntime", "torch", "torchvision", "timm", "open-clip-torch", "transformers"}
    assert not names & {"gradio", "onnxruntime-gpu", "wsoldeploy"}


def test_space_does_not_overwrite_user_file(run_cli):
    Path("README.md").write_text("user data")
    assert "already contains a different README.md" in run_cli("space", ".", expected_status=2).err
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"README.md": "user data"}


@pytest.mark.slow
def test_space_push_uploads_only_its_files(hub):
    user_path = save_image(create_color_image(), "space/patient.png")
    run_with_hub(hub, "space", "space", "--push", "me/it")
    paths = {path for path in Path("space").rglob("*") if path.is_file()} - {user_path}
    assert hub.files == {path.relative_to("space").as_posix(): path.read_bytes() for path in paths}
    assert hub.repositories[0].items() >= {"type": "space", "sdk": "gradio"}.items()
    assert is_private(hub.repositories[0])
    assert "--replace" in run_with_hub(hub, "space", "space", "--push", "me/it", expected_status=2).stderr


@pytest.mark.slow
def test_published_model_loads_by_name(hub, color_model):
    run_with_hub(hub, "publish", color_model, "me/it", "--public")
    assert not is_private(hub.repositories[0])
    assert b"red, green, blue" in hub.files["README.md"]
    run_with_hub(hub, "localize", save_image(create_color_image(), "a.png"), "--model", "hf:me/it", "--out", "out")
    assert read_results("out")[0]["label"] == "red"
