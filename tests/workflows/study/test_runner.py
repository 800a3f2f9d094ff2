"""`study` with two methods on a tiny backbone."""

import csv
import shutil
from pathlib import Path

import pytest

from tests.support.files import write_lines
from tests.support.training import ProgressRecorder, get_parameter_defaults, write_method_recipe
from wsoldeploy.cli import train as train_commands
from wsoldeploy.utils.progress import report_progress_to
from wsoldeploy.workflows.study import runner
from wsoldeploy.workflows.study.selection import GROUND_TRUTH_RULE

pytestmark = [pytest.mark.slow, pytest.mark.network]

TABLE_NAMES = ("rules.csv", "epochs.csv", "noise.csv")


@pytest.fixture(scope="module")
def options(get_tiny_backbone, tmp_path_factory):
    # With its default settings, the tiny network has the same boxes in every epoch.
    settings = ("learning_rate = 0.01", "batch_size = 4", "fixed_norms = false")
    recipe_path = write_method_recipe(tmp_path_factory.mktemp("recipes") / "has.toml", "has", *settings)
    return {"method": f"cam,{recipe_path}", "pseudo": "tokencut", "epochs": 3, "backbone": get_tiny_backbone("cam")}


@pytest.fixture(scope="module")
def finished_directory(shape_dataset, options, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("study")
    run_study(shape_dataset, output_directory, options)
    return output_directory


def run_study(data, output_directory, options, interrupt_at=None):
    """Return the epochs that were trained."""
    arguments = get_parameter_defaults(train_commands.run_study) | options
    with report_progress_to(recorder := ProgressRecorder(interrupt_at)):
        runner.run_study(**arguments | {"data": Path(data), "output_directory": Path(output_directory)})
    return recorder.list_epochs()


def read_rows(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("name", "expected_header", "row_count"),
    [
        ("rules.csv", "method,rule,epoch,threshold,gt_known,mean_iou,top1_cls", 8),
        (
            "epochs.csv",
            "method,epoch,validation_top1_cls,validation_pseudo_iou,test_top1_cls,test_swept_gt_known,"
            "test_swept_mean_iou",
            6,
        ),
        ("noise.csv", "method,level,box_error,same_epoch,gt_known,mean_iou", 22),
    ],
)
def test_study_writes_table(finished_directory, name, expected_header, row_count):
    header, *rows = (finished_directory / name).read_text().splitlines()
    assert header == expected_header
    assert len(rows) == row_count


def test_study_report_has_chart_per_method_and_for_noise(finished_directory):
    assert (finished_directory / "report.html").read_text(encoding="utf-8").count('class="chart"') == 3


def test_study_resumes_to_identical_tables(finished_directory, shape_dataset, options):
    with pytest.raises(KeyboardInterrupt):
        run_study(shape_dataset, "out", options, interrupt_at=5)
    assert run_study(shape_dataset, "out", options) == ["Epoch 2/3", "Epoch 3/3"]
    assert len({row["test_swept_mean_iou"] for row in read_rows("out/epochs.csv")[3:]}) > 1
    for name in TABLE_NAMES:
        assert read_rows(f"out/{name}") == read_rows(finished_directory / name)


def test_study_validation_ground_truth_affects_only_its_oracle_rule(finished_directory, shape_dataset, options):
    path = Path(shutil.copytree(shape_dataset, "shapes"), "metadata/train/localization.txt")
    write_lines(path, *(f"{line.split(',')[0]},0,0,191,191" for line in path.read_text().splitlines()))
    run_study("shapes", "out", options)
    row_pairs = zip(read_rows(finished_directory / "rules.csv"), read_rows("out/rules.csv"), strict=True)
    assert {row["rule"] for row, other_row in row_pairs if row != other_row} == {GROUND_TRUTH_RULE}


def test_study_rerun_trains_nothing(finished_directory, shape_dataset, options):
    assert run_study(shape_dataset, shutil.copytree(finished_directory, "out"), options) == []


def test_study_rerun_keeps_and_names_edited_table(run_cli, finished_directory, shape_dataset, options):
    path = write_lines(Path(shutil.copytree(finished_directory, "out"), "rules.csv"), "edited")
    arguments = (f"--{name}={value}" for name, value in options.items())
    result = run_cli("study", shape_dataset, "--out", "out", *arguments, expected_status=0)
    assert path.read_text() == "edited\n"
    assert result.err.split("regenerated:")[1].split() == [repr(str(path))]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "DATA must have ground-truth boxes for its validation images"),
        (["--method", "detector"], "does not support detector"),
        (["--pseudo", "tissue"], "does not support tissue"),
    ],
)
def test_study_rejects_input_before_writing(run_cli, shape_dataset, arguments, message):
    shutil.copytree(shape_dataset, "shapes", ignore=shutil.ignore_patterns("metadata"))
    assert message in run_cli("study", "shapes", "--out", "out", *arguments, expected_status=2).err
    assert not Path("out").exists()
