"""The `index.html` of `localize`."""

import itertools
from collections.abc import Iterable, Sequence

from wsoldeploy.inference.localizer import Localizer
from wsoldeploy.outputs.html import BOX_LEGEND, MAX_CONTACT_SHEET_ITEMS, ContactSheetItem, render_contact_sheet
from wsoldeploy.outputs.journal import JournalEntry
from wsoldeploy.outputs.markers import CONTACT_SHEET_FILE
from wsoldeploy.outputs.ownership import OutputFile
from wsoldeploy.vision.drawing import get_class_color
from wsoldeploy.vision.results import ResultRecord

_MAX_VIDEO_COUNT = 12


def select_items(entries: Iterable[JournalEntry]) -> list[ContactSheetItem]:
    """Of a video, only the frames that have a thumbnail or failed are shown."""
    items = (ContactSheetItem(ResultRecord.from_json(entry.line), entry.thumbnail) for entry in entries)
    visible_items = (item for item in items if item.record.frame is None or item.thumbnail or item.record.error)
    return list(itertools.islice(visible_items, MAX_CONTACT_SHEET_ITEMS))


def render_run_page(
    localizer: Localizer,
    title: str,
    items: Sequence[ContactSheetItem],
    total_count: int,
    video_names: Sequence[str] = (),
) -> OutputFile:
    spec, model_name = localizer.spec, localizer.model.manifest.name
    class_colors = {
        name: get_class_color(index) for index, name in enumerate(spec.labels) if index != spec.background_index
    }
    content = render_contact_sheet(
        items,
        title=title,
        caption=f"Model {model_name}, threshold {localizer.threshold:g}, {localizer.device}, {localizer.precision}",
        total_count=total_count,
        legend=class_colors if spec.task.target_type == "mask" else BOX_LEGEND,
        video_names=video_names[:_MAX_VIDEO_COUNT],
    )
    return OutputFile(CONTACT_SHEET_FILE, content)
