"""The Batch tab: `localize` on uploaded files."""

import shutil
import tempfile
from pathlib import Path

from pydantic import BaseModel

from wsoldeploy.data.files import InputFiles, is_mask_file
from wsoldeploy.inference.localizer import Localizer
from wsoldeploy.outputs.directory import OutputDirectory
from wsoldeploy.outputs.markers import RESULTS_FILE
from wsoldeploy.outputs.results_file import read_results_file
from wsoldeploy.serving.demo.analysis import Analyzer
from wsoldeploy.serving.demo.errors import format_error, format_image_error
from wsoldeploy.serving.demo.localize_view import create_legend
from wsoldeploy.serving.demo.rendering import encode_data_url, render_template
from wsoldeploy.serving.demo.uploads import create_download_path, find_upload, validate_image_file
from wsoldeploy.serving.limits import MAX_FILE_COUNT, MAX_FILE_MEGABYTES
from wsoldeploy.utils.errors import ImageError, InputError
from wsoldeploy.vision.images import decode_image, downscale_image, probe_image
from wsoldeploy.vision.slides import is_slide, open_image_source
from wsoldeploy.workflows.localize.runner import create_marker, run_localization

_GALLERY_IMAGE_SIZE = 480


class _BatchFile(BaseModel):
    name: str
    path: str | None = None  # None if the browser did not upload it because of its size


class _BatchRequest(BaseModel):
    model: str
    files: list[_BatchFile]


def localize_batch(analyzer: Analyzer, payload: str) -> str:
    """Return the HTML of the results, which names their model."""
    try:
        request = _BatchRequest.model_validate_json(payload)
        if not 1 <= len(request.files) <= MAX_FILE_COUNT:
            raise InputError(f"Choose from 1 to {MAX_FILE_COUNT} images. wsoldeploy localize has no such limit.")
        localizer = analyzer.load_localizer(request.model)
        with tempfile.TemporaryDirectory() as directory:
            inputs = _copy_uploads(request.files, Path(directory, "uploads"), localizer)
            _write_results(localizer, inputs, Path(directory, "out"))
            return _render_results(request.model, localizer, Path(directory, "out"))
    except Exception as error:
        return render_template("batch_error.html", message=format_error(error))


def _copy_uploads(files: list[_BatchFile], directory: Path, localizer: Localizer) -> InputFiles:
    """A file whose name is already in use goes into a numbered subdirectory."""
    inputs = InputFiles([directory], directory)
    for index, file in enumerate(files, start=1):
        name = Path(file.path or file.name).name
        if name.casefold() in {used_name.casefold() for used_name in (*inputs.paths, *inputs.errors)}:
            name = f"copy {index}/{name}"
        try:
            path = _verify_upload(file, localizer)
        except ImageError as error:
            inputs.errors[name] = format_image_error(error)
        else:
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, directory / name)
            inputs.paths.append(name)
    return inputs


def _verify_upload(file: _BatchFile, localizer: Localizer) -> Path:
    """Decode the file, since the run would record a decoder's own error text."""
    if file.path is None:
        raise ImageError(f"it is larger than {MAX_FILE_MEGABYTES} MB")
    if is_mask_file(path := find_upload(file.path)):
        raise ImageError("its name marks it as a mask")
    validate_image_file(path)
    (open_image_source if localizer.spec.task.tiling and is_slide(path) else probe_image)(path)
    return path


def _write_results(localizer: Localizer, inputs: InputFiles, output_path: Path) -> None:
    marker = create_marker(localizer, inputs).model_copy(update={"inputs": [], "root": ""})  # hides server paths
    annotation_format = "geojson" if localizer.spec.task.target_type == "mask" else "coco"
    with OutputDirectory.acquire(output_path, marker) as directory:
        run_localization(localizer, inputs, directory, ["overlays", "masks", "csv", annotation_format])
    for hidden_path in output_path.glob(".*"):
        hidden_path.unlink()


def _render_results(model_name: str, localizer: Localizer, output_path: Path) -> str:
    records, overlay_urls = list(read_results_file(output_path / RESULTS_FILE)), {}
    for record in (record for record in records if not record.error):
        overlay = decode_image(output_path / "overlays" / f"{record.path}.jpg", _GALLERY_IMAGE_SIZE // 2).image
        overlay_urls[record.path] = encode_data_url(downscale_image(overlay, _GALLERY_IMAGE_SIZE))
    return render_template(
        "batch.html",
        model_name=model_name,
        localizer=localizer,
        records=records,
        overlay_urls=overlay_urls,
        legend=create_legend(localizer.spec, [record.boxes for record in records]),
        archive_path=shutil.make_archive(str(create_download_path("results")), "zip", output_path),
    )
