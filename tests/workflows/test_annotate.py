"""`annotate` through the API and the CLI, with a stub in place of the source's network."""

import shutil
from pathlib import Path

import pytest

import wsoldeploy
from tests.support.files import EXAMPLES, write_lines
from tests.support.training import get_parameter_defaults, record_call, write_distinct_images
from wsoldeploy.cli.train import run_annotate
from wsoldeploy.pseudo_labels.base import PseudoLabelSource, SourceOutput

pytestmark = pytest.mark.slow

IMAGE_NAMES = ["cat/0", "dog/1", "dog/empty"]


class StubSource(PseudoLabelSource):
    normalized_box = (0, 0.25, 0.2, 0.5)

    def prepare(self, work_directory):
        pass

    def annotate_sample(self, sample):
        return SourceOutput(None if "empty" in sample.id else self.normalized_box)


@pytest.fixture
def data(monkeypatch, tmp_path):
    monkeypatch.setenv("WSOLDEPLOY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("wsoldeploy.pseudo_labels.base.load_source_class", lambda name: StubSource)
    return write_distinct_images("pets", IMAGE_NAMES)


def test_annotate_defaults_equal_cli_defaults():
    assert get_parameter_defaults(wsoldeploy.annotate) == get_parameter_defaults(run_annotate)


def test_annotate_returns_typed_result(data):
    (data / "cat/corrupt.png").touch()
    assert wsoldeploy.annotate(data) == wsoldeploy.AnnotateResult(
        output_directory=Path("wsoldeploy-results/pets-auto"),
        boxes={"cat/0.png": (0, 16, 20, 32), "dog/1.png": (0, 16, 20, 32), "dog/empty.png": None},
        warnings=[],
        skipped_paths=[data / "cat/corrupt.png"],
    )


@pytest.mark.parametrize(
    ("name", "expected_lines"),
    [
        ("image_ids.txt", ["cat/0.png", "dog/1.png", "dog/empty.png"]),
        ("class_labels.txt", ["cat/0.png,0", "dog/1.png,1", "dog/empty.png,1"]),
        ("image_sizes.txt", ["cat/0.png,100,64", "dog/1.png,101,64", "dog/empty.png,102,64"]),
        ("localization.txt", ["cat/0.png,0,16,20,32", "dog/1.png,0,16,20,32", "dog/empty.png,0,0,0,0"]),
    ],
)
def test_annotate_writes_benchmark_metadata(data, name, expected_lines):
    wsoldeploy.annotate(data, "out")
    assert Path("out", name).read_text().splitlines() == expected_lines


def test_annotate_logs_warnings_instead_of_printing(data, monkeypatch):
    monkeypatch.setattr(StubSource, "normalized_box", (0, 0, 1, 1))
    call = record_call(wsoldeploy.annotate, data, "out")
    assert call.stdout == ""
    assert call.log_messages == call.result.warnings
    assert call.log_messages[0].startswith("2 of 2 pseudo boxes fill the frame")


def test_annotate_sends_progress_events(data):
    assert [event for event in record_call(wsoldeploy.annotate, data, "out").progress_events if event.finished] == [
        wsoldeploy.Progress("Reading images", 3, 3, finished=True),
        wsoldeploy.Progress("Pseudo boxes (auto)", 3, 3, finished=True),
    ]


@pytest.mark.parametrize(("corrupt_count", "expected_status"), [(0, 0), (1, 1)])
def test_annotate_command_exits_1_if_image_fails(run_cli, data, corrupt_count, expected_status):
    for index in range(corrupt_count):
        (data / f"cat/corrupt-{index}.png").touch()
    result = run_cli("annotate", data, "--out", "out", expected_status=expected_status)
    assert result.out.splitlines()[:2] == [f"Images   3 done, {corrupt_count} failed", "Boxes    2"]


@pytest.mark.parametrize(
    ("arguments", "parameter"),
    [
        ({"source": "magic"}, "source"),
        ({"source": "consensus"}, "source"),
        ({"window": 128}, "window"),
        ({"backbone": "resnet18"}, "backbone"),
        ({"source": "clip", "prompts": "missing.csv"}, "prompts"),
    ],
)
def test_annotate_error_names_python_parameter(data, arguments, parameter):
    with pytest.raises(wsoldeploy.InputError) as error_info:
        wsoldeploy.annotate(data, "out", **arguments)
    assert error_info.value.parameter == parameter
    assert not Path("out").exists()


def test_annotate_rejects_unlabeled_images_for_source_that_needs_labels():
    with pytest.raises(wsoldeploy.InputError, match="selective-search needs a label on every image"):
        wsoldeploy.annotate(EXAMPLES, "out", source="selective-search")


def test_annotate_rejects_directory_of_ground_truth(data):
    path = write_lines("metadata/localization.txt", "cat/0.png,1,2,3,4")
    with pytest.raises(wsoldeploy.InputError, match=r"already contains 'localization\.txt'"):
        wsoldeploy.annotate(data, path.parent)
    assert path.read_text() == "cat/0.png,1,2,3,4\n"


def test_annotate_rerun_rejects_other_image_directory(data):
    table_path = write_lines("labels.csv", "path,label", "cat/0.png,cat", "dog/1.png,dog")
    wsoldeploy.annotate(table_path, "out", images=data)
    with pytest.raises(wsoldeploy.InputError, match="differs in images"):
        wsoldeploy.annotate(table_path, "out", images=shutil.copytree(data, "other"))


def test_annotate_rerun_rejects_other_source(data):
    wsoldeploy.annotate(data, "out")
    with pytest.raises(wsoldeploy.InputError, match="differs in source"):
        wsoldeploy.annotate(data, "out", source="lost")


def test_annotate_rerun_updates_unedited_files(data):
    wsoldeploy.annotate(data, "out")
    shutil.copy(data / "cat/0.png", data / "cat/new.png")
    assert wsoldeploy.annotate(data, "out").warnings == []
    assert "cat/new.png,0,16,20,32" in Path("out/localization.txt").read_text()


@pytest.mark.parametrize("name", ["localization.txt", "coco.json", "index.html"])
def test_annotate_rerun_keeps_and_names_edited_file(data, name):
    wsoldeploy.annotate(data, "out")
    path = write_lines(Path("out", name), "edited")
    (warning,) = wsoldeploy.annotate(data, "out").warnings
    assert path.read_text() == "edited\n"
    assert warning.split("\n  ")[1:] == [repr(str(path))]
