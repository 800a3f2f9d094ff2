"""Downloads and uploads, with a mock of the Hub client."""

import hashlib
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import create_autospec

import huggingface_hub
import numpy as np
import onnx
import pytest
from safetensors.numpy import save as serialize_tensors

from wsoldeploy import InputError, ModelError, RuntimeEnvironmentError
from wsoldeploy.inference.graph.serialization import serialize_model, serialize_standalone_model
from wsoldeploy.inference.hub import fetch_backbone_weights, upload_files
from wsoldeploy.inference.manifest import HubWeights
from wsoldeploy.inference.model_card import publish_model
from wsoldeploy.inference.model_file import load_model_file

REPOSITORY, FILENAME, COMMIT = "owner/backbone", "model.safetensors", "a" * 40
CONTENT = b"weights"
WEIGHTS = HubWeights(
    repository=REPOSITORY, filename=FILENAME, sha256=hashlib.sha256(CONTENT).hexdigest(), revision=COMMIT, tensors={}
)


class HttpError(Exception):
    def __init__(self, status_code):
        super().__init__(f"HTTP {status_code}")
        self.response = SimpleNamespace(status_code=status_code)


class MockHub:
    """Serves `contents`, whose keys are a repository and a revision, into a cache of snapshot directories."""

    def __init__(self):
        self.contents, self.cached_paths, self.requested_revisions = {}, {}, []
        self.main_commit, self.error = "b" * 40, HttpError(404)

    def download_file(self, repository, filename, revision):
        self.requested_revisions.append(revision)
        if (repository, revision) not in self.contents:
            raise self.error
        path = Path("snapshots", self.main_commit if revision == "main" else revision, filename)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(self.contents[repository, revision])
        self.cached_paths[repository, revision] = str(path)
        return str(path)

    def find_cached_file(self, repository, filename, revision):
        return self.cached_paths.get((repository, revision))


@pytest.fixture
def hub(monkeypatch):
    mock_hub = MockHub()
    monkeypatch.setenv("WSOLDEPLOY_CACHE", "cache")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", mock_hub.download_file)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", mock_hub.find_cached_file)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", lambda url: None)
    return mock_hub


@pytest.fixture
def hub_api(monkeypatch):
    api = create_autospec(huggingface_hub.HfApi, instance=True)
    monkeypatch.setattr(huggingface_hub, "HfApi", lambda: api)
    return api


@pytest.mark.parametrize(("name", "revision"), [("hf:owner/repo", "main"), ("hf:owner/repo@v2", "v2")])
def test_load_model_file_downloads_revision(hub, color_model, name, revision):
    hub.contents["owner/repo", revision] = color_model.read_bytes()
    assert load_model_file(name).manifest.name == "colors"
    assert hub.requested_revisions == [revision]


@pytest.mark.parametrize(
    ("error", "suggests_login"),
    [(HttpError(401), True), (HttpError(403), True), (HttpError(404), False), (ConnectionError(), False)],
)
def test_download_error_suggests_login_only_if_unauthorized(hub, error, suggests_login):
    hub.error = error
    with pytest.raises(RuntimeEnvironmentError, match=r"download \S+/owner/repo/resolve/v2/model\.onnx") as error_info:
        load_model_file("hf:owner/repo@v2")
    assert ("hf auth login" in str(error_info.value)) is suggests_login


def test_fetch_uses_stored_revision_after_main_changed(hub):
    hub.contents = {(REPOSITORY, COMMIT): CONTENT, (REPOSITORY, "main"): b"new weights"}
    assert fetch_backbone_weights(WEIGHTS).read_bytes() == CONTENT
    assert hub.requested_revisions == [COMMIT]


def test_fetch_falls_back_to_main_if_revision_is_unavailable(hub):
    hub.contents[REPOSITORY, "main"] = CONTENT
    assert fetch_backbone_weights(WEIGHTS).read_bytes() == CONTENT
    assert hub.requested_revisions == [COMMIT, "main"]


