"""What the user has selected. The browser holds it and sends it with each request, so the server has no sessions."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from wsoldeploy.serving.demo.analysis import Analysis, AnalysisKey, Analyzer
from wsoldeploy.serving.demo.errors import format_error
from wsoldeploy.serving.demo.examples import Example
from wsoldeploy.serving.demo.uploads import find_upload
from wsoldeploy.utils.errors import ImageError

MAX_TEXT_LENGTH = 100


class Selection(BaseModel):
    """`static/page.js` has the same fields."""

    model_config = ConfigDict(frozen=True)

    image: str  # the key of an example, or the path of an upload
    model: str
    class_name: str = ""
    threshold: float | None = Field(default=None, ge=0, le=1)  # None for the model's stored one
    is_comparing: bool = False  # whether the Compare tab is open
    box_text: str = Field(default="", max_length=MAX_TEXT_LENGTH)  # the ground-truth box
    mask: str = ""  # the path of the uploaded ground-truth mask
    clip_name: str = Field(default="", max_length=MAX_TEXT_LENGTH)

    def copy_fields(self, source: Selection, *names: str) -> Selection:
        return self.model_copy(update={name: getattr(source, name) for name in names})

    def get_threshold(self, analysis: Analysis) -> float:
        return analysis.manifest.threshold.value if self.threshold is None else self.threshold


class Resolution(NamedTuple):
    selection: Selection
    analysis: Analysis | None
    messages: list[str]


class SelectionResolver:
    def __init__(self, analyzer: Analyzer, examples: Mapping[str, Example]) -> None:
        self._analyzer, self._examples = analyzer, examples

    def analyze_selection(self, selection: Selection) -> Analysis:
        """The file must exist even if its prediction is cached, so that nothing is shown of an expired upload."""
        self._analyzer.load_localizer(selection.model)
        key = AnalysisKey(self._find_image(selection.image), selection.model, selection.class_name)
        return self._analyzer.analyze_image(key)

    def resolve_selection(self, requested: Selection, displayed: Selection) -> Resolution:
        """Revert a new image or model that fails to the displayed one. If that fails too, there is no analysis."""
        try:
            return Resolution(requested, self.analyze_selection(requested), [])
        except ImageError as error:
            message = format_error(error)
            fallback = requested.copy_fields(displayed, "image", "box_text", "mask", "clip_name")
        except Exception as error:
            message = format_error(error)
            fallback = (
                requested.copy_fields(displayed, "model", "threshold")
                if requested.model != displayed.model
                else requested
            )
        if (fallback.image, fallback.model) == (requested.image, requested.model):
            return Resolution(requested, None, [message])
        is_unchanged = (fallback.image, fallback.model) == (displayed.image, displayed.model)
        fallback = fallback.model_copy(update={"class_name": displayed.class_name if is_unchanged else ""})
        selection, analysis, messages = self.resolve_selection(fallback, displayed)
        return Resolution(selection, analysis, list(dict.fromkeys([message, *messages])))

    def _find_image(self, image: str) -> Path:
        return self._examples[image].path if image in self._examples else find_upload(image)
