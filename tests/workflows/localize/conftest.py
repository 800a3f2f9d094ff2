import shutil
from typing import NamedTuple

import pytest

from tests.support.output_directories import ALL_OUTPUTS, OUTPUT, list_reported_files, read_visible_files
from wsoldeploy import Localizer


class LocalizeResult(NamedTuple):
    out: str
    err: str
    processed_names: list[str]  # of the images that were passed to the model
    reported_names: list[str]  # of the output files that the warnings list


@pytest.fixture
def run_localize(run_cli, color_model, monkeypatch):
    start_prediction, processed_names = Localizer.start_prediction, []

    def record_call(localizer, path, *arguments, **options):
        processed_names.append(getattr(path, "name", "frame"))
        return start_prediction(localizer, path, *arguments, **options)

    def run_command(*options, sources=("in",), output=OUTPUT, expected_status=0, model=color_model):
        processed_names.clear()
        arguments = (*sources, "--model", model, "--device", "cpu", "--out", output, *options)
        result = run_cli("localize", *arguments, expected_status=expected_status)
        return LocalizeResult(result.out, result.err, sorted(processed_names), list_reported_files(result.err, output))

    monkeypatch.setattr(Localizer, "start_prediction", record_call)
    return run_command


@pytest.fixture
def compute_expected_files(run_localize):
    """Return a function that returns the files of a first run on the current inputs."""

    def compute_files():
        shutil.rmtree("expected", ignore_errors=True)
        run_localize(*ALL_OUTPUTS, output="expected", expected_status=None)
        return read_visible_files("expected")

    return compute_files
