"""The shapes of annotated objects, and their rasterization. A pixel belongs to a shape if its center does."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wsoldeploy.evaluation.pixel_metrics import resize_mask
from wsoldeploy.utils.constants import MAX_IMAGE_PIXELS
from wsoldeploy.vision.types import FloatXyxy, Mask

if TYPE_CHECKING:
    from shapely import Geometry

Points = NDArray[np.float64]  # x and y in each row

_ELLIPSE_VERTEX_COUNT = 360
_MIN_VERTEX_COUNT = 3


class Transform(NamedTuple):
    """From the coordinates of an annotation to pixels."""

    scale: Sequence[float]  # x and y
    offset: Sequence[float] = (0, 0)  # added before scaling

    def convert_points(self, points: ArrayLike) -> Points:
        return np.asarray((np.reshape(points, (-1, 2)) + self.offset) * self.scale, np.float64)


class PolygonShape(NamedTuple):
    rings: Sequence[Points]  # the exterior, then the holes

    def compute_bounds(self) -> FloatXyxy:
        return [*self.rings[0].min(axis=0).tolist(), *self.rings[0].max(axis=0).tolist()]

    def create_geometry(self, transform: Transform | None = None) -> Geometry:
        """Return a valid geometry, even if a ring intersects itself. It is empty if the polygon has no area."""
        import shapely  # slow to import

        shell, *holes = map(transform.convert_points, self.rings) if transform else self.rings
        if len(shell) < _MIN_VERTEX_COUNT:
            return shapely.Polygon()
        polygon = shapely.Polygon(shell, [hole for hole in holes if len(hole) >= _MIN_VERTEX_COUNT])
        return shapely.make_valid(polygon, method="structure", keep_collapsed=False)

    def paint_mask(self, mask: Mask, transform: Transform) -> None:
        """Fill by the even-odd rule. OpenCV and Pillow also fill the boundary, which doubles a thin shape's area."""
        rings = [transform.convert_points(ring) - 0.5 for ring in self.rings]
        starts, ends = np.concatenate(rings), np.concatenate([np.roll(ring, -1, axis=0) for ring in rings])
        corners = np.ceil([starts.min(axis=0), starts.max(axis=0)]).clip(0, mask.shape[::-1]).astype(int)
        (left, top), (right, bottom) = corners.tolist()
        first_rows, end_rows = np.ceil(np.sort([starts[:, 1], ends[:, 1]], axis=0)).clip(top, bottom).astype(int)
        row_counts = end_rows - first_rows
        edge_indices = np.repeat(np.arange(len(starts)), row_counts)
        rows = np.arange(len(edge_indices)) - (row_counts.cumsum() - end_rows)[edge_indices]
        (x0, y0), (x1, y1) = starts[edge_indices].T, ends[edge_indices].T
        columns = np.ceil(x0 + (rows - y0) * (x1 - x0) / (y1 - y0)).clip(left, right).astype(int)
        crossings = np.zeros((bottom - top, right - left + 1), bool)
        np.logical_xor.at(crossings, (rows - top, columns - left), True)
        mask[top:bottom, left:right] |= np.logical_xor.accumulate(crossings, axis=1)[:, :-1]


class RunLengthShape(NamedTuple):
    run_lengths: NDArray[np.int64]  # alternately background and foreground
    window: tuple[int, int, int, int]  # the left, top, width and height of the area that the runs cover
    order: Literal["C", "F"]  # row-major or column-major

    def decode_runs(self) -> Mask:
        is_foreground = np.arange(len(self.run_lengths)) % 2 == 1
        return np.repeat(is_foreground, self.run_lengths).reshape(self.window[:1:-1], order=self.order)

    def compute_bounds(self) -> FloatXyxy:
        mask, (left, top, _, _) = self.decode_runs(), self.window
        columns, rows = (np.flatnonzero(mask.any(axis=axis)).tolist() or [0, -1] for axis in (0, 1))
        return [left + columns[0], top + rows[0], left + columns[-1] + 1, top + rows[-1] + 1]

    def paint_mask(self, mask: Mask, transform: Transform) -> None:
        left, top, width, height = self.window
        corners = transform.convert_points([left, top, left + width, top + height])
        (x0, y0), (x1, y1) = corners.round().astype(int).tolist()
        if (area := mask[y0:y1, x0:x1]).size:
            area |= resize_mask(self.decode_runs(), (x1 - x0, y1 - y0))[: area.shape[0], : area.shape[1]]


Shape = PolygonShape | RunLengthShape


def create_polygon(*rings: ArrayLike) -> PolygonShape:
    """Each ring is a flat or nested list of x and y. Raise `ValueError` if one is invalid."""
    arrays = [np.asarray(ring, np.float64) for ring in rings]
    if not arrays or any(not array.size or array.size % 2 or not np.isfinite(array).all() for array in arrays):
        raise ValueError("a polygon needs pairs of finite x and y coordinates")
    return PolygonShape([array.reshape(-1, 2) for array in arrays])


def create_rectangle(xyxy: FloatXyxy, degrees: float = 0, pivot: Sequence[float] | None = None) -> PolygonShape:
    """The rotation is clockwise around `pivot`, or around the center."""
    x0, y0, x1, y1 = xyxy
    return _rotate_ring(np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)], np.float64), degrees, pivot)


def create_ellipse(center: Sequence[float], radii: Sequence[float], degrees: float = 0) -> PolygonShape:
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_VERTEX_COUNT, endpoint=False)
    return _rotate_ring(np.stack([np.cos(angles), np.sin(angles)], axis=1) * radii + center, degrees, center)


def create_run_length_shape(
    run_lengths: Sequence[int], window: tuple[int, int, int, int], order: Literal["C", "F"]
) -> RunLengthShape:
    """Raise `ValueError` unless the runs cover `window` exactly."""
    if max(window[2] * window[3], *window) > MAX_IMAGE_PIXELS:
        raise ValueError(f"a mask has more than {MAX_IMAGE_PIXELS // 10**6} megapixels")
    if min(0, *run_lengths, *window) < 0 or sum(run_lengths) != window[2] * window[3]:
        raise ValueError(f"the run lengths of a mask do not add up to its size of {window[2]} x {window[3]}")
    return RunLengthShape(np.array(run_lengths, np.int64), window, order)


def compute_union_bounds(shapes: Iterable[Shape]) -> FloatXyxy:
    x0, y0, x1, y1 = zip(*(shape.compute_bounds() for shape in shapes), strict=True)
    return [min(x0), min(y0), max(x1), max(y1)]


def _rotate_ring(ring: Points, degrees: float, pivot: Sequence[float] | None) -> PolygonShape:
    if not degrees:
        return create_polygon(ring)
    origin = ring.mean(axis=0) if pivot is None else np.array(pivot)
    cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return create_polygon((ring - origin) @ np.array([[cosine, sine], [-sine, cosine]]) + origin)
