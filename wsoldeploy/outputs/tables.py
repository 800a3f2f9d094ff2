"""CSV writers."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, chain

from wsoldeploy.outputs.ownership import OutputFile
from wsoldeploy.outputs.writers import ResultsReader
from wsoldeploy.utils.files import encode_text

_COLUMNS = ("path", "width", "height", "label", "score", "x0", "y0", "x1", "y1", "error")
_MASK_MODEL_COLUMNS = ("image_label", "image_score", "foreground")
_FRAME_COLUMNS = ("frame", "timestamp")
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_ROWS_PER_CHUNK = 1000


def render_results_csv(results: ResultsReader, output_name: str) -> Iterator[OutputFile]:
    """Write one row per box. An image that failed or has no box gets one row."""
    has_masks = any(record.foreground is not None for record in results)
    has_frames = any(record.frame is not None for record in results)

    def iterate_rows() -> Iterator[Sequence[object]]:
        for record in results:
            box_cells: list[tuple[object, ...]] = [(box.label, box.score, *box.xyxy) for box in record.boxes]
            image_cells = (record.label, record.score, record.foreground) if has_masks else ()
            frame_cells = (record.frame, record.timestamp) if has_frames else ()
            for cells in box_cells or [(None,) * 6]:
                yield record.path, record.width, record.height, *cells, record.error, *image_cells, *frame_cells

    columns = _COLUMNS + _MASK_MODEL_COLUMNS * has_masks + _FRAME_COLUMNS * has_frames
    yield OutputFile(output_name, render_table(columns, iterate_rows()))


def render_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[bytes]:
    """Render a table for spreadsheets: text that would be evaluated as a formula gets a leading apostrophe."""
    return render_csv_rows(chain([columns], (list(map(_escape_formula, row)) for row in rows)))


def render_csv_rows(rows: Iterable[Sequence[object]], line_terminator: str = "\r\n") -> Iterator[bytes]:
    for chunk in batched(rows, _ROWS_PER_CHUNK, strict=False):
        buffer = io.StringIO()
        csv.writer(buffer, lineterminator=line_terminator).writerows(chunk)
        yield encode_text(buffer.getvalue())


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES) else cell
