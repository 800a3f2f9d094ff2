"""Conversion of a region to a polygon with holes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsoldeploy.vision.regions import Region
from wsoldeploy.vision.types import Size

Ring = NDArray[np.float64]  # x and y in image pixels; the last point repeats the first

_CONTOUR_LEVEL = 0.501  # above 0.5, so that diagonal neighbors stay separate, as with 4-connectivity
_COORDINATE_DIGITS = 2
_MAX_TOLERANCE = 0.5  # of the simplification, in map elements
_MAX_TOLERANCE_FRACTION = 1 / 32  # of a small region's side


class Polygon(NamedTuple):
    """A valid polygon: no ring intersects itself or another ring."""

    shell: Ring
    holes: list[Ring]

    def list_rings(self) -> list[list[tuple[float, float]]]:
        """Return the shell and then the holes, rounded for JSON."""
        return [ring.round(_COORDINATE_DIGITS).tolist() for ring in (self.shell, *self.holes)]


def extract_polygon(region: Region, map_shape: tuple[int, ...], image_size: Size) -> Polygon:
    import contourpy  # both are slow to import, and most runs need no polygon
    import shapely

    generator = contourpy.contour_generator(z=np.pad(region.mask, 1), fill_type=contourpy.FillType.OuterOffset)
    contours: Any = generator.filled(_CONTOUR_LEVEL, 2)
    (points,), (ring_offsets,) = contours
    shell, *holes = np.split(points, ring_offsets[1:-1])
    tolerance = min(_MAX_TOLERANCE, min(region.mask.shape) * _MAX_TOLERANCE_FRACTION)
    polygon = shapely.Polygon(shell, holes).simplify(tolerance, preserve_topology=True)
    origin = np.array([region.slices[1].start, region.slices[0].start]) - 0.5
    scale = np.divide(image_size, map_shape[::-1])
    shell, *holes = ((shapely.get_coordinates(ring) + origin) * scale for ring in shapely.get_rings(polygon))
    return Polygon(shell, holes)
