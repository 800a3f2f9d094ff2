"""The predictor of histology models, which covers a tile or a slide with sliding windows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

from wsoldeploy.inference.engine import MapOutput, NetworkOutput
from wsoldeploy.inference.predictions import TiledPrediction
from wsoldeploy.inference.predictors.base import LazyInputs, Predictor, PreparedImage, validate_window_count
from wsoldeploy.inference.spec import ModelSpec
from wsoldeploy.inference.window_aggregator import WindowAggregator
from wsoldeploy.vision.images import ImageSource, join_remarks
from wsoldeploy.vision.slides import is_slide, open_image_source
from wsoldeploy.vision.tiling import TilingConfig, WindowGrid, WindowIndex, resolve_window_size


@dataclass(frozen=True, eq=False)
class _PreparedWindows(PreparedImage):
    grid: WindowGrid
    windows: list[WindowIndex]


class TiledPredictor(Predictor):
    def __init__(self, spec: ModelSpec, tiling: TilingConfig, mpp: float | None, max_window_count: int | None) -> None:
        super().__init__(spec)
        self._tiling, self._mpp, self._max_window_count = tiling, mpp, max_window_count

    def snapshot_source(self, source: ImageSource) -> ImageSource | None:
        return None if is_slide(source) else super().snapshot_source(source)

    def preprocess(self, source: ImageSource) -> PreparedImage:
        image, preset = open_image_source(source, self.spec.intensity_range), self.spec.task.preset
        tiling = self._tiling
        window_size, scale_remark = resolve_window_size(image, tiling, self._mpp)
        window_size = tiling.stretch_window(window_size, image.size)
        grid = WindowGrid(image.size, window_size, self.spec.input_size, tiling.min_region_fraction, tiling.overlap)
        windows = grid.list_windows(preset.content_filter(image.image))
        validate_window_count(len(windows), self._max_window_count)
        remarks = image.remark, scale_remark, None if windows else f"no {preset.content_name} was found"
        image = replace(image, remark=join_remarks(*remarks))
        return _PreparedWindows(image, LazyInputs(windows, partial(grid.read_window, image)), grid, windows)

    def postprocess(
        self, prepared: PreparedImage, outputs: Iterable[NetworkOutput], class_index: int | None
    ) -> TiledPrediction:
        assert isinstance(prepared, _PreparedWindows)
        window_outputs = zip(prepared.windows, cast(Iterable[MapOutput], outputs), strict=True)
        aggregator = WindowAggregator(prepared.grid, window_outputs, self.spec)
        return TiledPrediction(self.spec, prepared.image, aggregator.score_map, aggregator, class_index)
