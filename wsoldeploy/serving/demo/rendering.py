"""The demo's HTML templates. All values are escaped."""

from pathlib import Path
from typing import Any

from PIL import Image

from wsoldeploy.outputs.html import create_template_environment, encode_thumbnail

Updates = dict[str, dict[str, Any]]  # the new properties of components, by element ID


def render_template(template_name: str, /, **variables: object) -> str:
    return _TEMPLATES.get_template(template_name).render(variables)


def encode_data_url(image: Image.Image) -> str:
    """An inline image arrives with its caption, and does not expire."""
    return f"data:image/jpeg;base64,{encode_thumbnail(image)}"


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "es" if noun.endswith("x") else "s")


def format_percent(fraction: float) -> str:
    return "under 0.1%" if 0 < fraction < 0.001 else f"{fraction:.1%}"


_TEMPLATES = create_template_environment(Path(__file__).with_name("templates"))
_TEMPLATES.filters.update(format_count=format_count, format_percent=format_percent)
