"""The functions that `static/page.js` calls. Each response depends on its request alone."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from pydantic import BaseModel

from wsoldeploy.serving.demo import localize_view
from wsoldeploy.serving.demo.analysis import Analysis, Analyzer
from wsoldeploy.serving.demo.comparison.box_sources import BoxSources
from wsoldeploy.serving.demo.comparison.boxes import render_box_comparison, render_box_overview
from wsoldeploy.serving.demo.comparison.masks import MaskComparer
from wsoldeploy.serving.demo.endpoint import serialize_result
from wsoldeploy.serving.demo.errors import format_error
from wsoldeploy.serving.demo.examples import Example
from wsoldeploy.serving.demo.model_view import render_model_updates
from wsoldeploy.serving.demo.rendering import Updates, render_template
from wsoldeploy.serving.demo.selection import Selection, SelectionResolver
from wsoldeploy.serving.demo.uploads import create_download_path
from wsoldeploy.vision.drawing import overlay_heatmap

Response = dict[str, Any]

_WAITING_MARKUP = 'data-state="waiting"'  # of a panel whose job has not finished


class _ViewRequest(BaseModel):
    requested: Selection
    displayed: Selection
    has_result: bool  # whether the page shows one for `displayed`


class _DownloadRequest(BaseModel):
    displayed: Selection
    file_type: Literal["json", "png"]


class Controller:
    def __init__(self, analyzer: Analyzer, examples: Mapping[str, Example]) -> None:
        self._analyzer, self._examples, self._resolver = analyzer, examples, SelectionResolver(analyzer, examples)
        self._box_sources, self._mask_comparer = BoxSources(analyzer), MaskComparer()

    def render_initial_view(self) -> Response:
        selection = Selection(image=next(iter(self._examples)), model=self._analyzer.pool.default_name)
        return self._render_view(selection, self._resolver.analyze_selection(selection), None)

    def update_view(self, payload: object) -> Response:
        """Return the selection that is in effect, and the new properties of each component, by element ID."""
        try:
            request = _ViewRequest.model_validate(payload)
            selection, analysis, messages = self._resolver.resolve_selection(request.requested, request.displayed)
            response = self._render_view(selection, analysis, request.displayed if request.has_result else None)
        except Exception as error:
            return {"message": format_error(error)}
        return response | {"message": " ".join(messages)}

    def create_download(self, payload: object) -> Response:
        """Write the displayed result to a file, and return its path."""
        try:
            request = _DownloadRequest.model_validate(payload)
            analysis = self._resolver.analyze_selection(request.displayed)
            image_path, threshold = analysis.key.path, request.displayed.get_threshold(analysis)
            if request.file_type == "json":
                record = serialize_result(analysis.prediction.apply_threshold(threshold), image_path.name)
                path = create_download_path(f"{image_path.stem}.json")
                path.write_text(json.dumps(record) + "\n")
            else:
                with self._analyzer.reserve_core():
                    result = replace(analysis.prediction, image=analysis.open_image()).apply_threshold(threshold)
                    image = overlay_heatmap(result.image, result.model_map)
                    path = create_download_path(f"{image_path.stem}-localized.png")
                    localize_view.draw_result(image, result, self._get_unfiltered(analysis)).save(
                        path, compress_level=1
                    )
        except Exception as error:
            return {"message": format_error(error)}
        return {"path": str(path)}

    def _render_view(self, selection: Selection, analysis: Analysis | None, displayed: Selection | None) -> Response:
        """Omit what the page already shows for `displayed`."""
        updates: Updates = {}
        response = {"selection": selection.model_dump(), "updates": updates, "has_result": analysis is not None}
        model_file = self._analyzer.pool.model_files.get(selection.model)  # absent after a restart with other models
        if model_file:
            threshold = model_file.manifest.threshold.value if selection.threshold is None else selection.threshold
            response["threshold"] = threshold
            if not displayed or displayed.model != selection.model:
                updates |= render_model_updates(model_file)
        if analysis is None:
            updates |= {name: {"value": ""} for name in ("map", "mask", "pseudo", "classes")}
            updates |= {name: {"value": render_template("no_result.html")} for name in ("summary", "comparison")}
            return response | {"preview": ""}
        if not displayed or displayed.copy_fields(selection, "image", "model", "class_name") != displayed:
            updates["map"] = {"value": localize_view.render_map(analysis)}
            response["preview"] = analysis.thumbnail_url
        note = self._examples[selection.image].note if selection.image in self._examples else ""
        updates |= localize_view.render_result_updates(analysis, self._get_unfiltered(analysis), threshold, note)
        overview, comparison = self._render_comparison(selection, analysis)
        updates |= {"pseudo": {"value": overview}, "comparison": {"value": comparison}}
        return response | {"is_incomplete": _WAITING_MARKUP in comparison}

    def _render_comparison(self, selection: Selection, analysis: Analysis) -> tuple[str, str]:
        """Return the HTML for the Localize tab and for the Compare tab. Only the latter starts any source."""
        if analysis.prediction.spec.task.target_type == "mask":
            return "", self._mask_comparer.render_comparison(analysis, selection.mask) if selection.is_comparing else ""
        analysis = self._box_sources.isolate_top_class(analysis)
        outcomes = self._box_sources.collect_outcomes(analysis, selection.clip_name, may_start=selection.is_comparing)
        overview = render_box_overview(analysis, outcomes, selection.get_threshold(analysis))
        return overview, render_box_comparison(analysis, outcomes, selection.box_text) if selection.is_comparing else ""

    def _get_unfiltered(self, analysis: Analysis) -> Analysis:
        """A multi-label model's other classes stay listed, in their colors, while one is isolated."""
        if not analysis.prediction.spec.task.is_multi_label:
            return analysis
        return self._analyzer.analyze_image(analysis.key._replace(class_name=""))
