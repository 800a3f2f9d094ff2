"""The files in a dataset's directory, which is listed at most once."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path

from wsoldeploy.data.files import FileListing, list_files
from wsoldeploy.data.mask_files import select_mask_files


class Inventory:
    """All paths are relative to `root`, with forward slashes."""

    def __init__(self, root: Path, *, include_slides: bool = False) -> None:
        self.root, self.include_slides = root, include_slides

    @cached_property
    def listing(self) -> FileListing:
        return list_files(self.root, include_slides=self.include_slides)

    @cached_property
    def mask_paths(self) -> set[str]:
        return select_mask_files(self.root, self.listing.paths)

    @cached_property
    def image_paths(self) -> list[str]:
        """Without the masks."""
        return [path for path in self.listing.paths if path not in self.mask_paths]

    @cached_property
    def children(self) -> dict[str, Inventory]:
        """The subdirectories that contain images at any depth, by name."""
        image_paths = _group_by_directory(self.image_paths)
        other_paths = _group_by_directory(self.listing.other_paths)
        mask_paths = _group_by_directory(sorted(self.mask_paths))
        children = {}
        for name, paths in image_paths.items():
            child = children[name] = Inventory(self.root / name, include_slides=self.include_slides)
            child.listing = FileListing(paths + mask_paths[name], other_paths[name])
            child.image_paths, child.mask_paths = paths, set(mask_paths[name])
        return children

    @property
    def is_listed(self) -> bool:
        return "listing" in vars(self)

    @property
    def has_own_images(self) -> bool:
        return any("/" not in path for path in self.image_paths)

    def list_own_files(self, *suffixes: str) -> list[Path]:
        """Return the files directly in `root` that have one of `suffixes`."""
        paths = self.listing.other_paths
        return [self.root / path for path in paths if "/" not in path and path.lower().endswith(suffixes)]


def _group_by_directory(paths: list[str]) -> defaultdict[str, list[str]]:
    paths_by_name = defaultdict(list)
    for path in paths:
        name, separator, remainder = path.partition("/")
        if separator:
            paths_by_name[name].append(remainder)
    return paths_by_name
