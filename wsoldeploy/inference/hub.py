"""Downloads from, and uploads to, the Hugging Face Hub. Its client is slow to import, so each function imports it."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from wsoldeploy.inference.manifest import HubWeights
from wsoldeploy.utils.cache import get_cache_directory
from wsoldeploy.utils.errors import InputError, ModelError, RuntimeEnvironmentError, format_exception
from wsoldeploy.utils.files import compute_sha256

HUB_PREFIX = "hf:"
MODEL_FILENAME = "model.onnx"
DATA_SUFFIX = ".data"  # appended to a model's file name, for its external data

_MAIN_REVISION = "main"
# Release 0.1.0 stored no revision. These are the commits of its backbones, by the SHA-256 of the weights file.
_REVISIONS_BY_SHA256 = {
    "dca70548ecd7b03ffba6172c4db403014511b5ee6073f9fca72ba9e6e602a25d": "c04b5193082a8d5b0c4856c7937384a48136c5de",
    "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb": "767268603ca0cb0bfe326fa87277f19c419566ef",
}
_UPLOAD_HINTS_BY_STATUS = {
    402: "The account's plan does not cover this repository: check its billing settings and storage quota",
    409: "The repository exists: set `replace` to write into it",
}


def download_file(repository: str, filename: str, hint: str, revision: str = _MAIN_REVISION) -> Path:
    """Return the file's path in the Hub cache, after a check for updates. `hint` ends the error message."""
    import huggingface_hub

    try:
        if not _find_cached_file(repository, filename, revision):
            # Offline, this fails immediately, while the download would retry for half a minute.
            huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(repository, filename, revision=revision))
        return Path(huggingface_hub.hf_hub_download(repository, filename, revision=revision))
    except Exception as error:  # the Hub client, its HTTP library and the OS have separate exception types
        if access_hint := format_access_hint(error):
            hint = access_hint
        elif _get_http_status(error) in (401, 403) or isinstance(error, huggingface_hub.errors.RepositoryNotFoundError):
            hint = f"If the repository is private or gated, log in with 'hf auth login'. {hint}"
        url = f"https://huggingface.co/{repository}/resolve/{revision}/{filename}"
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise RuntimeEnvironmentError(f"Could not download {url} ({cause}). {hint}") from error


def format_access_hint(error: BaseException | None) -> str | None:
    """Return how to get access if a gated repository caused `error`, which other libraries may have wrapped."""
    from huggingface_hub.errors import GatedRepoError

    while error and not isinstance(error, GatedRepoError):
        error = error.__cause__
    if not isinstance(error, GatedRepoError):
        return None
    repository_url, separator, _ = str(error.response.url).partition("/resolve/")
    return (
        f"The repository is gated: request access at {repository_url if separator else 'its page on the Hub'}, and "
        "wait for approval. Then run 'hf auth login' or set HF_TOKEN, with a token that can read gated repositories."
    )


def download_model(name: str, filename: str = MODEL_FILENAME) -> Path:
    """Download a file of the model `hf:owner/repo` or `hf:owner/repo@revision`."""
    repository, _, revision = name.removeprefix(HUB_PREFIX).partition("@")
    hint = "Check the name and the network, or download the file yourself and pass its path."
    return download_file(repository, filename, hint, revision or _MAIN_REVISION)


def fetch_backbone_weights(weights: HubWeights) -> Path:
    """Return a file that has the expected SHA-256. The network is used only if no local copy has it."""
    manual_path = get_cache_directory() / "backbones" / f"{Path(weights.repository).name}.safetensors"
    if manual_path.is_file():
        return _verify_weights(manual_path, weights, "Delete it and run again.")
    pinned_revision = weights.revision or _REVISIONS_BY_SHA256.get(weights.sha256)
    for revision in filter(None, (pinned_revision, _MAIN_REVISION)):
        path = _find_cached_file(weights.repository, weights.filename, revision)
        if path and compute_sha256(path) == weights.sha256:
            return path
    manual_path.parent.mkdir(parents=True, exist_ok=True)  # so that a plain copy follows the hint
    hint = f"Download it on another machine, save it here as {manual_path} and run again."
    if pinned_revision:
        try:
            path = download_file(weights.repository, weights.filename, hint, pinned_revision)
        except RuntimeEnvironmentError:
            with suppress(RuntimeEnvironmentError, ModelError):  # a mirror may serve only the main branch
                return _verify_weights(download_file(weights.repository, weights.filename, hint), weights, "")
            raise
        return _verify_weights(path, weights, "Delete it and run again.")
    hint_if_changed = f"If the repository has changed, save the earlier file as {manual_path}."
    return _verify_weights(download_file(weights.repository, weights.filename, hint), weights, hint_if_changed)


def validate_repository_name(repository: str) -> None:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repository, re.ASCII):
        raise InputError(f"A repository name must have the form owner/name, not '{repository}'.")


def upload_files(
    files: Mapping[str, Path | bytes],
    repository: str,
    repository_type: Literal["model", "space"],
    *,
    public: bool,
    replace: bool,
) -> str:
    """Upload `files`, and return the URL. An existing repository needs `replace`, and keeps its visibility."""
    from huggingface_hub import CommitOperationAdd, HfApi

    validate_repository_name(repository)
    api, sdk = HfApi(), "gradio" if repository_type == "space" else None
    try:
        url = api.create_repo(
            repository, repo_type=repository_type, private=not public, exist_ok=replace, space_sdk=sdk
        )
        operations = [CommitOperationAdd(name, content) for name, content in files.items()]
        api.create_commit(repository, operations, repo_type=repository_type, commit_message="Upload with wsoldeploy")
    except Exception as error:  # the Hub client, its HTTP library and the OS have separate exception types
        status = _get_http_status(error)
        hint = _UPLOAD_HINTS_BY_STATUS.get(status, "Check 'hf auth login' and the network")
        if status == 402 and repository_type == "space":
            hint = "This Space needs a paid Hugging Face plan: free accounts get only ZeroGPU Spaces, on older Pythons"
        error_type = InputError if status == 409 else RuntimeEnvironmentError
        raise error_type(f"Could not upload to {repository} ({format_exception(error)}). {hint}.") from error
    return str(url)


def _find_cached_file(repository: str, filename: str, revision: str) -> Path | None:
    import huggingface_hub

    path = huggingface_hub.try_to_load_from_cache(repository, filename, revision=revision)
    return Path(path) if isinstance(path, str) else None


def _verify_weights(path: Path, weights: HubWeights, hint: str) -> Path:
    if compute_sha256(path) != weights.sha256:
        raise ModelError(
            f"{path.resolve()} is not the {weights.filename} of {weights.repository} that this model requires "
            f"(SHA-256 {weights.sha256}). {hint}"
        )
    return path


def _get_http_status(error: Exception) -> int:
    return int(getattr(getattr(error, "response", None), "status_code", 0))
