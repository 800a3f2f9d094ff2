"""Creating and inspecting datasets whose images are never decoded."""

import os

from tests.support.files import write_lines
from wsoldeploy.data.dataset import TRAINING_SPLITS, load_dataset


def create_files(*paths):
    for path in paths:
        write_lines(path)


def load_labels(data, preferred_splits=TRAINING_SPLITS, **options):
    return {sample.id: sample.label for sample in load_dataset(data, **options).load_split(preferred_splits).samples}


def create_tree(files):
    """Create `d/` with a file for each path, or with the given lines for each pair of a path and lines."""
    for entry in files:
        path, *lines = [entry] if isinstance(entry, str) else entry
        write_lines(f"d/{path}", *lines)


def load_splits(data="d", **options):
    """Return the labels of each image by its path in `d/`, for each split."""
    dataset = load_dataset(data, **options)
    return {
        name: {os.path.relpath(sample.path, "d"): sample.labels for sample in dataset.load_split([name]).samples}
        for name in dataset.split_loaders
    }
