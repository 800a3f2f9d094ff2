"""What the dataset formats know about an image beyond its line of `results.jsonl`."""

from collections.abc import Iterable, Iterator
from posixpath import splitext
from typing import NamedTuple

import numpy as np

from wsoldeploy.vision.results import ResultRecord
from wsoldeploy.vision.types import Xyxy

IMAGE_DIRECTORY = "images"  # within a dataset's directory

Rings = list[list[tuple[float, float]]]  # the shell and then the holes; the last point of each repeats its first


class DatasetItem(NamedTuple):
    record: ResultRecord  # its boxes agree with the image's known labels
    rings_by_box: dict[Xyxy, Rings]  # empty unless masks were requested
    certainty: float  # from 0 to 1
    split: str | None = None  # None for an image that a detector must not learn from
    image_file: str | None = None  # relative to the dataset's directory; None if it could not be written


def assign_stems(records: Iterable[ResultRecord]) -> Iterator[tuple[str, ResultRecord]]:
    """Drop the suffix of each successful image, as YOLO and VOC tools expect, unless two files would share a name.

    `records` is iterated twice.
    """
    # Full names are included, since `1.jpg` is also the stem of `1.jpg.png`.
    names = (name.casefold() for record in records for name in {record.image_name, splitext(record.image_name)[0]})
    hashes = np.sort(np.fromiter(map(hash, names), np.int64))  # much smaller than a set of the names
    duplicate_hashes = set(hashes[1:][hashes[1:] == hashes[:-1]].tolist())
    for record in records:
        if not record.error:
            stem = splitext(record.image_name)[0]
            yield record.image_name if hash(stem.casefold()) in duplicate_hashes else stem, record


def join_rings(rings: Rings) -> list[tuple[float, float]]:
    """Return one open ring, for formats without holes. Each hole is joined to it by a cut of zero width."""
    points = rings[0][:-1]
    for hole in rings[1:]:
        index = int(np.square(np.subtract(points, hole[0])).sum(axis=1).argmin())
        points = [*points[: index + 1], *hole, *points[index:]]
    return points
