"""Deterministic subsampling."""

from collections.abc import Sequence


def subsample_evenly[Item](items: Sequence[Item], max_count: int) -> list[Item]:
    """Return at most `max_count` items at evenly spaced indices. If `items` is sorted by class, this is stratified."""
    count = min(max_count, len(items))
    return [items[index * len(items) // count] for index in range(count)]
