"""`train` through the API and the CLI, with CAM on a tiny backbone. Each method's accuracy has its own test file."""

import shutil
from pathlib import Path

import pytest

import wsoldeploy
from tests.support.files import write_lines
from tests.support.images import write_shape_dataset
from tests.support.training import ProgressRecorder, get_parameter_defaults, record_call, write_distinct_images
from wsoldeploy.cli.train import run_train
from wsoldeploy.inference.model_file import load_model_file

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def options(get_tiny_backbone):
    return {"method": "cam", "backbone": get_tiny_backbone("cam"), "pseudo": "tokencut", "epochs": 3, "device": "cpu"}


@pytest.fixture(scope="module")
def epoch_results():
    return []


@pytest.fixture(scope="module")
def train_call(shape_dataset, options, epoch_results, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("run")
    return record_call(wsoldeploy.train, shape_dataset, output_directory, on_epoch_end=epoch_results.append, **options)


@pytest.fixture
def output_directory(train_call):
    """A copy of the finished output directory."""
    return Path(shutil.copytree(train_call.result.model_path.parent, "run"))


def format_options(options):
    return [f"--{name}={value}" for name, value in options.items()]


def test_train_defaults_equal_cli_defaults():
    dry_run_defaults = {"output_directory": None, "dry_run": False, "as_json": False}
    assert get_parameter_defaults(wsoldeploy.train) | dry_run_defaults == get_parameter_defaults(run_train)


@pytest.mark.parametrize(
    ("names", "arguments", "message"),
    [
        (["a/1", "a/2", "a/3"], [], "DATA has only 'a'"),
        (["1", "2"], ["--method", "cam"], "--method detector needs no labels"),
        (["1", "2"], [], "needs 10 distinct images"),
        (list("0123456789"), ["--clusters", 5], "--clusters 5 is over half of the 8 training images"),
        (["a/1"], ["--window", 128], "Error: --window applies only to the presets anomaly and histology."),
        (["a/1"], ["--backbone", "resnet18"], "--backbone does not apply to frozen-vit"),
        (["a/1"], ["--group", "slide"], "--group names a table's column"),
    ],
)
def test_train_command_rejects_input_before_writing(run_cli, names, arguments, message):
    write_distinct_images("data", names)
    assert message in run_cli("train", "data", "--out", "run", *arguments, expected_status=2).err
    assert not Path("run").exists()


def test_train_error_names_python_parameter(shape_dataset):
    with pytest.raises(wsoldeploy.InputError, match=r"^`val_share` must be") as error_info:
        wsoldeploy.train(shape_dataset, "run", val_share=2)
    assert error_info.value.parameter == "val_share"


@pytest.mark.network
class TestFinishedRun:
    def test_train_returns_typed_result(self, train_call):
        directory = train_call.result.model_path.parent
        assert train_call.result == wsoldeploy.TrainResult(
            model_path=directory / "model.onnx",
            report_path=directory / "report.html",
            manifest=load_model_file(directory / "model.onnx").manifest,
            warnings=[],
            critical_warnings=[],
            skipped_paths=[],
        )

    def test_train_prints_nothing(self, train_call):
        assert train_call.stdout == ""

    def test_train_logs_summary(self, train_call):
        assert "Preset     photos" in train_call.log_messages[0]
        assert train_call.log_messages[1] == "2 classes: 16 training and 4 validation images"
        assert sum(message.startswith("Validation: agreement") for message in train_call.log_messages) == 3

    def test_train_sends_progress_events(self, train_call):
        assert [event for event in train_call.progress_events if event.task == "Epoch 2/3"] == [
            wsoldeploy.Progress("Epoch 2/3", 0, 1),
            wsoldeploy.Progress("Epoch 2/3", 1, 1),
            wsoldeploy.Progress("Epoch 2/3", 1, 1, finished=True),
        ]

    def test_train_passes_metrics_to_epoch_callback(self, train_call, epoch_results):
        curve = [(result.epoch, round(result.mean_iou, 2)) for result in epoch_results]
        assert curve == train_call.result.manifest.curves.selection
        assert len(curve) == 3

    def test_train_deletes_work_directory(self, output_directory):
        assert not (output_directory / ".work").exists()

    def test_report_shows_selection_classes_and_examples(self, train_call):
        report = train_call.result.report_path.read_text(encoding="utf-8")
        assert f"<b>Epoch {train_call.result.manifest.epoch}</b>" in report
        assert "<td>triangle</td><td>8</td><td>2</td>" in report
        assert "Worst examples" in report
        assert report.count("<figure>") == 4

    def test_report_has_no_external_resource(self, train_call):
        assert "http" not in train_call.result.report_path.read_text(encoding="utf-8")

    def test_train_resumes_to_identical_model(self, train_call, shape_dataset, options):
        def interrupt_after_epoch_2(result):
            if result.epoch == 2:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            wsoldeploy.train(shape_dataset, "run", on_epoch_end=interrupt_after_epoch_2, **options)
        result = wsoldeploy.train(shape_dataset, "run", on_progress=(recorder := ProgressRecorder()), **options)
        assert recorder.list_epochs() == ["Epoch 3/3"]
        assert result.model_path.read_bytes() == train_call.result.model_path.read_bytes()

    def test_train_ignores_ground_truth_boxes_and_test_split(self, train_call, shape_dataset, options):
        shutil.copytree(shape_dataset, "shapes")
        shutil.rmtree("shapes/test")
        for path in Path("shapes/metadata").glob("*/localization.txt"):
            write_lines(path, *(f"{line.split(',')[0]},0,0,9,9" for line in path.read_text().splitlines()))
        result = wsoldeploy.train("shapes", "shapes/run", **options)
        assert result.model_path.read_bytes() == train_call.result.model_path.read_bytes()

    def test_train_skips_and_reports_unreadable_image(self, shape_dataset, options):
        shutil.copytree(shape_dataset / "train", "shapes")
        Path("shapes/disc/<b>&.png").write_text("not an image")
        result = wsoldeploy.train("shapes", "other", **options)
        assert result.skipped_paths == [Path("shapes/disc/<b>&.png")]
        assert result.warnings == result.critical_warnings
        assert result.warnings[0].startswith("1 of 11 images of the class 'disc' could not be read")
        assert "&lt;b&gt;&amp;.png" in result.report_path.read_text(encoding="utf-8")

    def test_train_rejects_output_directory_of_other_settings(self, shape_dataset, options, output_directory):
        with pytest.raises(wsoldeploy.InputError, match="differs in seed") as error_info:
            wsoldeploy.train(shape_dataset, output_directory, seed=1, **options)
        assert error_info.value.parameter == "output_directory"

    def test_train_rerun_keeps_and_names_edited_files(self, shape_dataset, options, output_directory):
        edited_paths = [output_directory / name for name in ("model.onnx", "pseudo/localization.txt", "report.html")]
        for path in edited_paths:
            path.write_text("edited")
        created_path = write_lines(output_directory / "pseudo/notes.txt", "created")
        (warning,) = wsoldeploy.train(shape_dataset, output_directory, **options).warnings
        assert [path.read_text() for path in edited_paths] == ["edited"] * 3
        assert created_path.read_text() == "created\n"
        assert sorted(warning.split("\n  ")[1:]) == [repr(str(path)) for path in edited_paths]

    def test_retraining_keeps_and_names_replaced_checkpoint(self, shape_dataset, options, output_directory):
        (output_directory / "trials.json").unlink()
        path = write_lines(output_directory / "checkpoint.pt", "another checkpoint")
        (warning,) = wsoldeploy.train(shape_dataset, output_directory, **options).warnings
        assert path.read_text() == "another checkpoint\n"
        assert warning.split("\n  ")[1:] == [repr(str(path))]

    def test_train_rerun_regenerates_deleted_model_without_training(
        self, train_call, shape_dataset, options, output_directory
    ):
        (output_directory / "model.onnx").unlink()
        result = wsoldeploy.train(shape_dataset, "run", on_progress=(recorder := ProgressRecorder()), **options)
        assert recorder.list_epochs() == []
        assert result.model_path.read_bytes() == train_call.result.model_path.read_bytes()

    def test_export_of_checkpoint_equals_trained_model(self, train_call, output_directory):
        result = wsoldeploy.export(output_directory / "checkpoint.pt", "exported.onnx")
        assert result.model_path.read_bytes() == train_call.result.model_path.read_bytes()

    def test_export_of_checkpoint_keeps_different_file(self, output_directory):
        write_lines("other.onnx", "another model")
        with pytest.raises(wsoldeploy.InputError, match="already exists with different content: set `force`"):
            wsoldeploy.export(output_directory, "other.onnx")
        assert Path("other.onnx").read_text() == "another model\n"

    def test_export_of_checkpoint_selects_threshold_on_calibration_data(self, output_directory, shape_dataset):
        write_lines("other.onnx", "another model")
        wsoldeploy.export(output_directory, "other.onnx", calibrate=shape_dataset, pseudo="tokencut", force=True)
        assert load_model_file("other.onnx").manifest.threshold.image_count == 20


@pytest.mark.network
@pytest.mark.parametrize(("readable_count", "expected_status"), [(19, 0), (18, 1)])
def test_train_command_exits_1_above_5_percent_unreadable(run_cli, options, readable_count, expected_status):
    write_shape_dataset(Path("data"), readable_count)
    Path("data/train/disc/corrupt.png").write_text("not an image")
    arguments = format_options(options | {"epochs": 1, "val-share": 0.1})
    result = run_cli("train", "data/train", "--out", "run", *arguments, expected_status=expected_status)
    assert "corrupt.png" in result.err
    assert "Skipped    1 of the images" in result.out
    assert result.out.count("Problem    1 of 19 images of the class 'disc'") == expected_status
    assert Path("run/model.onnx").is_file()
