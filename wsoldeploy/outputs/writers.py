"""The registry of output formats, and the two writer protocols. `--help` imports this module, so it stays light."""

from collections.abc import Callable, Iterable, Iterator
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

if TYPE_CHECKING:
    from wsoldeploy.outputs.datasets.items import DatasetItem, Rings
    from wsoldeploy.outputs.ownership import OutputFile
    from wsoldeploy.vision.results import Result, ResultRecord
    from wsoldeploy.vision.types import Xyxy


class ResultsReader:
    """The records of a run, and the model's labels. Each iteration calls `read_records`, to keep memory constant.

    A subclass adds what the lines of `results.jsonl` lack: polygons, known labels, splits and image files.
    """

    has_rings = False
    root_name = ""  # of the input directory, which tells apart the equal paths of two splits

    def __init__(self, read_records: Callable[[], Iterable[ResultRecord]], labels: list[str]) -> None:
        self._read_records, self.labels = read_records, labels
        self.dataset_labels = self.foreground_labels = labels  # of the boxes in a `DatasetItem`

    def __iter__(self) -> Iterator[ResultRecord]:
        return iter(self._read_records())

    def iterate_successes(self) -> Iterator[ResultRecord]:
        return (record for record in self if not record.error)

    def get_rings(self, record: ResultRecord) -> dict[Xyxy, Rings]:
        return {}

    def get_item(self, record: ResultRecord, output_name: str) -> DatasetItem:
        from wsoldeploy.outputs.datasets.items import DatasetItem

        return DatasetItem(record, {}, record.score or 0)


class ResultWriter(Protocol):
    def __call__(self, result: Result, /) -> Iterable[tuple[str, bytes]]:
        """Yield the suffix and the content of each file. Its name is `<output_name>/<input path><suffix>`."""


class RunWriter(Protocol):
    def __call__(self, results: ResultsReader, output_name: str, /) -> Iterable[OutputFile]:
        """Yield the file `output_name`, or the files below the directory `output_name`."""


class WriterEntry(NamedTuple):
    option: Literal["save", "format"]  # the option of `localize` that offers it
    scope: Literal["result", "run"]
    output_name: str  # of its file or subdirectory
    function_path: str  # within this package
    is_training_set: bool = False  # whether it has the images too, and applies their known labels


WRITERS = {
    "overlays": WriterEntry("save", "result", "overlays", "images:render_overlay"),
    "maps": WriterEntry("save", "result", "maps", "images:render_map"),
    "masks": WriterEntry("save", "result", "masks", "images:render_mask"),
    "crops": WriterEntry("save", "result", "crops", "images:render_crops"),
    "csv": WriterEntry("format", "run", "results.csv", "tables:render_results_csv"),
    "coco": WriterEntry("format", "run", "coco.json", "datasets.coco:render_coco"),
    "yolo": WriterEntry("format", "run", "yolo", "datasets.yolo:render_yolo", is_training_set=True),
    "voc": WriterEntry("format", "run", "voc", "datasets.voc:render_voc"),
    "label-studio": WriterEntry(
        "format", "run", "label-studio", "datasets.label_studio:render_label_studio", is_training_set=True
    ),
    "geojson": WriterEntry("format", "result", "geojson", "polygon_formats:render_geojson"),
    "asap": WriterEntry("format", "result", "asap", "polygon_formats:render_asap"),
}


def list_writer_names(option: str) -> list[str]:
    return [name for name, writer in WRITERS.items() if writer.option == option]


def load_result_writer(name: str) -> ResultWriter:
    writer: ResultWriter = resolve_name(f"{__package__}.{WRITERS[name].function_path}")
    return writer


def render_run_files(name: str, results: ResultsReader) -> Iterable[OutputFile]:
    writer: RunWriter = resolve_name(f"{__package__}.{WRITERS[name].function_path}")
    return writer(results, WRITERS[name].output_name)