def test_fetch_reports_stored_revision_if_main_differs(hub):
    hub.contents[REPOSITORY, "main"] = b"new weights"
    with pytest.raises(RuntimeEnvironmentError, match=f"resolve/{COMMIT}/{FILENAME}"):
        fetch_backbone_weights(WEIGHTS)


def test_fetch_without_revision_explains_changed_repository(hub):
    hub.contents[REPOSITORY, "main"] = b"new weights"
    with pytest.raises(ModelError, match="If the repository has changed, save the earlier file as"):
        fetch_backbone_weights(WEIGHTS.model_copy(update={"revision": None}))


@pytest.mark.parametrize("revision", [COMMIT, "main"])
def test_fetch_makes_no_request_if_cached(hub, revision):
    hub.contents[REPOSITORY, revision] = CONTENT
    expected_path = fetch_backbone_weights(WEIGHTS)
    hub.requested_revisions.clear()
    assert fetch_backbone_weights(WEIGHTS) == expected_path
    assert hub.requested_revisions == []


def test_fetch_rejects_corrupt_download(hub):
    hub.contents[REPOSITORY, COMMIT] = b"weightS"
    with pytest.raises(ModelError, match="Delete it and run again"):
        fetch_backbone_weights(WEIGHTS)


def test_serialize_model_stores_revision_and_restores_hub_weights(hub, color_model):
    matrix = np.arange(6, dtype=np.float32).reshape(2, 3)
    hub.contents[REPOSITORY, "main"] = serialize_tensors({"weight": matrix})
    model = onnx.load(color_model)
    model.graph.initializer.append(onnx.numpy_helper.from_array(matrix.T, "transposed_weight"))
    Path("model.onnx").write_bytes(serialize_model(model, load_model_file(color_model).manifest, [REPOSITORY]).content)
    model_file = load_model_file("model.onnx")
    assert model_file.manifest.hub_weights.revision == hub.main_commit
    assert onnx.load("model.onnx").graph.initializer[-1].raw_data == b""

    standalone = serialize_standalone_model(model_file)
    assert standalone.manifest.hub_weights is None
    restored_tensor = onnx.load_from_string(standalone.content).graph.initializer[-1]
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(restored_tensor), matrix.T)


@pytest.mark.parametrize(
    ("status", "repository_type", "error_type", "message"),
    [
        (402, "model", RuntimeEnvironmentError, "billing settings"),
        (402, "space", RuntimeEnvironmentError, "needs a paid Hugging Face plan"),
        (409, "model", InputError, "set `replace`"),
        (401, "model", RuntimeEnvironmentError, "hf auth login"),
    ],
)
def test_upload_error_has_hint_for_status(hub_api, status, repository_type, error_type, message):
    hub_api.create_repo.side_effect = HttpError(status)
    with pytest.raises(error_type, match=message) as error_info:
        upload_files({}, "owner/repo", repository_type, public=False, replace=False)
    assert ("login" in str(error_info.value)) is (status == 401)


def test_upload_rejects_invalid_repository_name(hub_api):
    with pytest.raises(InputError, match="owner/name, not 'repo'"):
        upload_files({}, "repo", "model", public=False, replace=False)
    hub_api.create_repo.assert_not_called()


def test_publish_model_uploads_model_and_card(hub_api, color_model):
    publish_model(load_model_file(color_model), "owner/repo", public=False, replace=False)
    hub_api.create_repo.assert_called_once_with(
        "owner/repo", repo_type="model", private=True, exist_ok=False, space_sdk=None
    )
    contents = {
        operation.path_in_repo: operation.path_or_fileobj for operation in hub_api.create_commit.call_args[0][1]
    }
    assert list(contents) == ["model.onnx", "README.md"]
    assert b"--model hf:owner/repo" in contents["README.md"]
    assert b"| Classes | red, green, blue |" in contents["README.md"]
