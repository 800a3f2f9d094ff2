"""Discovery of the images in the files and directories that a user passes."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from wsoldeploy.outputs.markers import list_generated_names
from wsoldeploy.utils.errors import InputError
from wsoldeploy.vision.decoding.file_types import DICOM_SUFFIXES, is_image_file, is_video_file
from wsoldeploy.vision.decoding.file_types import IMAGE_SUFFIXES as IMAGE_SUFFIXES
from wsoldeploy.vision.slides import SLIDE_SUFFIXES

MASK_STEM_SUFFIX = "_anno"  # GlaS stores each mask beside its tile under this name

_SYSTEM_ENTRIES = frozenset(
    [
        *("__MACOSX", "__pycache__", "@eaDir", "#recycle", "$RECYCLE.BIN", "System Volume Information"),
        *("lost+found", "Thumbs.db", "desktop.ini"),
    ]
)


@dataclass
class InputFiles:
    sources: list[Path]  # as passed, but absolute
    root: Path
    paths: list[str] = field(default_factory=list)  # relative to `root`, with forward slashes
    errors: dict[str, str] = field(default_factory=dict)  # by the path of an input that cannot be listed or accepted
    video_paths: list[str] = field(default_factory=list)  # those of `paths` that are videos
    skipped_videos: list[str] = field(default_factory=list)
    skipped_count: int = 0  # files of other types
    mask_count: int = 0


@dataclass
class FileListing:
    """Paths are relative to the listed directory, with forward slashes."""

    paths: list[str] = field(default_factory=list)  # of the images
    other_paths: list[str] = field(default_factory=list)
    excluded_paths: list[str] = field(default_factory=list)  # hidden and system entries, and wsoldeploy's output
    errors: dict[str, str] = field(default_factory=dict)  # by directory


def is_mask_file(path: Path) -> bool:
    return path.stem.lower().endswith(MASK_STEM_SUFFIX) and path.suffix.lower() in IMAGE_SUFFIXES


def find_images(
    sources: Sequence[Path], *, include_slides: bool = False, include_videos: bool | None = False
) -> InputFiles:
    """Search directories recursively, in name order. A file in `sources` may have any suffix. Masks are skipped.

    If `include_videos` is None, a video is included if it is in `sources`, or its source directory has no images.
    """
    for source in sources:
        if not source.exists():
            raise InputError(f"{source} does not exist.")
    # Symbolic links are not resolved, so that results keep their names.
    absolute_sources = list(dict.fromkeys(Path(os.path.abspath(source)) for source in sources))
    try:
        root = Path(os.path.commonpath([path if path.is_dir() else path.parent for path in absolute_sources]))
    except ValueError as error:
        raise InputError("All inputs must be on the same drive.") from error
    inputs = InputFiles(absolute_sources, root)
    for source in absolute_sources:
        listing = list_files(source, include_slides=include_slides) if source.is_dir() else FileListing([""])
        relative_source = source.relative_to(root)
        if listing.paths == [""] and is_video_file(source.parent, source.name):
            listing, video_names = FileListing(), [""]
        else:
            video_names = [path for path in listing.other_paths if is_video_file(source, path)]
            inputs.skipped_count += len(listing.other_paths) - len(video_names)
        video_paths = [(relative_source / name).as_posix() for name in video_names]
        if include_videos or (include_videos is None and not listing.paths):
            inputs.video_paths += video_paths
            listing.paths = sorted([*listing.paths, *video_names], key=PurePosixPath) if video_names else listing.paths
        else:
            inputs.skipped_videos += video_paths
        inputs.errors |= {(relative_source / path).as_posix(): error for path, error in listing.errors.items()}
        for path in map(relative_source.joinpath, listing.paths):
            if is_mask_file(path):
                inputs.mask_count += 1
            else:
                inputs.paths.append(path.as_posix())
    if len(absolute_sources) > 1:
        inputs.paths = list(dict.fromkeys(inputs.paths))
        inputs.skipped_videos = sorted(set(inputs.skipped_videos).difference(inputs.video_paths))
    if not inputs.paths and not inputs.errors:
        details = f"; {inputs.skipped_count} files of other types were skipped" if inputs.skipped_count else ""
        details += f"; files named *{MASK_STEM_SUFFIX} are treated as masks" if inputs.mask_count else ""
        raise InputError(f"There are no images in {', '.join(map(str, sources))}{details}.")
    return inputs


def has_image_suffix(path: str) -> bool:
    return path[path.rfind(".") :].lower() in IMAGE_SUFFIXES


def list_input_entries(directory: Path) -> list[str]:
    """Return the sorted names in `directory`, except hidden files, system files and wsoldeploy's output."""
    return _select_input_names(directory, os.listdir(directory))


def list_files(directory: Path, *, include_slides: bool = False) -> FileListing:
    """Search recursively, in name order."""
    listing = FileListing()
    # These suffixes are accepted without `is_image_file`, which needs a `Path` and is much slower.
    suffixes = (IMAGE_SUFFIXES - DICOM_SUFFIXES) | (SLIDE_SUFFIXES if include_slides else frozenset())
    _walk_directory(directory, "", suffixes, listing, frozenset())
    return listing


def _select_input_names(directory: Path, entry_names: Iterable[str]) -> list[str]:
    names = sorted(name for name in entry_names if not name.startswith(".") and name not in _SYSTEM_ENTRIES)
    generated_names = list_generated_names(directory, names)
    return [name for name in names if name not in generated_names]


def _walk_directory(
    directory: Path, prefix: str, suffixes: frozenset[str], listing: FileListing, ancestors: frozenset[Path]
) -> None:
    resolved_directory = directory.resolve()
    if resolved_directory in ancestors:  # a symbolic link cycle
        return
    try:
        with os.scandir(directory) as entries:
            # This test needs no system call, so only links and directories cost one.
            is_regular_by_name = {entry.name: entry.is_file(follow_symlinks=False) for entry in entries}
    except OSError as error:
        listing.errors[prefix.removesuffix("/")] = f"directory not readable: {error.strerror}"
        return
    names = _select_input_names(directory, is_regular_by_name)
    if len(names) < len(is_regular_by_name):
        listing.excluded_paths += sorted(prefix + name for name in is_regular_by_name.keys() - names)
    for name in names:
        is_regular = is_regular_by_name[name]
        if not is_regular and os.path.isdir(directory / name):
            _walk_directory(directory / name, f"{prefix}{name}/", suffixes, listing, ancestors | {resolved_directory})
        elif (is_regular or not _is_special_file(directory / name)) and (
            name[name.rfind(".") :].lower() in suffixes or is_image_file(directory / name)
        ):
            listing.paths.append(prefix + name)
        else:
            listing.other_paths.append(prefix + name)


def _is_special_file(path: Path) -> bool:
    """Reading a pipe could block forever. A broken link is not special, so that it is reported as a failed image."""
    return not os.path.isfile(path) and os.path.exists(path)
