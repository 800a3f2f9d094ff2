"""Self-contained HTML pages. All values are escaped."""

import base64
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from jinja2 import Environment, FileSystemLoader
from PIL import Image

from wsoldeploy.outputs.images import encode_jpeg
from wsoldeploy.utils.files import encode_text
from wsoldeploy.vision.drawing import PRIMARY_COLOR, SECONDARY_COLOR
from wsoldeploy.vision.results import ResultRecord

MAX_CONTACT_SHEET_ITEMS = 200
BOX_LEGEND = {"best box": PRIMARY_COLOR, "other boxes": SECONDARY_COLOR}

_THUMBNAIL_QUALITY = 85


class ContactSheetItem(NamedTuple):
    record: ResultRecord
    thumbnail: str | None = None


def create_template_environment(*extra_directories: Path) -> Environment:
    loader = FileSystemLoader([*extra_directories, Path(__file__).with_name("templates")])
    environment = Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.globals.update(primary_color=PRIMARY_COLOR, secondary_color=SECONDARY_COLOR)
    environment.filters["format_settings"] = _format_settings
    return environment


def render_page(template_name: str, /, **variables: object) -> bytes:
    return encode_text(create_template_environment().get_template(template_name).render(variables))


def encode_thumbnail(image: Image.Image) -> str:
    """Return a base64 JPEG. The page stretches it to the original aspect ratio."""
    return base64.b64encode(encode_jpeg(image, _THUMBNAIL_QUALITY)).decode()


def render_contact_sheet(
    items: Sequence[ContactSheetItem],
    *,
    title: str,
    caption: str,
    total_count: int,
    legend: Mapping[str, str],
    is_pseudo: bool = False,
    video_names: Sequence[str] = (),
) -> bytes:
    """`legend` maps names to colors. With `is_pseudo`, scores are hidden, and `items` is a sample, not a prefix."""
    return render_page(
        "contact_sheet.html",
        items=items,
        title=title,
        caption=caption,
        total_count=total_count,
        legend=legend,
        is_pseudo=is_pseudo,
        video_urls=[quote(os.fsencode(name)) for name in video_names],
    )


def _format_settings(settings: Mapping[str, object]) -> str:
    texts = {name: f"{value:.3g}" if isinstance(value, float) else value for name, value in settings.items()}
    return ", ".join(f"{name} {text}" for name, text in texts.items() if text is not None)
