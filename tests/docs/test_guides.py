"""The `sh` and `python` examples of the README and the guides, run unchanged on synthetic data and tiny networks."""

import pytest

from tests.support.guide_workspace import reduce_training_scale, write_classifier_files, write_guide_files
from tests.support.markdown import PAGES, list_cli_commands, list_code_blocks

GUIDES = [page for page in PAGES if page.startswith("docs/guides/") or page == "README.md"]
# An example that contains one of these texts is only parsed: by `test_pages.py`, or for Python, here.
SKIP_REASONS = {
    "--model imagenet": "needs the real backbones",
    "demo": "serves until it is interrupted",
    "gradio_client": "needs a running demo",
    "serve --model": "serves until it is interrupted",
    "127.0.0.1:8000": "needs a running server",
    "owner/name": "needs a Hugging Face account",
    "--ray auto": "needs a cluster",
    "export/objects.toml": "synthesizes 20,000 scenes, and downloads a backbone",
    "camelyon16.onnx": "needs the Camelyon16 folds",
}
# The files that a guide promises, other than those that a later example reads.
EXPECTED_OUTPUTS = {
    "README.md": ["results/results.csv", "results/coco.json", "detector/model.onnx", "objects.onnx"],
    "docs/guides/corrections.md": ["review/label-studio/tasks.json", "corrected/model.onnx"],
    "docs/guides/demo.md": ["my-space/app.py"],
    "docs/guides/deploy.md": [],
    "docs/guides/detector-dataset.md": ["dataset/yolo/data.yaml", "quick-dataset/yolo/val.txt", "segments/coco.json"],
    "docs/guides/evaluate.md": ["study/report.html"],
    "docs/guides/export.md": ["birds.onnx", "cam.onnx"],
    "docs/guides/histology.md": [
        "tumor/pseudo/index.html",
        "diagnosis/pseudo/index.html",
        "glands/geojson/tumor/0.png.geojson",
    ],
    "docs/guides/localize.md": ["results/index.html", "results/yolo/classes.txt", "cat-boxes.png"],
    "docs/guides/serve.md": [],
    "docs/guides/train-defects.md": ["inspection/pseudo/index.html", "findings/overlays/crack/0.png.jpg"],
    "docs/guides/train-multi-label.md": ["scene-model/pseudo/coco.json", "found/results.jsonl"],
    "docs/guides/train-objects.md": [
        "run/report.html",
        "run/pseudo/index.html",
        "search/model.onnx",
        "boxes/index.html",
    ],
    "docs/guides/train-unlabeled.md": ["detections/results.jsonl", "clusters/model.onnx"],
    "docs/guides/video.md": ["clip-results/overlays/clip.mp4.mp4", "frame-dataset/yolo/images/clip.mp4/000010.jpg"],
}
TRAINING_GUIDE = "docs/guides/train-objects.md"


def is_skipped(example):
    return any(text in example for text in SKIP_REASONS)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """The guides share one directory, as they do for a reader."""
    root = tmp_path_factory.mktemp("guides")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WSOLDEPLOY_CACHE", str(root / ".cache"))  # other tests must not find the tiny networks' outputs
        reduce_training_scale(patch)
        write_guide_files(root)
        write_classifier_files(root)
        yield root


@pytest.fixture(scope="module")
def finished_commands():
    """A command that several pages show runs once."""
    return []


@pytest.fixture
def run_command_once(workspace, finished_commands, run_cli, monkeypatch):
    monkeypatch.chdir(workspace)
    monkeypatch.setattr("logging.basicConfig", lambda: None)  # its handler would outlive the captured stderr

    def run_command(arguments):
        if arguments not in finished_commands and not is_skipped(" ".join(arguments)):
            run_cli(*arguments, expected_status=0)
            finished_commands.append(arguments)

    return run_command


def test_expected_outputs_cover_each_guide_with_examples():
    assert sorted(EXPECTED_OUTPUTS) == [page for page in GUIDES if list_code_blocks(page, "sh", "python")]


@pytest.mark.parametrize("text", SKIP_REASONS)
def test_skip_reason_matches_an_example(text):
    assert any(text in script for page in GUIDES for _, script in list_code_blocks(page, "sh", "python"))


@pytest.mark.slow
@pytest.mark.network
@pytest.mark.parametrize("page", EXPECTED_OUTPUTS)
def test_guide_examples_run(page, workspace, run_command_once, caplog):
    caplog.set_level("WARNING", "wsoldeploy")  # restores the level, which an example changes
    blocks, variables = list_code_blocks(page, "sh", "python"), {}
    if any("run/" in script for _, script in blocks):
        run_command_once(list_cli_commands(list_code_blocks(TRAINING_GUIDE, "sh")[0][1])[0])

    for language, script in blocks:
        if language == "sh":
            for arguments in list_cli_commands(script):
                run_command_once(arguments)
        else:
            code = compile(script, page, "exec")
            if not is_skipped(script):
                exec(code, variables)

    assert [name for name in EXPECTED_OUTPUTS[page] if not (workspace / name).is_file()] == []
